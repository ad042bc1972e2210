"""The two ways to bring a loss, run from the manual's own examples."""

import re
from pathlib import Path

import numpy as np
import pytest
from oracle.reference_models import Huber, case, draw
from scipy.special import xlogy
from sklearn.linear_model import PoissonRegressor

import sparclur_pyomo as sp


@pytest.fixture(scope="module")
def manual():
    """The names that the page's code defines."""
    page, names = (Path(__file__).parents[2] / "docs/guides/custom-losses.md").read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL):
        exec(block, names)
    return names


def test_huber_loss_sees_past_the_outliers_that_mislead_squared_loss(manual):
    squared = sp.Problem(manual["X"], manual["y"], gamma=0.1, q=3, fit_intercept=True)
    assert manual["result"].support == [2, 7, 11] != sp.solve(squared, method="bnb").support


@pytest.mark.parametrize("method", ["oa", "lazy", "bnb"])
def test_a_whole_oracle_agrees_with_enumeration(manual, method):
    data = draw("huber", 9, n_clusters=1, gamma=0.5, intercept=False)
    oracle, table = manual["HuberOracle"](data.X, data.y, 0.5), data.table(q=3)
    result = sp.solve(sp.Problem(data.X, data.y, gamma=0.5, q=3, loss=oracle), method=method)
    assert (result.status, tuple(result.support)) == ("optimal", min(table, key=table.get))
    assert result.objective == pytest.approx(min(table.values()), rel=1e-7)


def test_an_oracle_must_match_its_problem(manual):
    X, y = manual["X"], manual["y"]
    with pytest.raises(ValueError, match=r"gamma is 0\.5, but the problem's is 1"):
        sp.Problem(X, y, gamma=1, q=3, loss=manual["HuberOracle"](X, y, 0.5))
    with pytest.raises(ValueError, match="size is 4, but the problem's is 15"):
        sp.Problem(X, y, gamma=1, q=3, loss=manual["HuberOracle"](X[:, :4], y, 1.0))


class Poisson(sp.Loss):
    def value(self, y, z):
        return np.exp(z) - y * z + xlogy(y, y) - y

    def derivative(self, y, z):
        return np.exp(z) - y

    def curvature(self, y, z):
        return np.exp(z)


def test_poisson_deviance_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 8))
    y = rng.poisson(np.exp(3 + X[:, 1] - X[:, 5] / 2))
    result = sp.solve(sp.Problem(X, y, gamma=2.0, q=2, loss=Poisson(), fit_intercept=True), method="bnb")
    peer = PoissonRegressor(alpha=1 / (2.0 * 150), tol=1e-10).fit(X[:, [1, 5]], y)
    assert (result.status, result.support) == ("optimal", [1, 5])
    np.testing.assert_allclose(result.coef[0, [1, 5]], peer.coef_, rtol=1e-6)


@pytest.mark.parametrize(("offset", "scale"), [(1e4, 1.0), (0.0, 1e3)])
def test_huber_loss_converges_where_nearly_every_row_is_on_its_straight_part(offset, scale):
    data = draw("huber", 10, gamma=1e4)
    data.y = data.y * scale + offset
    cut = sp.tangent_cut(data.problem(), np.ones(6))
    assert cut.a - cut.delta.sum() == pytest.approx(data.problem().objective(range(6)), rel=1e-7)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"derivative": lambda self, y, z: np.clip(y - z, -1, 1)}, "not its derivative"),
        ({"derivative": lambda self, y, z: np.clip(z - y, -1, 1) / 2}, "not its derivative"),
        ({"value": lambda self, y, z: Huber.value(self, y, z) - 1}, "value is negative at y ="),
        ({"value": lambda self, y, z: Huber.value(self, y, z).sum()}, "one number for each row"),
        ({"curvature": lambda self, y, z: np.full(len(y), np.nan)}, "curvature is not finite"),
        (
            {
                "value": lambda self, y, z: np.log1p((z - y) ** 2),
                "derivative": lambda self, y, z: 2 * (z - y) / (1 + (z - y) ** 2),
            },
            "not convex",
        ),
        (
            {
                "value": lambda self, y, z: np.abs(z - y),
                "derivative": lambda self, y, z: np.sign(z - y),
                "curvature": lambda self, y, z: np.zeros(len(y)),
            },
            "does not converge: check that the loss is convex with a continuous derivative",
        ),
    ],
)
def test_a_faulty_loss_is_refused(methods, message):
    data, loss = case("huber", "weak ridge"), type("Faulty", (Huber,), methods)()
    with pytest.raises(ValueError, match=message):
        sp.solve(sp.Problem(data.X, data.y, gamma=1.0, q=2, loss=loss, fit_intercept=True), method="bnb")
