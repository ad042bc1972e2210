"""Fixtures shared by every test."""

import os
import signal
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent

# Kernels are cached by their sources' content, so every checkout can share one folder.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(tempfile.gettempdir()) / "sparclur-kernels"))
os.environ.setdefault("MPLBACKEND", "Agg")
# A job that a shell starts in the background ignores Ctrl-C, and the tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

import pandas as pd  # noqa: E402
import pytest  # noqa: E402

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


HEURISTICS = [
    "search.heuristics.forward",
    "search.heuristics.at_once",
    "search.heuristics.descend",
    "search.heuristics.restart",
    "search.heuristics.on_working_set",
    "search.heuristics.Rounding.offer",
    "tree.compiled_tree.Tree.dive",
]


@pytest.fixture
def use_heuristics():
    """A switch for every heuristic: on a small problem a good incumbent hides a wrong cut."""
    with pytest.MonkeyPatch.context() as patch:

        def switch(on):
            patch.undo()
            for name in [] if on else HEURISTICS:
                patch.setattr(f"sparclur_pyomo.{name}", lambda *_, **__: None)

        yield switch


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
def short_tasks(monkeypatch):
    """The built-in tree shares a search out from its root on, in tasks of a few nodes."""
    settings = {"_TRIAL_COLUMNS": 0, "_LONG_WORK": 1, "parallel._LOADS_A_TASK": 0}
    settings |= {"parallel._SHORTEST_TASK": 10_000, "python_tree._NODE_WORK": 1000}
    settings |= {"parallel.remote.DaskPool.shortest_task": 0}
    for name, value in settings.items():
        monkeypatch.setattr(f"sparclur_pyomo.tree.{name}", value)
