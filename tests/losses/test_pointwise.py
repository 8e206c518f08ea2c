from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit
from sklearn import metrics as peer

from jaxclf.losses import focal_loss, hinge_loss, logistic_loss
from tests.support import assert_close, scored


def test_values_match_peers():
    scores, labels, weights, _ = scored(ties=False)
    scores = 8 * scores - 4
    expected = peer.log_loss(labels, expit(scores.astype(float)), sample_weight=weights)
    assert_close(logistic_loss(scores, labels, weights=weights), expected)
    assert_close(focal_loss(scores, labels, gamma=0, weights=weights), expected)
    expected = peer.hinge_loss(labels, scores, sample_weight=weights)
    assert_close(hinge_loss(scores, labels, weights=weights), expected)
    expected = optax.sigmoid_focal_loss(scores, labels.astype(np.float32), gamma=1.5).mean()
    assert_close(focal_loss(scores, labels, gamma=1.5), expected)


@pytest.mark.parametrize("labels", [[0, 1, 0, 0], [-1, 1, -1, -1]])
def test_hinge_has_one_label_convention(labels):
    assert_close(hinge_loss([0.6, 0.4, 0.4, 0.6], labels), 1.3)


@pytest.mark.parametrize(
    "loss", [logistic_loss, hinge_loss, focal_loss, partial(focal_loss, gamma=0.3)]
)
@pytest.mark.parametrize("size", [100, 1e4, 3e38, np.inf])
def test_extreme_scores_have_the_limiting_gradient(loss, size):
    scores = jnp.array([size, -size], jnp.float32)
    assert_close(jax.value_and_grad(loss)(scores, [1, 0]), (0, np.zeros(2)))
    expected = size + (loss is hinge_loss), np.array([0.5, -0.5])
    assert_close(jax.value_and_grad(loss)(scores, [0, 1]), expected)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.int32, jnp.uint8])
def test_narrow_scores_are_summed_in_float32(dtype):
    value = logistic_loss(jnp.ones(5000, dtype), np.zeros(5000))
    assert value.dtype == np.float32
    assert_close(value, np.log1p(np.e))
