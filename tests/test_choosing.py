"""The claims of docs/guides/choosing.md, tried on the code that the page shows."""

from itertools import product

import numpy as np
import pandas as pd
from test_docs import FENCE, ROOT

import sparclur_pyomo as sp


def criterion_by_enumeration(table, y, clusters):
    """The columns with the least RSS/σ² + df · log n."""

    def fit(columns):
        X = pd.get_dummies(table.assign(one=1)[["one", *columns]], drop_first=True).to_numpy(float)
        X = np.hstack([X * (clusters == j)[:, None] for j in (0, 1)])
        return np.linalg.lstsq(X, y)[1][0], X.shape[1]

    subsets = [tuple(table.columns[list(kept)]) for kept in product([False, True], repeat=table.shape[1])]
    fits = {subset: fit(subset) for subset in subsets}
    variance = fits[subsets[-1]][0] / (len(y) - fits[subsets[-1]][1])
    return min(fits, key=lambda subset: fits[subset][0] / variance + fits[subset][1] * np.log(len(y)))


def test_the_recipe_for_bic_drops_a_column_of_noise_with_many_levels():
    blocks = FENCE.findall((ROOT / "docs/guides/choosing.md").read_text(encoding="utf-8"))
    page = {"sp": sp}
    exec(next(code for _, code in blocks if "def best_by_bic" in code), page)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        levels = {"ward": rng.choice(list("ABCDEFGHIJKL"), 400), "arm": rng.choice(list("abc"), 400)}
        table = pd.DataFrame({"dose": rng.normal(size=400), **levels})
        # The arm's effect is near the threshold, so that a wrong price changes some of the answers.
        y = table["dose"] + 0.45 * (table["arm"] == "a") + rng.normal(size=400)
        clusters = rng.integers(2, size=400)
        chosen = page["best_by_bic"](table, y, clusters)
        assert "ward" not in chosen
        assert tuple(chosen) == criterion_by_enumeration(table, y, clusters)
