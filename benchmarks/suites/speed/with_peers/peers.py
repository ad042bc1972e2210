"""The built-in branch and bound beside other exact solvers.

One-cluster instances, seed 0, a gap of 1e-4. In the μ form there is no q, and μ is halfway between the gains
of the q-th and (q+1)-th features. Every solver is warm and has one thread. A run shorter than a second is
repeated, up to seven times, and the median counts. A ratio is against one peer, over the instances that it
finishes. Objectives are recomputed from the supports, and the gaps of OKRidge and sparse-lm are converted to
ours. OKRidge 0.1.1 runs with `Node.lower_solve = Node.lower_solve_fast`, without which it crashes when p > n.
abess is a heuristic: its column shows how far above the best objective it ends.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

from benchmarks import instances
from benchmarks.peers import describe, mu_form, run_ours, run_peer
from benchmarks.suite import Case, Row, Target, grid, panels
from benchmarks.targets import certified, consistent

NEEDS_PEERS = True
PEERS = {"q": ["sparse-lm", "okridge", "abess"], "mu": ["l0bnb", "el0ps"]}
RIVALS = {"q": "okridge", "mu": "el0ps"}
"""The fastest exact peer of each form."""
GOALS = {"el0ps": 20}
INSTANCES = {
    "tiny": ["wide-r0.3-snr1-n40-p20-q4"],
    "quick": ["ibk_temperature", "wide-r2-snr1", "wide-r0.75-snr6"],
    "full": [
        "diabetes64",
        "ibk_temperature",
        *(f"wide-r{r}-snr{snr}" for r in (2, 0.75) for snr in (0.05, 1, 6)),
        "wide-r0.2-snr6",
        "wide-r0.125-snr6",
        "riboflavin-q5",
        "riboflavin-q10",
    ],
}
SMALL = [
    "prostate",
    "riboflavin-q3-r2-p100",
    "wide-r0.75-snr0.05-n60-p20-q4",
    "wide-r2-snr1-n50-p50-q5",
    "wide-r0.2-snr1-n100-p40-q5",
    "wide-r0.1-snr1-n500-p60-q8",
    "wide-r0.3-snr6-n40-p60-q3",
    "wide-r0.75-snr6-n100-p200-q5",
    "wide-r0.2-snr6-n200-p100-q8",
]
"""For the q form at the full size, where the peers finish few of the others. OKRidge ends each in seconds."""
LIMITS = {"tiny": 20, "quick": 10, "full": 60}


def cases(size: str, seeds: list[int]) -> list[Case]:
    names = {"q": SMALL * (size == "full") + INSTANCES[size], "mu": INSTANCES[size]}
    return [
        case
        for side, solvers in (("ours", dict.fromkeys(PEERS, "bnb")), ("peer", PEERS))
        for form in PEERS
        for case in grid(side=side, form=form, solver=solvers[form], instance=names[form], limit=LIMITS[size])
    ]


def run(side: str, form: str, solver: str, instance: str, limit: float) -> Row:
    arrays = instances.named(instance)
    arrays = mu_form(arrays) if form == "mu" else arrays
    return run_ours(arrays, limit) if side == "ours" else run_peer(solver, arrays, limit)


def _times(rows: pd.DataFrame) -> pd.DataFrame:
    """Instances × exact solvers. A run that ends without a certificate counts as the limit."""
    exact = rows[rows["solver"] != "abess"]
    counted = exact.assign(time=exact["time"].where(exact["status"] == "optimal", exact["limit"]))
    return counted.pivot(index="instance", columns="solver", values="time")


def _ratios(rows: pd.DataFrame, peer: str) -> pd.Series:
    """A peer's time over ours, on the instances that it has finished and we have run."""
    finished = rows[(rows["solver"] != peer) | (rows["status"] == "optimal")]
    times = _times(finished).reindex(columns=[peer, "bnb"]).dropna()
    return times[peer] / times["bnb"]


def table(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    tables = {}
    for form, rows in frame.groupby("form", sort=False):
        cells = rows.assign(cell=describe(rows)).pivot(index="instance", columns="solver", values="cell")
        cells = cells.reindex(index=rows["instance"].unique(), columns=rows["solver"].unique())
        tables[f"The {form} form"] = cells.assign(**{f"{RIVALS[form]} / bnb": _ratios(rows, RIVALS[form])})
    return tables


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    if frame.groupby(["form", "instance"])["mu"].nunique().max() > 1:
        yield Target("Every solver has the same μ", "they differ: run again with --redo", False)
    for form, rows in frame.groupby("form", sort=False):
        peer = RIVALS[form]
        if len(ratios := _ratios(rows, peer)):
            mean, least, wanted = gmean(ratios), ratios.min(), GOALS.get(peer)
            goal = f"{form} form: {f'{wanted} times ' if wanted else ''}faster than {peer} (geometric mean)"
            measured = f"{mean:,.1f} times, on the {len(ratios)} that it finishes"
            yield Target(goal, measured, wanted and mean >= wanted)
            yield Target(f"{form} form: slower on none of those", f"at least {least:,.1f} times", least >= 1)
            theirs = rows.loc[rows["solver"] == peer, "status"]
            untried = rows["instance"].nunique() - len(theirs)
            measured = f"{(theirs != 'optimal').sum()} of {len(theirs)}" + f"; {untried} not run" * bool(
                untried
            )
            yield Target(f"{form} form: instances that {peer} does not finish", measured, None)
    ours = frame["side"] == "ours"
    if ours.any():
        yield certified("Instances that bnb certifies", frame[ours])._replace(met=None)
        goal = "No bound of ours passes the best objective found"
        yield consistent(frame.assign(bound=frame["bound"].where(ours)), ["form", "instance"])._replace(
            goal=goal
        )


def plot(frame: pd.DataFrame) -> Figure:
    """Performance profiles, after Dolan and Moré."""
    figure, axes = panels(1, frame["form"].nunique(), sharey=True)
    for panel, (form, rows) in zip(axes, frame.groupby("form", sort=False), strict=True):
        times = _times(rows)
        factors = times.div(times.min(axis=1), axis=0)
        end = 2 * np.nanmax(factors.to_numpy(), initial=5)
        for solver in factors:
            proved = rows.loc[(rows["solver"] == solver) & (rows["status"] == "optimal"), "instance"]
            steps = np.sort(factors.loc[proved, solver])
            shares = np.r_[0 : len(steps) + 1, len(steps)] / len(times)
            panel.step(np.r_[1, steps, end], shares, where="post", label=solver)
        panel.set(
            xscale="log",
            title=f"The {form} form",
            xlabel="within this factor of the fastest",
            ylim=(-0.03, 1.03),
        )
        panel.legend()
    axes[0].set_ylabel("share of instances certified")
    return figure
