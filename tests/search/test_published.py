"""Real data: best subsets that others published, and optima that earlier programs found."""

import json
import math

import numpy as np
import pytest

import sparclur_pyomo as sp


@pytest.fixture(scope="module")
def published(data_folder):
    return json.loads((data_folder / "published_best_subsets.json").read_text())


def least_squares(table, target, **options):
    return sp.Problem(
        table.drop(columns=target), table[target], gamma=math.inf, fit_intercept=True, **options
    )


@pytest.mark.parametrize("name", ["hitters", "prostate", "saheart"])
def test_published_subsets(method, name, published, real_data):
    table, answers = real_data(name), published[name]
    if name == "prostate":
        table = table[table["train"] == 1].drop(columns="train")
    # Forward selection is wrong on Hitters at sizes 7 and 8.
    sizes = [7, 8] if name == "hitters" and method != "bnb" else [int(size) for size in answers["supports"]]
    results = sp.solve_path(least_squares(table, answers["target"]), q=sizes, method=method, rel_gap=1e-7)
    for size, result in zip(sizes, results, strict=True):
        assert result.status == "optimal"
        assert set(result.feature_names) == set(answers["supports"][str(size)])
        if "rss" in answers:
            assert 2 * result.objective == pytest.approx(answers["rss"][size - 1], rel=1e-6)


@pytest.mark.parametrize("key", ["best_bic", "best_bic_forced"])
def test_published_subsets_of_badly_scaled_weather_data(key, published, real_data):
    answer = published["ibk_temperature"][key]
    problem = least_squares(real_data("ibk_temperature"), "temp", q=12, force_in=answer.get("forced", ()))
    result = sp.solve(problem, method="bnb")
    assert result.status == "optimal" and set(result.feature_names) == set(answer["support"])
    assert 2 * result.objective == pytest.approx(answer["rss"], rel=1e-6)


@pytest.mark.parametrize(
    ("depth", "gamma", "optimum"),
    [(0, 1, 1639.0109), (5, 0.03, 906.4839), (5, 1, 712.4876), (5, 100, 697.3190)],
)
def test_the_papers_housing_problem(method, depth, gamma, optimum, real_data):
    houses, leaves = real_data("kc_house_data"), real_data("kc_house_paper_leaves")
    houses = houses.drop(columns=["id", "date", "zipcode"])
    train = leaves["s1_train"] == 1
    houses = ((houses - houses.mean()) / houses.std())[train]
    X = np.column_stack([np.ones(len(houses)), houses.drop(columns="price")])
    problem = sp.Problem(X, houses["price"], leaves[f"s1_leaf_d{depth}"][train], gamma=gamma, q=10)
    result = sp.solve(problem, method=method)
    assert result.status == "optimal" and result.objective == pytest.approx(optimum, rel=1e-4)
    assert result.bound <= optimum + 1e-4


@pytest.mark.parametrize(
    ("name", "target", "cluster", "q", "gamma", "optimum"),
    [
        ("diabetes64", "y", None, 10, 1, 593656.67),
        ("ibk_temperature", "temp", None, 12, 1, 7196.5945),
        ("parkinsons", "total_UPDRS", "subject", 6, 1, 5368.4093),
        ("school_ilea", "score", "school", 8, 1, 697099.6),
        ("riboflavin", "y", None, 5, 1 / (71 * 0.2), 6.9878),
        ("riboflavin", "y", None, 10, 1 / (71 * 0.75), 8.4244),
    ],
)
def test_reference_optima(name, target, cluster, q, gamma, optimum, real_data):
    table = real_data(name)
    X = table.drop(columns=[target, cluster, "motor_UPDRS"], errors="ignore")
    X = (X - X.mean()) / X.std(ddof=0).replace(0, 1)
    problem = sp.Problem(X, table[target], table.get(cluster), gamma=gamma, q=q, fit_intercept=True)
    result = sp.solve(problem, method="bnb")
    assert result.status == "optimal" and result.objective == pytest.approx(optimum, rel=1e-4)
    assert result.bound <= optimum * (1 + 1e-5)
