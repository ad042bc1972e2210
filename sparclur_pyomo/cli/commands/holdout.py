"""``fit --holdout``: choose the features on some rows, and judge them on the rest."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

import sparclur_pyomo as sp
from sparclur_pyomo.cli.messages import counted
from sparclur_pyomo.cli.tables.training import Training

_FEWEST_ROWS = 2


def split(data: Training, fraction: float) -> tuple[Training, Training]:
    """The training and the held-out rows: random, the same on every run, and in proportion in each stratum.

    A stratum is a cluster's rows, or those of one class, or with an event, in it. Each keeps a row, or a
    group, for training.
    """
    import pandas as pd

    keys = [data.X[name] for name in data.cluster_columns]
    if data.task in ("classification", "cox"):
        keys.append(data.y.iloc[:, 1] if data.task == "cox" else data.y)
    strata = data.X.groupby(keys or np.zeros(len(data.y)), sort=False).ngroup()
    units = np.arange(len(strata)) if data.groups is None else pd.factorize(data.groups)[0]
    shuffled = strata.groupby(units).first().sample(frac=1, random_state=0)
    place, size = shuffled.groupby(shuffled).cumcount(), shuffled.groupby(shuffled).transform("size")
    turns = ((place + 0.5) / size)[place + 1 < size].sort_values(kind="stable")
    held_out = np.isin(units, turns.index[: round(fraction * len(shuffled))])
    if min(held_out.sum(), (~held_out).sum()) < _FEWEST_ROWS:
        raise ValueError(
            f"--holdout {fraction:g} would hold out {held_out.sum():,} of {counted(len(units), 'row')}, but "
            f"each part needs at least {_FEWEST_ROWS}, and every cluster keeps a row or group for training"
        )
    return data.take(~held_out), data.take(held_out)


@dataclass(frozen=True, eq=False)
class Verdict:
    """What the held-out rows say of a model."""

    rows: int
    metric: str
    score: float
    intervals: Any

    @classmethod
    def of(cls, model: Any, data: Training) -> "Verdict":
        from sparclur_pyomo.estimators.base import model_of

        # A rare level may have fallen wholly among the held-out rows.
        model = copy(model).set_params(unseen="pooled")
        offset = {} if data.offset is None else {"offset": data.offset}
        metric, score = model_of(model).task.quality_name, model.score(data.X, data.y, **offset)
        intervals = sp.inference(model, data.X, data.y, groups=data.groups, **offset)
        return cls(len(data.y), metric, score, intervals)

    def facts(self) -> dict[str, Any]:
        intervals = self.intervals.reset_index().to_dict("records")
        return {"rows": self.rows, "metric": self.metric, "score": self.score, "inference": intervals}

    def text(self) -> str:
        table = self.intervals
        if table.index.unique("cluster").tolist() == [0]:
            table = table.droplevel("cluster")
        title = "the chosen features, refitted on those rows without a penalty, with 95% intervals"
        lines = ["", f"held out   {counted(self.rows, 'row')}, on which {self.metric} = {self.score:.3f}"]
        return "\n".join([*lines, "", title, table.to_string(float_format="{:.4g}".format)])
