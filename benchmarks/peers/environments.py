"""One virtual environment a peer, outside the checkout: their pinned dependencies conflict with ours."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.suite import Skip

REQUIREMENTS = {
    "okridge": ["okridge==0.1.1", "requests"],
    "l0bnb": ["l0bnb==1.0.0", "numpy==1.26.4"],
    "el0ps": ["el0ps==0.0.4"],
    "sparse-lm": ["sparse-lm==0.5.2", "scikit-learn==1.6.1", "pyscipopt"],
    "abess": ["abess==0.4.11"],
}
# El0ps brings mpi4py, which fails on import without an MPI library, and runs on one process without it.
UNWANTED = {"el0ps": ["mpi4py"]}


def folder(peer: str) -> Path:
    return Path(os.environ.get("SPARCLUR_PEERS", Path.home() / ".cache" / "sparclur-peers")) / peer


def interpreter(peer: str) -> Path:
    if not installed(peer):
        raise Skip(f"{peer} is not installed: run python -m benchmarks.peers")
    return folder(peer) / "bin" / "python"


def installed(peer: str) -> bool:
    return (folder(peer) / "installed.txt").exists()


def install(peer: str) -> None:
    """Create the environment. Its list of versions is written last, and so marks it as complete."""
    subprocess.run([sys.executable, "-m", "venv", folder(peer)], check=True)
    pip = [str(folder(peer) / "bin" / "python"), "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", *REQUIREMENTS[peer]], check=True)
    if peer in UNWANTED:
        subprocess.run([*pip, "uninstall", "--quiet", "--yes", *UNWANTED[peer]], check=True)
    (folder(peer) / "installed.txt").write_bytes(subprocess.check_output([*pip, "freeze"]))
