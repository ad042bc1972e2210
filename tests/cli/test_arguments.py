import subprocess
import sys


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sparclur_pyomo", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--tree-depth" in done.stdout
    assert not [name for name in ("numpy", "pandas", "pyomo", "sklearn") if f" {name}" in done.stderr]
