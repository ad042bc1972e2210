"""Every suite that needs no peer runs at the tiny size."""

import pandas as pd
import pytest

from benchmarks import suites
from benchmarks.__main__ import main


@pytest.mark.parametrize("name", [name for name in suites.names() if not suites.needs_peers(name)])
def test_a_suite_runs_at_the_tiny_size(name, tmp_path, capsys):
    assert main([name, "--size", "tiny", "--output", str(tmp_path)]) == 0, capsys.readouterr().err
    if not (tmp_path / "tiny").exists():
        pytest.skip(capsys.readouterr().out)
    rows = pd.read_csv(tmp_path / "tiny" / f"{name}.csv")
    assert rows[["case", "commit", "versions", "hardware"]].notna().all(axis=None)
    assert "| --- |" in (tmp_path / "tiny" / f"{name}.md").read_text(encoding="utf-8")
    assert (tmp_path / "tiny" / f"{name}.png").exists() == hasattr(suites.load(name), "plot")
