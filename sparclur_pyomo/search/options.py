"""The options of a solve, checked, and the settings that its search gets."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.search.result import Step

Method = Literal["oa", "lazy", "bnb", "relaxation", "auto"]
CutFunction = Callable[[Problem, Floats], Cut | Iterable[Cut]]
Cuts = str | CutFunction | Sequence[str | CutFunction]
FAMILIES = ("tangent", "diagonal", "cover", "subtree")


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """All that steers a search. None of it can change an answer. Work is counted in about nanoseconds."""

    heuristics: bool = True
    screening: bool = True
    logic_rules: bool = True
    diagonal: bool = True
    """Whether relaxations use the diagonal cut."""
    fewest_to_probe: int = 30
    """A master with fewer free features is solved about as fast as they are probed."""
    few_supports: float = 3_000
    """With no more supports left than this, the first masters get no subtree cuts."""
    python_nodes: int = 100
    """The nodes that subtree cuts may take before they load a kernel."""
    enumerable: float = 1e8
    """With fewer supports than this, the tall kernel is the faster even on wide data."""
    neighbours_after: float = 5.0
    """The wide kernel lists each feature's neighbours once a search has done this many times that work."""
    trial_columns: int = 128
    """With a Gram matrix wider than this, the root relaxation is cheaper than a trial search."""
    long_work: float = 20_000_000
    """The work after which the branch and bound shares its search out."""
    first_restart: float = 400_000_000
    """The work after which the heuristics first start again."""
    node_work: float = 1_000_000
    """What a node counts for in Python."""
    shortest_task: float = 20_000_000
    loads_a_task: int = 50
    """A task leaves about ten nodes to be loaded again, so its budget is worth at least this many loads."""
    smallest_window: int = 6
    """The fewest tasks that are under way at once."""
    heap_bytes: float = 100_000_000
    """The memory for open nodes, past which a search goes depth first."""
    report_seconds: float = 0.2
    longest_silence: float = 2.0
    """The seconds after which a verbose solve prints a line, though nothing has changed."""
    patience_seconds: float = 30.0
    """How long outer approximation may run with no time limit before it warns."""


DEFAULTS = SearchSettings()


class SolveOptions(TypedDict, total=False):
    """`solve`'s options, as the functions that pass them on take them."""

    method: Method
    solver: Any
    master: Any
    rel_gap: float
    time_limit: float | None
    iteration_limit: int | None
    cuts: Cuts
    lazy_constraints: Callable[[Any], Any] | None
    heuristics: bool
    screening: bool
    logic_rules: bool
    warm_start: Any
    solver_options: Mapping[str, Any] | None
    callback: Callable[[Step], Any] | None
    write_masters: str | os.PathLike[str] | None
    verbose: bool
    threads: int | None
    executor: Any
    checkpoint: str | os.PathLike[str] | None


