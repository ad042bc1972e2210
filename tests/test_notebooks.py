"""The notebooks run from top to bottom without a warning, and are stored with their outputs."""

import re
from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")

FOLDER = Path(__file__).parent.parent / "notebooks"
every_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@every_notebook
def test_it_runs_and_draws_the_figures_that_are_stored(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    stored = count_figures(notebook)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert count_figures(notebook) == stored > 0
    assert not [output.text for output in outputs(notebook) if "Warning" in output.get("text", "")]


@every_notebook
def test_it_is_stored_as_run_with_its_exercises_and_links(path):
    cells = nbformat.read(path, as_version=4).cells
    counts = [cell.execution_count for cell in cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    exercises = cells[-1].source.partition("## Exercises")[2]
    assert len(re.findall(r"^\d\. ", exercises, re.MULTILINE)) in (2, 3)
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert not [link for link in links if not (FOLDER / link).exists()]
    assert f"]({path.name})" in (FOLDER / "README.md").read_text(encoding="utf-8")
