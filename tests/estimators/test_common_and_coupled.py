"""Common and coupled slopes in the estimators, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sparclur_pyomo as sp

sm = pytest.importorskip("statsmodels.api")
FAMILIES = {"squared": sm.families.Gaussian, "logistic": sm.families.Binomial, "poisson": sm.families.Poisson}
KINDS = {
    "squared": ("Regressor", {}),
    "logistic": ("Classifier", {}),
    "multinomial": ("Classifier", {}),
    "poisson": ("Regressor", {"loss": "poisson"}),
    "cox": ("Cox", {}),
}


def centres(loss, seed=0, n=600, count=6):
    """Centres with more of b have a lower baseline, so a model that ignores them gets b's sign wrong."""
    rng, centre = np.random.default_rng(seed), np.arange(n) % count
    X = pd.DataFrame(rng.normal(size=(n, 5)), columns=list("abcde"))
    scores = 0.8 * X.b - 0.6 * X.d - 2 * (centre / count - 0.5)
    X = X.assign(b=X.b + 10 * centre / count, d=100 * X.d)
    if loss == "cox":
        return X, np.c_[rng.exponential(np.exp(-scores)), rng.random(n) < 0.9], centre
    if loss in ("logistic", "multinomial"):
        return X, np.digitize(scores + rng.logistic(size=n), [0] if loss == "logistic" else [-1, 1]), centre
    return X, rng.poisson(np.exp(scores)) if loss == "poisson" else scores + rng.normal(size=n), centre


def estimator(loss, suffix="", **options):
    name, more = KINDS[loss]
    return getattr(sp, f"SparClur{name}{suffix}")(**more, **options)


def by_statsmodels(loss, X, y, centre):
    """The slopes of b and d, and their standard errors."""
    columns = np.column_stack([X[["b", "d"]], np.eye(centre.max() + 1)[centre]])
    if loss == "cox":
        fit = sm.PHReg(y[:, 0], columns[:, :2], y[:, 1], strata=centre).fit()
    elif loss == "multinomial":
        fit = sm.MNLogit(y, columns).fit(disp=False)
    else:
        fit = sm.GLM(np.asarray(y), columns, FAMILIES[loss]()).fit(tol=1e-12)
    return fit.params[:2].T, fit.bse[:2].T


