"""The wait for a first answer, on an empty cache of kernels.

Each case is a new Python process with a new cache, timed from start to end. `tall` and `wide` solve a small
problem that needs one kernel, `constrained` adds a side constraint to `tall`, and `no kernel` needs none.
`cross-validation` runs its folds in two processes, and `compile` is the command of that name. These two are
not run on the baseline, and need two idle cores.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import sparclur_pyomo as sp
from benchmarks import baseline
from benchmarks.suite import Case, Row, Target, duration, grid, timed

_DATA = """
import numpy as np, sparclur_pyomo as sp
rng = np.random.default_rng(0)
X = rng.normal(size=({n}, {p}))
y = X[:, :8].sum(axis=1) + rng.normal(size={n})
"""
_SOLVE = _DATA + "assert sp.solve(sp.Problem(X, y, gamma=0.1, q=4), method={method!r}).status == 'optimal'"
_CONSTRAINED = f"""{_DATA}
import pyomo.environ as pyo
model = pyo.ConcreteModel()
model.fit = sp.loss_block(sp.Problem(X, y, gamma=0.1, q=4))
model.loss = pyo.Objective(expr=model.fit.loss)
model.either = pyo.Constraint(expr=model.fit.s[0] + model.fit.s[1] <= 1)
assert sp.solve_model(model, method="bnb").status == "optimal"
"""
_CROSS_VALIDATE = _DATA + "sp.SparClurRegressorCV(method='bnb', n_jobs=2, random_state=0).fit(X, y)"
COMMANDS = {
    "no kernel": ["-c", _SOLVE.format(n=100, p=5, method="oa")],
    "tall": ["-c", _SOLVE.format(n=100, p=25, method="bnb")],
    "wide": ["-c", _SOLVE.format(n=30, p=400, method="bnb")],
    "constrained": ["-c", _CONSTRAINED.format(n=100, p=25)],
    "cross-validation": ["-c", _CROSS_VALIDATE.format(n=200, p=16)],
    "compile": ["-m", "sparclur_pyomo", "compile"],
}
JOBS = {"tiny": ["no kernel"], "quick": ["wide"], "full": list(COMMANDS)[1:]}


def cases(size: str, seeds: list[int]) -> list[Case]:
    compared = [job for job in JOBS[size] if job not in ("cross-validation", "compile")]
    return grid(job=JOBS[size], version="ours") + grid(job=compared, version="baseline")


def run(job: str, version: str) -> Row:
    return measure(job) if version == "ours" else baseline.call(__name__, "measure", {"job": job})


def measure(job: str) -> Row:
    with TemporaryDirectory() as cache:
        variables = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": str(Path(sp.__file__).parents[1])}
        command, before = [sys.executable, *COMMANDS[job]], _cpu_of_children()
        done, seconds = timed(
            lambda: subprocess.run(
                command, cwd=cache, env=variables, capture_output=True, text=True, check=True
            )
        )
        kernels = len(list(Path(cache).glob("*.nbc")))
    compiles = done.stderr.count("Compiling the kernel")
    return {"time": seconds, "cpu": _cpu_of_children() - before, "compiles": compiles, "kernels": kernels}


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def table(frame: pd.DataFrame) -> pd.DataFrame:
    rows = frame.set_index(["job", "version"])[["time", "cpu", "compiles", "kernels"]]
    return rows.assign(time=rows["time"].map(duration), cpu=rows["cpu"].map(duration))


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    ours, theirs = (frame[frame["version"] == name].set_index("job") for name in ("ours", "baseline"))
    for job, ratio in (theirs["time"] / ours["time"]).dropna().items():
        if job != "no kernel":
            yield Target(f"A first {job} solve in half the baseline's time", f"{ratio:.1f} times", ratio >= 2)
    if "cross-validation" in ours.index:
        compiles, kernels = ours.loc["cross-validation", ["compiles", "kernels"]]
        measured = f"{compiles} for {kernels}"
        yield Target("Parallel cross-validation compiles each kernel once", measured, 0 < compiles == kernels)
    if "compile" in ours.index:
        cores = ours.loc["compile", "cpu"] / ours.loc["compile", "time"]
        yield Target("`compile` keeps more than 1.5 cores busy", f"{cores:.1f} cores", cores > 1.5)
