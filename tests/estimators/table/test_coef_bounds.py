"""Signs and bounds on the coefficients, in the user's units, against SciPy's bounded fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle.reference_models import Case, draw
from scipy.optimize import lsq_linear
from sklearn.model_selection import KFold, cross_val_score

import sparclur_pyomo as sp

UNITS = np.array([1, 300, 0.01, 1, 7, 1])
LOWER = np.array([0, -np.inf, -0.1, 0, -np.inf, -0.3]) / UNITS
UPPER = np.array([0.1, np.inf, 0, 0.15, 0, 0.3]) / UNITS


def estimator(kind, **options):
    if kind in ("squared", "poisson"):
        return sp.SparClurRegressor(loss=kind, **options)
    return sp.SparClurCox(**options) if kind == "cox" else sp.SparClurClassifier(**options)


def scores(model, X, clusters=None):
    if getattr(model, "loss", None) == "poisson":
        return np.log(model.predict(X, clusters, offset=0))
    return getattr(model, "decision_function", model.predict)(X, clusters)


@pytest.mark.parametrize("kind", ["squared", "logistic", "poisson", "cox"])
def test_the_search_the_refit_and_the_pooled_model_obey_the_bounds(kind):
    data = draw(kind, 2, n=60, weights=np.arange(60) % 3)
    X, clusters, rows = data.X * UNITS, data.clusters, {"sample_weight": data.weights, "offset": data.offset}
    options = {"q": 2, "gamma": 2.0, "coef_bounds": (LOWER, UPPER), "unseen": "pooled", "rel_gap": 1e-6}
    model = estimator(kind, refit="ols" if kind == "squared" else "mle", **options)
    model.fit(X, data.y, clusters, **rows)

    repeated = pd.DataFrame(X, clusters).iloc[np.arange(60).repeat(data.weights)]
    scale = (repeated - repeated.groupby(level=0).transform("mean")).std(ddof=0).to_numpy()
    same = {"weights": data.weights, "offset": data.offset, "bounds": (LOWER * scale, UPPER * scale)}
    table = Case(kind, X / scale, data.y, clusters, 2.0, **same).table(q=2)
    best = min(table, key=table.get)
    assert (tuple(model.support_), model.certificate_.objective) == (best, pytest.approx(table[best]))

    z = scores(model, X, clusters)[:, None]
    loss = sum(data.loss(clusters == j, z[clusters == j])[0] for j in (0, 1))
    assert loss == pytest.approx(Case(kind, X / scale, data.y, clusters, 1e12, **same).value(best))
    assert_array_equal(model.coef_, model.coef_.clip(LOWER, UPPER))
    assert (np.isclose(model.coef_, LOWER) | np.isclose(model.coef_, UPPER))[:, best].any()

    as_one = estimator(kind, force_in=best, **options).fit(X, data.y, **rows)
    assert_allclose(scores(model, X, ["new"] * 60), scores(as_one, X), atol=1e-6)


def test_a_category_is_bounded_against_its_reference_and_cannot_undo_a_bound(table):
    X, y = table[0][["area", "roof"]], table[1]
    bounds = {"area": (None, 1.5), "roof": (-5, 0)}
    model = sp.SparClurRegressor(3, refit="ols", coef_bounds=bounds, interactions=True).fit(X, y)
    slate, tile = X.roof == "slate", X.roof == "tile"
    A = np.c_[np.ones(len(X)), X.area, slate, tile, X.area * slate, X.area * tile]
    sides = [-np.inf, -np.inf, -5, -5, -np.inf, -np.inf], [np.inf, 1.5, 0, 0, np.inf, np.inf]
    assert_allclose(model.predict(X), A @ lsq_linear(A, y, sides, method="bvls").x)
    assert "+ 1.5 * area" in model.summary()
    model.set_params(fit_intercept=False, interactions=False, coef_bounds=(0, None)).fit(X[["roof"]], y)
    assert_allclose(model.coef_[0], y.groupby(X.roof).mean())


def test_folds_and_leaves_obey_the_bounds(table):
    X, y = table
    options = {"coef_bounds": {"area": (0, 1.1)}, "refit": None}
    search = sp.SparClurTreeRegressorCV([2], gammas=[1], max_depths=[1], cv=KFold(2), **options).fit(X, y)
    plain = sp.SparClurTreeRegressor(2, gamma=1, max_depth=1, **options)
    held_out = cross_val_score(plain, X, y, cv=KFold(2), scoring="neg_mean_squared_error")
    assert search.best_score_ == pytest.approx(held_out.mean())
    assert 1.1 - 1e-12 < search.coef_[:, 0].max() <= 1.1


@pytest.mark.parametrize(
    "bounds",
    [
        {"age": (0, None), "area": (None, 1.1)},
        {3: [0, np.inf], 0: [-np.inf, 1.1]},
        ([None, None, None, 0, None], pd.Series({"garden": np.inf, "area": 1.1})),
    ],
)
def test_every_spelling_gives_one_model_and_is_saved(table, bounds, tmp_path):
    options = {"cluster_column": "town", "coordinated": False, "force_in": "age", "q": 2}
    sp.save(sp.SparClurRegressor(coef_bounds=bounds, **options).fit(*table), tmp_path / "model.json")
    loaded = sp.load(tmp_path / "model.json")
    assert "bounds     area <= 1.1, 0 <= age\n" in loaded.summary()
    for equations in (loaded.to_frame(), loaded.fit(*table).to_frame()):
        assert (equations.area.max(), equations.age.min()) == (pytest.approx(1.1), 0)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"roof": (1, 2)}, r"must include zero.*\(1, 2\) for 'roof'"),
        ({"size": (0, 1)}, "no column named 'size'"),
        ({"town": (0, 1)}, "cluster column"),
        ({"age": 0}, r"coef_bounds\['age'\] must be a pair"),
        (([0, 0], None), "length 2, but X has 5 columns"),
        ("positive", "must be a pair"),
    ],
)
def test_bad_bounds_are_refused(table, bounds, message):
    with pytest.raises(ValueError, match=message):
        sp.SparClurRegressor(coef_bounds=bounds, cluster_column="town", interactions=True).fit(*table)
