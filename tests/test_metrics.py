from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from sparclur_pyomo.datasets import make_clustered
from sparclur_pyomo.metrics import accuracy, false_positive_rate


@pytest.mark.parametrize("seed", range(5))
def test_they_are_recall_and_one_minus_precision(seed):
    true, chosen = np.random.default_rng(seed).random((2, 30)) < 0.4
    supports = np.flatnonzero(true), np.flatnonzero(chosen)
    assert accuracy(*supports) == pytest.approx(recall_score(true, chosen))
    assert false_positive_rate(*supports) == pytest.approx(1 - precision_score(true, chosen))


def test_names_and_objects_with_a_support():
    assert accuracy(["age", "bmi"], {"bmi"}) == 0.5
    data = make_clustered(10, 9, 4, 1, random_state=0)
    assert accuracy(data, SimpleNamespace(support_=np.array(data.support[:3]))) == 0.75


def test_empty_supports():
    assert (accuracy([], [1]), accuracy([1], [])) == (1, 0)
    assert (false_positive_rate([], [1]), false_positive_rate([1], [])) == (1, 0)


@pytest.mark.parametrize("support", [[0, 1, 1], [True, False], np.array([True, False]), [0.5, 1.0]])
def test_masks_and_coefficients_are_refused(support):
    with pytest.raises(ValueError, match="not a mask"):
        accuracy([0], support)


def test_names_are_not_compared_with_positions():
    with pytest.raises(TypeError, match="both"):
        false_positive_rate([0], ["x0"])
