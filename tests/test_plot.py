from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import sparclur_pyomo as sp

# Matplotlib would take these for mathematics, and fail on them.
NAMES = [rf"$\bad_{k}^$" for k in range(12)]


@pytest.fixture(autouse=True)
def drawn_and_closed():
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()
    finally:
        plt.close("all")


@pytest.fixture(scope="module")
def data():
    sample = sp.datasets.make_clustered(150, 12, 3, 2, snr=1, correlation=0.7, random_state=0)
    return pd.DataFrame(sample.X, columns=NAMES), sample.y, np.array(NAMES)[sample.clusters]


@pytest.fixture(scope="module")
def problem(data):
    return sp.Problem(*data, gamma=0.02, q=4)


def shown(labels):
    return [label.get_text().replace(r"\$", "$") for label in labels]


def test_bounds_end_at_the_certificate(problem):
    result = list(sp.algorithm1(problem))[-1].result
    ax = plt.subplots()[1]
    assert sp.plot.bounds(result, x="iteration", ax=ax) is ax
    upper, lower = (line.get_ydata() for line in ax.lines)
    assert (upper[-1], lower[-1]) == (result.objective, result.bound) and lower[0] < lower[-1]
    legend = sp.plot.bounds({NAMES[0]: result, "other": result}).get_legend()
    assert shown(legend.get_texts())[0].startswith(NAMES[0])


def test_the_heat_map_of_a_result(problem):
    result = sp.solve(problem)
    ax = sp.plot.coefficients(result)
    np.testing.assert_array_equal(ax.images[0].get_array(), result.to_frame())
    assert shown(ax.get_xticklabels()) == result.feature_names
    assert shown(ax.get_yticklabels()) == result.clusters


def test_an_estimators_colours_ignore_units_and_survive_saving(data, tmp_path):
    X, y, clusters = data
    model = sp.SparClurRegressor(3).fit(X, y, clusters)
    sp.save(sp.SparClurRegressor(3).fit(X * np.logspace(-3, 3, 12), y, clusters), tmp_path / "model.json")
    first, second = (
        sp.plot.coefficients(each).images[0] for each in (model, sp.load(tmp_path / "model.json"))
    )
    np.testing.assert_allclose(first.get_array(), second.get_array(), rtol=1e-6)


def test_a_row_for_each_class(data):
    X, y, clusters = data
    model = sp.SparClurClassifier(1).fit(X, np.digitize(y, [-1, 1]), clusters)
    rows = shown(sp.plot.coefficients(model).get_yticklabels())
    assert rows == [f"{cluster}: {label}" for cluster in NAMES[:2] for label in range(3)]


@pytest.mark.parametrize("depth", [0, 2])
def test_the_tree_shows_every_leaf_and_branch(data, depth):
    X, y, _ = data
    model = sp.SparClurTreeRegressor(2, max_depth=depth, tree="cart").fit(X, y)
    texts, sizes = shown(sp.plot.tree(model).texts), np.bincount(model.apply(X))
    leaves = [text.partition(",")[0] for text in texts if text.startswith("leaf")]
    assert leaves == [f"leaf {leaf}: n = {size}" for leaf, size in enumerate(sizes)]
    assert len(texts) - len(leaves) == 2 * (len(sizes) - 1)


def test_the_curve_marks_the_choice(data):
    X, y, clusters = data
    model = sp.SparClurRegressorCV([1, 2, 3], gammas=[0.01, 1], cv=2).fit(X, y, clusters)
    *curves, mark = sp.plot.cv_curve(model).lines
    assert mark.get_xydata().tolist() == [[model.q_, -model.best_score_]]
    assert [loss for line in curves for loss in line.get_ydata()] == list(
        -model.cv_results_["mean_test_score"]
    )
    trees = sp.SparClurTreeRegressorCV([1], max_depths=[0, 1], cv=2).fit(X, y)
    assert shown(sp.plot.cv_curve(trees).get_legend().get_texts())[:2] == ["depth 0", "depth 1"]


def test_the_path_has_a_dot_for_each_chosen_feature(problem):
    results = sp.solve_path(problem, q=range(4))
    ax = sp.plot.path(results)
    names = shown(ax.get_yticklabels())
    dots = {(int(k), names[int(row)]) for dots in ax.collections for k, row in dots.get_offsets()}
    assert dots == {(k, name) for k, result in enumerate(results) for name in result.feature_names}


