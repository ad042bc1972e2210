"""Fixtures shared by every test."""

import os
import signal
import tempfile
from dataclasses import replace
from pathlib import Path

ROOT = Path(__file__).parent.parent

# Kernels are cached by their sources' content, so every checkout can share one folder.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(tempfile.gettempdir()) / "sparclur-kernels"))
os.environ.setdefault("MPLBACKEND", "Agg")
# A job that a shell starts in the background ignores Ctrl-C, and the tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

import pandas as pd  # noqa: E402
import pytest  # noqa: E402

from sparclur_pyomo.search import options  # noqa: E402

REQUIRED_SOLVERS = os.environ.get("SPARCLUR_REQUIRE_SOLVERS", "").split()


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("SPARCLUR_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are absent: set SPARCLUR_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def real_data(data_folder):
    """Read a data set by name."""
    return lambda name: pd.read_csv(data_folder / f"{name}.csv.gz")


@pytest.fixture(scope="session")
def need():
    """Skip a test whose solver is missing, or fail it if SPARCLUR_REQUIRE_SOLVERS names that solver."""
    from sparclur_pyomo.master.solvers import available_solvers

    installed = available_solvers()

    def check(name):
        if name not in installed:
            (pytest.fail if name in REQUIRED_SOLVERS else pytest.skip)(f"{name} is not installed")
        return name

    return check


@pytest.fixture(params=["highs", "glpk", "cbc", "scip", "gurobi", "cplex"])
def solver(request, need):
    return need(request.param)


@pytest.fixture
def tune(monkeypatch):
    """Change the settings that every search starts from."""
    return lambda **changes: monkeypatch.setattr(options, "DEFAULTS", replace(options.DEFAULTS, **changes))


@pytest.fixture
def use_heuristics(tune):
    """A switch for every heuristic: on a small problem a good incumbent hides a wrong cut."""
    return lambda on: tune(heuristics=bool(on))


@pytest.fixture
def unaided(use_heuristics):
    use_heuristics(False)


EVERY = [("oa", name) for name in ("highs", "glpk", "cbc", "scip", "gurobi", "cplex")]
EVERY += [("lazy", name) for name in ("scip", "gurobi", "cplex")] + [("bnb", None)]


@pytest.fixture(params=EVERY, ids=lambda engine: "-".join(filter(None, engine)))
def engine(request, need):
    """`solve`'s options for each exact method on each of its solvers."""
    method, solver = request.param
    return {"method": method, "solver": solver and need(solver)}


@pytest.fixture(params=["oa", "lazy", "bnb"])
def method(request):
    return request.param


@pytest.fixture
def short_tasks(tune, monkeypatch):
    """The branch and bound shares a search out from its root on, in tasks of a few nodes."""
    tune(trial_columns=0, long_work=1, loads_a_task=0, shortest_task=10_000, node_work=1000)
    monkeypatch.setattr("sparclur_pyomo.tree.parallel.pools.DaskPool.shortest_task", 0)