@pytest.mark.parametrize("loss", KINDS)
def test_common_slopes_are_fixed_effects(loss, tmp_path):
    X, y, centre = centres(loss)
    plain = estimator(loss, q=2, common=True, refit="ols" if loss == "squared" else "mle").fit(X, y, centre)
    model = estimator(loss, q=2, common=True, unseen="pooled").fit(X, y, centre)
    for fitted, tolerance in ((plain, 1e-5), (model, 0.1)):
        coef = fitted.coef_[..., [1, 3]]
        assert fitted.selected_features_ == ["b", "d"] and (coef == coef[0]).all()
        slopes = coef[0, 1:] - coef[0, 0] if loss == "multinomial" else coef[0]
        assert_allclose(slopes, by_statsmodels(loss, X, y, centre)[0], rtol=tolerance)
    assert model.gamma_ == pytest.approx(600**-0.5) and model.summary().count("* b") == 1 + 2 * (
        loss == "multinomial"
    )

    held_out = centres(loss, seed=1)
    table, (slopes, errors) = sp.inference(model, *held_out), by_statsmodels(loss, *held_out)
    assert table.index.unique("cluster").tolist() == ["all"]
    assert_allclose(table["estimate"], slopes.ravel(), rtol=1e-5)
    assert_allclose(table["std_error"], errors.ravel(), rtol=0.25 if loss == "poisson" else 1e-4)
    grouped = sp.inference(model, *held_out, groups=np.arange(600) // 12)
    assert_allclose(grouped["std_error"], errors.ravel(), rtol=0.35)

    sp.save(model.set_params(common=False), tmp_path / "model.json")
    loaded, mixed = sp.load(tmp_path / "model.json"), np.where(centre == 5, 99, centre)
    assert loaded.common and loaded.summary() == model.summary()
    assert_allclose(loaded.predict(X, mixed), model.predict(X, mixed))


@pytest.mark.parametrize("loss", FAMILIES)
def test_a_new_cluster_takes_the_common_slopes_and_the_best_intercept(loss):
    X, y, centre = centres(loss)
    model = estimator(loss, q=2, common=True, unseen="pooled").fit(X, y, centre)
    new, offset = np.full(len(X), 99), X.to_numpy() @ model.coef_[0]
    expected = sm.GLM(np.asarray(y), np.ones(len(X)), FAMILIES[loss](), offset=offset).fit().fittedvalues
    assert_allclose(
        model.predict_proba(X, new)[:, 1] if loss == "logistic" else model.predict(X, new),
        expected,
        rtol=1e-5,
    )


@pytest.mark.filterwarnings("ignore:the stratum .* has no events")
def test_matched_pairs_are_cross_validated_whole():
    X, y, pairs = centres("cox", n=200, count=100)
    model = sp.SparClurCoxCV(qs=[1, 2, 3], gammas=["auto"], common=True, one_standard_error=True).fit(
        X, y, pairs
    )
    assert model.selected_features_ == ["b", "d"] and len(model.summary().splitlines()) < 20
    held_out = centres("cox", seed=1, n=200, count=100)
    assert_allclose(
        sp.inference(model, *held_out)["std_error"], by_statsmodels("cox", *held_out)[1], rtol=1e-4
    )
    assert model.predict_survival(X, [1.0], pairs).shape == (200, 1)


def test_small_clusters_of_classes_get_a_warning_and_finite_intercepts():
    X, y, centre = centres("logistic", n=200, count=50)
    model = sp.SparClurClassifier(q=2, common=True).fit(X, y, centre)
    assert model.predict_proba(X, centre).min() > 1e-4
    with pytest.warns(UserWarning, match="inflates the common log odds") as caught:
        table = sp.inference(model, *centres("logistic", seed=1, n=200, count=50))
    assert len(caught) == 1 and np.isfinite(table["std_error"]).all()


def test_the_sizes_count_common_slopes_once():
    X, y, centre = centres("squared")
    X["kind"] = np.random.default_rng(0).choice(list("vwxyz"), 600)
    model = sp.SparClurRegressor(q=2, common=True).fit(X, y, centre)
    table = sp.best_by_size(model, X, y, centre)
    assert table["df"].tolist() == [6, 7, 8] and table["cp"][2] < 20


@pytest.mark.parametrize("loss", FAMILIES)
def test_coupling_draws_clusters_together(loss, tmp_path):
    X, y, centre = centres(loss)
    # A fold lacks the last year, which has one row.
    years = 2020 + np.append(centre[:-1], 6)
    chain = pd.Series({(year, year + 1): 1e7 for year in range(2020, 2026)})
    model = estimator(loss, "CV", qs=[1, 2], gammas=["auto"], cv=2, coupling=chain).fit(X, y, years)
    common = estimator(loss, q=2, common=True).fit(X, y, years)
    assert_allclose(model.coef_, common.coef_, rtol=0.02)
    sp.save(model, tmp_path / "model.json")
    assert sp.load(tmp_path / "model.json").coupling == chain.to_dict()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sp.SparClurRegressor(common=True, coordinated=False), "common=True needs one support"),
        (sp.SparClurRegressor(coupling={(0, 9): 1}), "no cluster 9"),
        (sp.SparClurTreeRegressor(coupling={(0, 1): 1}), "a tree's leaves"),
        (sp.SparClurRegressor(constraints=lambda m: m.w.setlb(0)), "constraints cannot use w"),
    ],
)
def test_bad_options(model, message):
    X, y, centre = centres("squared")
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, *[centre] * (not hasattr(model, "tree")))
