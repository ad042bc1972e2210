"""`"bnb"` on one thread, beside an earlier version.

Each cell is a geometric mean over an instance's seeds. A solve of under a second is repeated, and its least
time counts. Where only the earlier version reaches the limit, the ratio is a lower bound.
"""

from collections.abc import Iterator

import pandas as pd
from scipy.stats import gmean

import sparclur_pyomo as sp
from benchmarks import baseline, instances
from benchmarks.suite import Case, Row, Target, duration, grid, outcome, timed
from benchmarks.suites.speed import speed
from benchmarks.targets import consistent

SMALL_Q, LARGE_Q, REST = "Wide, q = 3 to 5, root gaps over 25%", "Wide, q = 10", "The rest of `speed`"
HARD = {
    SMALL_Q: dict.fromkeys(["wide-r0.1-snr0.05-q3", "wide-r0.15-snr0.05-q4", "wide-r0.15-snr1-q5"], 5),
    LARGE_Q: {"wide-r0.27-snr1": 1, "wide-r0.4-snr1": 3, "wide-r0.5-snr1": 3, "wide-r0.75-snr0.05": 5},
}
"""Each instance's number of seeds."""
FACTORS = {SMALL_Q: 5, LARGE_Q: 1.5}
LIMITS = {SMALL_Q: 8, LARGE_Q: 60, REST: 10}


def cases(size: str, seeds: list[int]) -> list[Case]:
    rest = {name: 1 for name, method in speed.SECONDS if method == "bnb" and name != "start-up"}
    groups = {REST: {"wide-r2-snr6": 1}} if size == "tiny" else HARD | {REST: rest}
    return [
        case
        for group, counts in groups.items()
        for name, count in counts.items()
        for case in grid(
            group=group, instance=name, seeds=min(count, len(seeds)), version=["ours", "baseline"]
        )
    ]


def run(group: str, instance: str, seeds: int, version: str) -> list[Row]:
    case = {"instance": instance, "seeds": seeds, "limit": LIMITS[group]}
    return (measure(**case) if version == "ours" else baseline.call(__name__, "measure", case))["rows"]


def measure(instance: str, seeds: int, limit: float) -> Row:
    return {
        "rows": [_solve(instances.named(instance, seed), limit) | {"seed": seed} for seed in range(seeds)]
    }


def _solve(arrays: instances.Instance, limit: float) -> Row:
    arrays.warm_up(method="bnb")
    times: list[float] = []
    while sum(times) < 1 and len(times) < 9:
        result, seconds = timed(lambda: sp.solve(arrays.problem(), method="bnb", threads=1, time_limit=limit))
        times.append(seconds)
    return outcome(result) | {"time": min(times)}


def _times(frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each run that both versions have, with their ratio."""
    times = frame.pivot(index=["group", "instance", "seed"], columns="version", values="time")
    times = times.reindex(columns=["ours", "baseline"])
    return times.assign(ratio=times["baseline"] / times["ours"])


def table(frame: pd.DataFrame) -> pd.DataFrame:
    keys = ["group", "instance"]
    means = _times(frame).groupby(keys).agg(gmean)
    shown = (
        means[["ours", "baseline"]].map(duration, na_action="ignore").assign(ratio=means["ratio"].round(2))
    )
    unfinished = (
        (frame["status"] != "optimal").groupby([*(frame[key] for key in keys), frame["version"]]).sum()
    )
    gaps = frame[frame["version"] == "ours"].groupby(keys)["root_gap"].min().map("{:.0%}".format)
    return shown.assign(**{"least root gap": gaps}).join(unfinished.unstack().add_prefix("unfinished, "))


def targets(frame: pd.DataFrame) -> Iterator[Target]:
    for group, ratios in _times(frame)["ratio"].dropna().groupby("group"):
        mean = gmean(ratios)
        if group in FACTORS:
            yield Target(
                f"{group}: {FACTORS[group]} times faster", f"{mean:.2f} times", mean >= FACTORS[group]
            )
        else:
            yield Target(f"{group}: no slower", f"{ratios.min():.2f} times at least", ratios.min() >= 1)
    yield consistent(frame, ["instance", "seed"])
