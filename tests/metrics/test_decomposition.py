import jax
import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from jaxclf.losses import logistic_loss
from jaxclf.metrics import brier_score, decompose, log_loss, roc_auc
from tests.support import assert_close, scored


def parts(found):
    return found.miscalibration, found.discrimination, found.uncertainty


@pytest.mark.parametrize("score", [brier_score, log_loss])
@pytest.mark.parametrize("rows", [1, 2, 3, 60, 2000])
def test_the_parts_follow_scikit_learns_recalibration_and_add_up(score, rows):
    for seed in range(12):
        p, labels, *_ = scored(seed, rows, ties=seed % 2)
        p = np.float64(p)
        weights = np.random.default_rng(seed).lognormal(size=rows) if seed % 3 else None
        fitted = IsotonicRegression().fit_transform(p, labels, sample_weight=weights)
        constant = np.full(rows, np.average(labels, weights=weights))
        own, best, plain = (score(each, labels, weights=weights) for each in (p, fitted, constant))
        found = parts(decompose(p, labels, score=score, weights=weights))
        assert_close(found, (own - best, plain - best, plain), 1e-12)
        assert_close(found[0] - found[1] + found[2], own, 1e-15)
        assert min(found) >= 0


def test_calibrated_probabilities_have_no_miscalibration_and_reversed_ones_no_discrimination():
    p, labels = np.repeat([1 / 3, 2 / 3], 3), np.array([0, 1, 0, 1, 1, 0])
    assert_close(parts(decompose(p, labels)), (0, 1 / 36, 1 / 4), 1e-15)
    assert decompose(1 - p, labels, score=log_loss).discrimination == 0


def test_a_certain_mistake_is_all_miscalibration():
    found = decompose([0, 0, 1, 1], [0, 1, 1, 1], score=log_loss)
    assert found.miscalibration == np.inf
    assert_close(found.uncertainty - found.discrimination, np.log(2) / 2)


def test_a_faint_negative_does_not_make_the_recalibrated_log_loss_infinite():
    found = decompose([0.1, 0.9, 0.9], [0, 1, 0], score=log_loss, weights=[1, 1, 1e-9])
    assert_close(parts(found), (-np.log(0.9), np.log(2), np.log(2)))


def test_a_score_of_your_own_needs_no_weights():
    p, labels, *_ = scored()
    found = decompose(p, labels, score=lambda p, y: np.mean((p - y) ** 2))
    assert_close(found, decompose(p, labels))
    with pytest.raises(ValueError, match="`score` must return one mean"):
        decompose(p, labels, score=lambda p, y: (p - y) ** 2)


@pytest.mark.parametrize(
    "score", [logistic_loss, roc_auc, lambda p, y: abs(p - y).mean(), lambda p, y: -log_loss(p, y)]
)
def test_a_score_that_is_not_proper_is_refused(score):
    with pytest.raises(ValueError, match="least for the true probabilities"):
        decompose([0.2, 0.7], [0, 1], score=score)


def test_a_score_need_not_be_strictly_proper():
    found = decompose([0.6, 0.7], [0, 1], score=lambda p, y: np.mean((p > 0.5) != y))
    assert parts(found) == (0.5, 0.5, 0.5)


def test_no_rows_give_nan():
    assert np.isnan([parts(decompose([], [])), parts(decompose([0.5], [1], where=[False]))]).all()


@pytest.mark.release
def test_many_compiled_rows_agree_however_the_labels_alternate():
    p, compiled = np.linspace(0, 1, 100_000, dtype=np.float32), jax.jit(decompose)
    for labels in np.random.default_rng(0).random(len(p)) < p, np.arange(len(p)) % 2 == 0:
        assert_close(compiled(p, labels), decompose(p, labels), 1e-5)