@dataclass(frozen=True, kw_only=True)
class Options:
    method: str = "oa"
    solver: Any = None
    master: Any = None
    rel_gap: float = 1e-4
    time_limit: float | None = None
    iteration_limit: int | None = None
    cuts: Cuts = "strong"
    lazy_constraints: Callable[[Any], Any] | None = None
    heuristics: bool = True
    screening: bool = True
    logic_rules: bool = True
    warm_start: Any = None
    solver_options: Mapping[str, Any] | None = None
    callback: Callable[[Step], Any] | None = None
    write_masters: str | os.PathLike[str] | None = None
    verbose: bool = False
    threads: int | None = None
    executor: Any = None
    checkpoint: str | os.PathLike[str] | None = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        if unknown := keywords.keys() - set(known):
            raise TypeError(f"{min(unknown)!r} is not an option of solve; they are {', '.join(known)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        checks.choice(self.method, "method", get_args(Method))
        if checks.number(self.rel_gap, "rel_gap") >= 1:
            raise ValueError(f"rel_gap is a fraction and must be below 1, not {self.rel_gap}")
        if self.time_limit is not None:
            checks.number(self.time_limit, "time_limit", finite=False)
        if self.iteration_limit is not None:
            checks.count(self.iteration_limit, "iteration_limit", least=1)
        for entry in self._cuts:
            if not callable(entry):
                checks.choice(entry, "cuts", ("strong", *FAMILIES))
        for flag in ("heuristics", "screening", "logic_rules"):
            checks.flag(getattr(self, flag), flag)
        if self.lazy_constraints is not None and not callable(self.lazy_constraints):
            raise TypeError("lazy_constraints must be a function that takes the model")
        if self.solver_options is not None and not isinstance(self.solver_options, Mapping):
            raise TypeError("solver_options must be a dict of the solver's own option names")
        if self.callback is not None and not callable(self.callback):
            raise TypeError("callback must be a function that takes a step")
        if self.write_masters is not None:
            self._check_pattern()
        if self.threads is not None:
            checks.count(self.threads, "threads", least=1)
        if self.executor is not None:
            self._check_executor()
        if self.checkpoint is not None:
            self._check_checkpoint()
        self._check_method()

    @property
    def _cuts(self) -> list[Any]:
        return list(self.cuts) if isinstance(self.cuts, list | tuple) else [self.cuts]

    @cached_property
    def families(self) -> list[str]:
        """The built-in families of cuts that were asked for."""
        return [name for name in FAMILIES if name in self._cuts or "strong" in self._cuts]

    @property
    def cut_functions(self) -> list[CutFunction]:
        return list(filter(callable, self._cuts))

    @cached_property
    def settings(self) -> SearchSettings:
        return replace(
            DEFAULTS,
            heuristics=DEFAULTS.heuristics and bool(self.heuristics),
            screening=bool(self.screening),
            logic_rules=bool(self.logic_rules),
            diagonal="diagonal" in self.families or "tangent" not in self.families,
        )

    @property
    def needs_pyomo(self) -> list[str]:
        """The options given that only a Pyomo method can honour."""
        names = ("solver", "solver_options", "write_masters", "lazy_constraints", "iteration_limit")
        given = [name for name in names if getattr(self, name) is not None]
        return given + ["cuts"] * (len(self.families) < len(FAMILIES) or bool(self.cut_functions))

    @property
    def needs_tree(self) -> list[str]:
        """The options given that only the branch and bound can honour."""
        return [name for name in ("executor", "checkpoint") if getattr(self, name) is not None]

    def master_path(self, iteration: int) -> str:
        assert self.write_masters is not None
        return os.fspath(self.write_masters).format(iteration=iteration)

    def _check_pattern(self) -> None:
        try:
            path = self.master_path(1)
        except (KeyError, IndexError, ValueError, TypeError):
            raise ValueError("write_masters must be a path whose only field is {iteration}") from None
        if path == self.master_path(2):
            raise ValueError("write_masters needs {iteration} in it, or each master would replace the last")
        if not path.endswith((".lp", ".mps", ".nl")):
            raise ValueError(f"write_masters must end in .lp, .mps or .nl, not {path!r}")
        if not os.path.isdir(os.path.dirname(path) or "."):
            raise ValueError(f"write_masters: the folder {os.path.dirname(path)!r} does not exist")

    def _check_executor(self) -> None:
        dask = sys.modules.get("distributed")
        if not isinstance(self.executor, Executor if dask is None else Executor | dask.Client):
            raise TypeError(
                "executor must be a Dask Client or a concurrent.futures.Executor, "
                f"not {type(self.executor).__name__}"
            )
        if not isinstance(self.executor, Executor) and (
            self.executor.asynchronous or self.executor.status != "running"
        ):
            raise ValueError("executor must be a Dask Client that is running, and not asynchronous")

    def _check_checkpoint(self) -> None:
        if not isinstance(self.checkpoint, str | os.PathLike):
            raise TypeError(f"checkpoint must be the path of a file, not {self.checkpoint!r}")
        path = Path(self.checkpoint)
        if path.exists() and not path.is_file():
            raise ValueError(f"checkpoint must name a file, but {str(path)!r} is a folder or a device")
        if not path.parent.is_dir():
            raise ValueError(f"checkpoint: the folder {str(path.parent)!r} does not exist")

    def _check_method(self) -> None:
        for_tree, for_pyomo = self.needs_tree, self.needs_pyomo
        if for_tree and self.method not in ("bnb", "auto"):
            raise ValueError(f"method={self.method!r} cannot use {for_tree[0]}: choose method='bnb'")
        if for_tree and for_pyomo:
            raise ValueError(f"{for_tree[0]} needs method='bnb', which cannot use {for_pyomo[0]}")
        if self.method == "relaxation" and self.master is not None:
            raise ValueError("method='relaxation' cannot use side constraints or a master: choose another")
        if for_pyomo and self.method in ("bnb", "relaxation"):
            raise ValueError(
                f"method={self.method!r} cannot use {for_pyomo[0]}: choose method='oa' or 'lazy'"
            )
        if self.threads is not None and self.method not in ("bnb", "auto"):
            raise ValueError(
                f"method={self.method!r} cannot use threads: choose method='bnb', or set a solver's own "
                "threads in solver_options"
            )
