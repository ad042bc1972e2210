"""A multinomial fit takes memory in proportion to classes × rows, and refuses what it cannot hold."""

import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import helmert
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import sparclur_pyomo as sp
from sparclur_pyomo.cli import main
from sparclur_pyomo.data.rows import Rows
from sparclur_pyomo.oracle.losses import curvature
from sparclur_pyomo.oracle.smooth import newton


def classes(n_classes, n, p):
    rng = np.random.default_rng(0)
    y, X = np.arange(n) % n_classes, rng.normal(size=(n, p))
    X[:, :2] += rng.normal(size=(n_classes, 2))[y]
    return X, y


@pytest.mark.parametrize("m", [1, 4])
def test_curvature_products_match_the_matrices_written_out(m, monkeypatch):
    monkeypatch.setattr(curvature, "_BATCH_ENTRIES", 100)
    rng, rows = np.random.default_rng(1), Rows.of_sizes([3, 27])
    P, weights, C = rng.dirichlet(np.ones(m + 1), 30).T, rng.random(30), helmert(m + 1)
    H = np.array([w * C @ (np.diag(p) - np.outer(p, p)) @ C.T for w, p in zip(weights, P.T, strict=True)])
    found = curvature.Scalar(H[:, 0, 0]) if m == 1 else curvature.Softmax(P, weights, C)
    A, X, slopes, step = (rng.normal(size=shape) for shape in [(3, 30), (6, 30), (2, 6, m), (m, 30)])
    H_by_cluster = np.einsum("ij,iab->jiab", rows.repeat(np.eye(2)), H)
    between = np.einsum("ki,jka,jiab,jlb,li->jkl", X, slopes, H_by_cluster, slopes, X)
    hessians = np.einsum("ki,jiab,li->jakbl", A, H_by_cluster, A).reshape(2, 3 * m, -1)
    mixed = np.einsum("ki,jiab,jlb,li->jakl", A, H_by_cluster, slopes, X).reshape(2, -1, 6)
    for actual, expected in [
        (found.quadratic(step), np.einsum("ai,iab,bi->i", step, H, step)),
        (found.hessians(rows, A), hessians),
        (found.hessian(slice(3, 30), A[:, 3:]), hessians[1]),
        (found.between(rows, X, slopes), between.sum(axis=0)),
        (found.along(rows, X**2, slopes), between.diagonal(axis1=1, axis2=2)),
        (found.mixed(rows, A, X, slopes), mixed),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_many_classes_take_little_memory():
    X, y = classes(120, 1200, 3)
    problem = sp.Problem(X, y, gamma=0.1, q=2, loss="multinomial", fit_intercept=True)
    tracemalloc.start()
    try:
        result, peak = sp.solve(problem, method="relaxation"), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.support == [0, 1] and peak < 8 * 120**2 * 1200 / 3
    peer = LogisticRegression(C=0.1, tol=1e-8, max_iter=1000).fit(X[:, :2], y)
    expected = log_loss(y, peer.predict_proba(X[:, :2]), normalize=False) + (peer.coef_**2).sum() / 0.2
    assert result.objective == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("method", "gamma", "intercepts"), [("bnb", 1.0, True), ("oa", 0.1, False), ("bnb", 1e4, True)]
)
def test_a_search_without_hessians_finds_the_same_optimum(method, gamma, intercepts, monkeypatch):
    X, y = classes(4, 60, 5)
    X[:, 4] = 100 * X[:, 0] + X[:, 4]
    clusters = np.where(np.arange(60) < 40, 0, np.where(y == 3, 1, 2))  # One has a single class.
    options = {"gamma": gamma, "q": 2, "loss": "multinomial", "fit_intercept": intercepts}
    best = min(map(sp.Problem(X, y, clusters, **options).objective, combinations(range(5), 2)))
    monkeypatch.setattr(newton, "_MAX_HESSIAN_ENTRIES", 0)
    result = sp.solve(sp.Problem(X, y, clusters, **options), method=method)
    assert result.status == "optimal" and result.objective == pytest.approx(best, rel=1e-9)
    assert result.bound <= best * (1 + 1e-12)


def test_too_many_classes_are_refused_by_name(tmp_path, capsys):
    X, y = classes(1000, 3000, 3)
    y, words = pd.Series(y, name="shop"), "the target column 'shop' has 1,000 classes"
    with pytest.raises(ValueError, match=words):
        sp.Problem(X, y, gamma=1, q=2, loss="multinomial")
    for model in sp.SparClurClassifier(), sp.SparClurTreeClassifierCV():
        with pytest.raises(ValueError, match=words):
            model.fit(X, y)
    pd.DataFrame(X).assign(shop=y).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--target", "shop", "--categorical", "shop", "--task", "classification"]
    assert main(["fit", str(tmp_path / "t.csv"), *flags]) == 1
    assert words in capsys.readouterr().err
