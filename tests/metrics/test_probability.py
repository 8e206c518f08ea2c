import jax
import numpy as np
import pytest
from sklearn import metrics as peer

from jaxclf.metrics import brier_score, log_loss
from tests.support import assert_close, call, scored


@pytest.mark.parametrize(
    ("ours", "theirs"), [(log_loss, peer.log_loss), (brier_score, peer.brier_score_loss)]
)
def test_matches_scikit_learn(traced, ours, theirs):
    p, labels, weights, _ = scored(rows=200_000, ties=False)
    for w in None, weights:
        expected = theirs(labels, p.astype(float), sample_weight=w)
        assert_close(call(ours, p, labels, weights=w, traced=traced), expected, 5e-7)


def test_log_loss_clips_nothing(traced):
    assert call(log_loss, [0.0, 1.0], [0, 1], traced=traced) == 0
    assert call(log_loss, [0.0, 1.0], [1, 1], traced=traced) == np.inf
    assert call(log_loss, [0.0, 1.0], [1, 1], weights=[0, 1], traced=traced) == 0


def test_host_probabilities_near_one_keep_their_bits():
    p = np.array([1 - 1e-12])
    assert_close(jax.jit(lambda y: log_loss(p, y))(np.array([0])), -np.log1p(-p[0]))


@pytest.mark.parametrize("metric", [log_loss, brier_score])
def test_log_odds_are_refused(metric):
    with pytest.raises(ValueError, match="sigmoid"):
        metric([-2.0, 0.5], [0, 1])
    assert np.isnan(call(metric, [-2.0, 0.5], [0, 1], traced=True))


@pytest.mark.parametrize(("metric", "slope"), [(log_loss, -2), (brier_score, -1)])
def test_gradients_ignore_masked_rows_and_show_invalid_ones(metric, slope):
    p, labels = np.array([0.5, np.nan], np.float32), np.array([1, 0])
    assert_close(jax.grad(metric)(p, labels, where=[True, False]), np.array([slope, 0]))
    assert np.isnan(jax.jit(jax.grad(metric))(np.array([0.5, 0.5]), np.array([1, 2]))).all()
