"""Logic rules and probing at the root gaps where screening fails.

The ridge of the wide family, at SNR 1 and q = 4, falls by a tenth at a time until screening fixes nothing.
*Before* is one step short of that, and *beyond* is one step past it. Each arm has the help of the arm before
it, and more: *probing* is `logic_rules(probing=True)`, and *several cuts* adds the pairs that conflict in any
one feature's own relaxation. As in `logic_rules`, every arm proves the same cutoff: on HiGHS for the cut
master (n = 30, p = 60), and on SCIP for the MIQP (n = 20, p = 40). Cells are geometric means of nodes + 1.
They leave out probing's own relaxations, and fall steeply where probing fixes every feature.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import gmean

import sparclur_pyomo as sp
from benchmarks import instances
from benchmarks.suite import Case, Row, Target, grid
from benchmarks.suites.papers import _arms
from benchmarks.targets import certified
from sparclur_pyomo.logic import LogicRules

ARMS = ["no help", "screening", "logic rules", "probing", "several cuts"]
SHAPES = {"cut master": "n30-p60-q4", "MIQP": "n20-p40-q4"}
TINY = {"cut master": "n12-p12-q3"}
RIDGES = 2 * 0.9 ** np.arange(60)
STEPS = {"before": -1, "beyond": 1}


def cases(size: str, seeds: list[int]) -> list[Case]:
    places = list(STEPS) if size == "full" else "before"
    return [
        case
        for model, shape in (TINY if size == "tiny" else SHAPES).items()
        for case in grid(model=model, shape=shape, place=places, seed=seeds[:4], limit=300)
    ]


def run(model: str, shape: str, place: str, seed: int, limit: float) -> list[Row]:
    edge = next(k for k, r in enumerate(RIDGES) if not _fixed(_solved(shape, r, seed)[2]))
    problem, best, rules = _solved(shape, RIDGES[edge + STEPS[place]], seed)
    probed = sp.logic_rules(problem, best.objective, probing=True)
    shared, rows = _arms.shared_model(model, problem, best, limit), []
    for arm, given in zip(ARMS, [rules] * 3 + [probed] * 2, strict=True):
        facts = {"arm": arm, "root_gap": 1 - rules.bound / best.objective, "fixed": _fixed(given)}
        rows.append(facts | _arms.prove(shared, model, arm, given, limit))
    return rows


def _solved(shape: str, r: float, seed: int) -> tuple[sp.Problem, sp.Result, LogicRules]:
    problem = instances.named(f"wide-r{r:f}-snr1-{shape}", seed).problem()
    best = sp.solve(problem, method="bnb", rel_gap=0, threads=1)
    return problem, best, sp.logic_rules(problem, best.objective)


def _fixed(rules: LogicRules) -> int:
    return len(rules.fixed_in) + len(rules.fixed_out)


def _nodes(rows: pd.DataFrame) -> pd.Series:
    return (rows["nodes"] + 1).groupby(rows["arm"]).agg(gmean)[ARMS]


def table(frame: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for (model, place), rows in frame.groupby(["model", "place"], sort=False):
        fixed = rows.groupby("arm")["fixed"].mean()
        facts = {
            "root gap": f"{rows['root_gap'].mean():.1%}",
            "fixed by screening": round(fixed["screening"]),
            "with probing": round(fixed["probing"]),
        }
        lines.append({"model": model, "place": place, **facts, **_nodes(rows).round().astype(int)})
    return pd.DataFrame(lines)


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    yield certified("Every arm finishes its proof", frame)
    for model, rows in frame.groupby("model", sort=False):
        nodes = _nodes(rows)
        for arm in ARMS[2:]:
            unaided, screened = nodes[arm] / nodes["no help"], nodes[arm] / nodes["screening"]
            yield Target(
                f"{model}, {arm}: half the nodes of no help, and fewer than screening",
                f"{unaided:.2f} and {screened:.2f} times",
                unaided <= 0.5 and screened < 1,
            )