def test_the_graph_has_an_edge_for_each_conflict(problem):
    rules = sp.logic_rules(problem, screening=False)
    conflicts = {frozenset(pair) for clique in rules.cliques for pair in combinations(clique, 2)}
    ax = sp.plot.conflict_graph(rules)
    assert sum(len(edges.get_segments()) for edges in ax.collections[:2]) == len(conflicts) > 0
    grid = sp.plot.conflict_graph(rules, kind="cliques")
    names = shown(grid.get_xticklabels())
    for cells, last, clique in zip(grid.images[0].get_array(), grid.patches, rules.cliques, strict=True):
        drawn = [*names[: cells.count()], names[round(last.get_center()[0]) - 1]]
        assert drawn == [problem.groups[feature] for feature, _ in clique]


def test_nothing_to_draw_is_said_in_words(data):
    problem = sp.Problem(*data, gamma=1, q=0)
    assert shown(sp.plot.coefficients(sp.solve(problem)).texts) == ["no feature is chosen"]
    assert shown(sp.plot.conflict_graph(sp.logic_rules(problem)).texts) == ["no two free features conflict"]


@pytest.mark.parametrize("name", ["bounds", "coefficients", "conflict_graph", "cv_curve", "path", "tree"])
def test_the_wrong_argument_is_refused_before_a_figure_opens(name):
    with pytest.raises(TypeError, match="must be"):
        getattr(sp.plot, name)(sp.SparClurRegressor())
    assert not plt.get_fignums()


def test_the_table_by_size_rings_its_best_row_above_its_features(data):
    table = sp.best_by_size(sp.SparClurRegressor(q=4), *data)
    ax = sp.plot.best_by_size(table, criterion="adj_r2")
    curve, ring = ax.lines
    assert curve.get_ydata().tolist() == table["adj_r2"].tolist()
    assert ring.get_xdata().tolist() == [table["adj_r2"].idxmax()]
    below = ax.figure.axes[1]
    names = shown(below.get_yticklabels())
    dots = {(size, names[int(line)]) for size, line in below.collections[0].get_offsets().tolist()}
    assert dots == {(size, name) for size, features in table["features"].items() for name in features}
    assert len(sp.plot.best_by_size(table[:1]).figure.axes) == 1
    with pytest.raises(ValueError, match="criterion"):
        sp.plot.best_by_size(table, criterion="features")


def test_a_profile_counts_unsolved_runs_as_such():
    a, b, c = NAMES[:3]
    runs = [
        *[(1, a, "optimal", 1), (1, b, "optimal", 4), (1, c, "failed", 0.01)],
        *[(2, a, "time_limit", 1), (2, b, "optimal", 10), (2, c, "failed", np.nan)],
        *[(3, a, "optimal", 6), (3, b, "optimal", 3)],
        *[(4, a, "time_limit", 9), (4, b, "time_limit", 9)],
    ]
    table = pd.DataFrame(runs, columns=["problem", "solver", "status", "time"])
    ax = sp.plot.profile(table)
    assert [line.get_xydata().tolist() for line in ax.lines] == [
        [[1, 0.25], [2, 0.5], [5, 0.5]],
        [[1, 0.5], [4, 0.75], [5, 0.75]],
        [[1, 0], [5, 0]],
    ]
    assert shown(ax.get_legend().get_texts())[1] == f"{b} (3 of 4 solved)"
    assert [line.get_ydata().max() for line in sp.plot.profile(table.tail(2)).lines] == [0, 0]
    with pytest.raises(ValueError, match="several runs"):
        sp.plot.profile(table.drop(columns="problem"))
    with pytest.raises(ValueError, match="no column 'nodes'"):
        sp.plot.profile(table, measure="nodes")


def test_a_profile_of_a_replay_can_count_each_master():
    table = pd.DataFrame({"solver": ["a", "b"], "status": ["optimal", "time_limit"], "time": [4, 3]})
    table["master_times"] = [[1, 3], [2, 1]]
    table["master_statuses"] = [["optimal", "infeasible"], ["optimal", "time_limit"]]
    lines = sp.plot.profile(table, per_master=True).lines
    assert [line.get_ydata().tolist() for line in lines] == [[1, 1], [0, 0.5, 0.5]]
