from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def arrays():
    """X with uneven units and offsets, y, and three clusters that all use columns 1 and 4."""
    rng = np.random.default_rng(0)
    clusters = rng.integers(3, size=90)
    Z = rng.normal(size=(90, 6))
    y = (2 + clusters) * Z[:, 1] - (3 - clusters) * Z[:, 4] + 5 * clusters + 0.3 * rng.normal(size=90)
    return Z * [1, 100, 0.01, 1, 5, 1] + [0, 50, 0, 1e3, -2, 0], y, clusters


@pytest.fixture
def table():
    """Prices that depend on area, by town, and on the kind of roof."""
    rng = np.random.default_rng(1)
    X = pd.DataFrame(
        {
            "area": rng.uniform(50, 200, 240),
            "town": rng.choice(["Ayr", "Bath", "Cork"], 240),
            "roof": rng.choice(["flat", "slate", "tile"], 240),
            "age": rng.integers(0, 90, 240),
            "garden": rng.random(240) < 0.5,
        }
    )
    slope = X["town"].map({"Ayr": 1.0, "Bath": 3.0, "Cork": 2.0})
    return X, slope * X["area"] + 40 * (X["roof"] == "slate") + rng.normal(size=240)


@pytest.fixture
def patients():
    """A trial at two sites, with whole weights and an outcome for each loss that age and the arm drive."""
    rng, n = np.random.default_rng(2), 300
    X = pd.DataFrame(
        {
            "age": rng.normal(50, 10, n),
            "site": rng.choice(["east", "west"], n),
            "arm": rng.choice(["high", "low", "placebo"], n),
            "smoker": rng.integers(2, size=n),
            "dose": rng.normal(0, 1e-3, n),
        }
    )
    score = (X["age"] - 50) / np.where(X["site"] == "east", 10, 20) + (X["arm"] == "low") + 200 * X["dose"]
    latent = score + rng.logistic(size=n)
    y = {
        "squared": latent,
        "logistic": (latent > 0).map({True: "yes", False: "no"}),
        "multinomial": pd.qcut(latent, 3, ["a", "b", "c"]).astype(str),
    }
    weights, offset = rng.integers(4, size=n), rng.normal(0, 0.5, n)
    y["poisson"] = pd.Series(rng.poisson(np.exp(score / 2 + offset)))
    # Whole times give ties.
    y["cox"] = pd.DataFrame(
        {"y": np.ceil(20 * rng.exponential(np.exp(-score))), "event": rng.random(n) < 0.7}
    )
    return SimpleNamespace(X=X, y=y, weights=weights, offset=offset)
