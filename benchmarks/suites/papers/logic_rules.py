"""Screening and logic rules (the poster's experiment).

Three arms get no help, screening, and screening with the cliques of logic rules. All start from the optimal
incumbent, and must prove the same cutoff, 1e-4 below it. On the *cut master* they share every cut: HiGHS
solves the last master of an unaided outer approximation. On the *MIQP*, SCIP solves `build_miqp`. The *lazy*
rows are `solve(method="lazy")` with its two switches; its subtree cuts leave the rules less to do, and each
arm makes its own cuts. Times include deriving the rules. Sizes other than n = 100, p = 1,000, q = 10 and
riboflavin's 4,088 genes are in the names. Cells are geometric means over the first three seeds, with one
added to nodes.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

import sparclur_pyomo as sp
from benchmarks import instances
from benchmarks.suite import Case, Row, Target, duration, panels, timed
from benchmarks.suites.papers import _arms
from benchmarks.targets import certified

ARMS = ["no help", "screening", "logic rules"]
WIDE = ["wide-r2-snr1", "wide-r0.75-snr1", "wide-r0.4-snr1", "wide-r0.2-snr6"]
INSTANCES = {
    "cut master": [
        *(f"{name}-n30-p60-q4" for name in WIDE),
        "riboflavin-q3-r2-p500",
        "riboflavin-q3-r0.75-p200",
    ],
    "MIQP": [*(f"{name}-n20-p40-q4" for name in WIDE), "riboflavin-q3-r2-p40", "riboflavin-q3-r0.4-p40"],
    "lazy": ["wide-r2-snr1", "wide-r0.75-snr6", "riboflavin-q3-r2", "riboflavin-q3-r0.75"],
}
TINY = {
    "cut master": ["wide-r0.75-snr1-n20-p20-q3"],
    "MIQP": ["wide-r0.75-snr1-n10-p10-q2"],
    "lazy": ["wide-r0.75-snr1-n20-p20-q3"],
}


def cases(size: str, seeds: list[int]) -> list[Case]:
    chosen = TINY if size == "tiny" else INSTANCES
    return [
        {"model": model, "instance": name, "seed": seed, "limit": 20}
        for model, names in chosen.items()
        for name in (names if size == "full" else names[:2])
        for seed in (seeds[:3] if name.startswith("wide") else [0])
    ]


def run(model: str, instance: str, seed: int, limit: float) -> list[Row]:
    problem = instances.named(instance, seed).problem()
    best = sp.solve(problem, method="bnb", rel_gap=0)
    rules, rules_time = timed(lambda: sp.logic_rules(problem, upper_bound=best.objective))
    facts = {
        "root_gap": 1 - rules.bound / best.objective,
        "free": problem.n_features - len(rules.fixed_in) - len(rules.fixed_out),
        "cliques": len(rules.cliques),
    }
    if model == "lazy":
        return [{"arm": arm, **facts, **_single_tree(problem, best, arm, limit)} for arm in ARMS]
    shared = _arms.shared_model(model, problem, best, limit)
    rows = [{"arm": arm, **facts, **_arms.prove(shared, model, arm, rules, limit)} for arm in ARMS]
    for row in rows[1:]:
        row["time"] += rules_time
    return rows


def _single_tree(problem: sp.Problem, best: sp.Result, arm: str, limit: float) -> Row:
    switches = {"screening": arm != "no help", "logic_rules": arm == "logic rules"}
    result, seconds = timed(
        lambda: sp.solve(problem, method="lazy", warm_start=best, time_limit=limit, **switches)
    )
    return {"status": result.status.value, "nodes": result.nodes, "time": seconds}


def _by_arm(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(nodes=rows["nodes"] + 1).groupby("arm")[["nodes", "time"]].agg(gmean).loc[ARMS]


def table(frame: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for (model, instance), rows in frame.groupby(["model", "instance"], sort=False):
        unfinished = set(rows.loc[rows["status"] != "optimal", "arm"])
        cells = {
            f"{arm}: nodes, time": f"{nodes:,.0f}, {duration(time)}" + " (unfinished)" * (arm in unfinished)
            for arm, nodes, time in _by_arm(rows).itertuples()
        }
        facts = {
            "root gap": f"{rows['root_gap'].mean():.1%}",
            "unfixed": round(rows["free"].mean()),
            "cliques": round(rows["cliques"].mean()),
        }
        lines.append({"model": model, "instance": instance, **facts, **cells})
    return pd.DataFrame(lines)


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    yield certified("Every arm finishes its proof", frame)
    finished = frame.groupby("case").filter(lambda rows: (rows["status"] == "optimal").all())
    for model, rows in finished.groupby("model", sort=False):
        means = _by_arm(rows)
        for arm, baseline in zip(ARMS[1:], ARMS, strict=False):
            nodes, time = means.loc[arm] / means.loc[baseline]
            yield Target(
                f"{model}: {arm} against {baseline}", f"{nodes:.2f} × nodes, {time:.2f} × time", None
            )


def plot(frame: pd.DataFrame) -> Figure:
    figure, axes = panels(2, frame["model"].nunique(), sharex="col")
    for column, (model, rows) in zip(axes.reshape(2, -1).T, frame.groupby("model", sort=False), strict=True):
        for arm, marker in zip(ARMS, "ox+", strict=True):
            runs = rows[rows["arm"] == arm]
            column[0].semilogy(
                100 * runs["root_gap"], np.add(runs["nodes"], 1), marker, label=arm, fillstyle="none"
            )
            column[1].semilogy(100 * runs["root_gap"], runs["time"], marker, fillstyle="none")
        column[0].set(title=model, ylabel="nodes + 1")
        column[1].set(xlabel="root gap, %", ylabel="seconds")
    axes[0].legend()
    return figure
