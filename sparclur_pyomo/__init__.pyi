"""The public names. Type checkers read this file, and so does `__init__.py`, to load each on first use."""

from . import datasets as datasets, metrics as metrics, plot as plot
from .api import (
    algorithm1 as algorithm1,
    best_supports as best_supports,
    outer_approximation as outer_approximation,
    solve as solve,
    solve_model as solve_model,
    solve_relaxation as solve_relaxation,
)
from .estimators.classes import (
    SparClurClassifier as SparClurClassifier,
    SparClurClassifierCV as SparClurClassifierCV,
    SparClurCox as SparClurCox,
    SparClurCoxCV as SparClurCoxCV,
    SparClurRegressor as SparClurRegressor,
    SparClurRegressorCV as SparClurRegressorCV,
    SparClurTreeClassifier as SparClurTreeClassifier,
    SparClurTreeClassifierCV as SparClurTreeClassifierCV,
    SparClurTreeRegressor as SparClurTreeRegressor,
    SparClurTreeRegressorCV as SparClurTreeRegressorCV,
)
from .estimators.saving import load as load, save as save
from .estimators.statistics.choice import best_by_size as best_by_size, stability as stability
from .estimators.statistics.intervals import inference as inference
from .logic import logic_rules as logic_rules
from .master.solvers import available_solvers as available_solvers
from .master.solvers.base import (
    Answer as Answer,
    Outcome as Outcome,
    Solver as Solver,
    SolverUnavailableError as SolverUnavailableError,
)
from .modelling.block import build_master as build_master, loss_block as loss_block
from .modelling.miqp import build_miqp as build_miqp
from .oracle import Fit as Fit, Loss as Loss, Oracle as Oracle
from .oracle.base import Cut as Cut
from .problem import Problem as Problem, diagonal_cut as diagonal_cut, tangent_cut as tangent_cut
from .search.result import Result as Result, Solution as Solution, Status as Status
from .study.comparison import compare as compare
from .study.export import export_masters as export_masters
from .study.infeasibility import find_conflict as find_conflict
from .api import solve_path as solve_path

__version__: str
