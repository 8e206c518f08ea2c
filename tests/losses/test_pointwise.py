import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit
from sklearn import metrics as peer

from jaxclf.losses import focal_loss, hinge_loss, logistic_loss, pointwise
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


@pointwise
def power_loss(scores, labels, power=2, cost=1.0):
    """Doc."""
    return cost * abs(scores - labels) ** power


def test_a_formula_gets_zeros_and_ones_and_its_own_options():
    assert_close(power_loss([0.1, 0.1, 0.9, 0.9], [-1, -1, 1, 1]), 0.01)
    scores, labels, weights, where = scored()
    cost = np.where(where, np.arange(60.0), np.nan)
    expected = np.average((cost * abs(scores - labels) ** 3)[where], weights=weights[where])
    options = {"power": 3, "cost": cost, "weights": weights * where}
    value, gradient = jax.value_and_grad(power_loss)(scores, labels, **options)
    assert_close(value, expected, 1e-5)
    assert np.isfinite(gradient).all()
    assert_close(power_loss([0.0], [0.25], soft=True), 0.25)
    assert (power_loss.__name__, power_loss.__doc__) == ("power_loss", "Doc.")
    assert list(inspect.signature(power_loss).parameters)[2:5] == ["power", "cost", "soft"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("square", "must be a function"),
        (lambda scores, labels: np.exp(scores), "with `jax.numpy`"),
        (lambda margin: margin, r"form `formula\(scores, labels\)`"),
        (lambda scores, labels, cost: scores, "missing a required argument: 'cost'"),
        (lambda scores, labels, weights: scores, "must not take `weights`"),
        (lambda scores, labels: scores.mean(), r"each row's loss, shape \(2,\), not shape \(\)"),
    ],
)
def test_a_wrong_formula_is_shown_the_right_one(formula, message):
    with pytest.raises(ValueError, match=message):
        pointwise(formula)([0.0, 1.0], [0, 1])


@pytest.mark.parametrize("axis", [{}, {"axis": -1}, {"axis": 0}, {"axis": None}])
def test_the_loss_of_no_rows_is_zero(axis):
    assert logistic_loss([0.0, 1.0], [0, 1], where=[False, False], **axis) == 0


@pytest.mark.ci
@pytest.mark.parametrize(
    ("loss", "of_margin"),
    [
        (logistic_loss, lambda m: np.logaddexp(0, -m)),
        (partial(hinge_loss, smoothing=0.5), lambda m: np.logaddexp(0, 2 - 2 * m) / 2),
        (focal_loss, lambda m: expit(-m) ** 2 * np.logaddexp(0, -m)),
    ],
)
def test_two_derivatives_match_differences_at_a_score_of_zero_too(loss, of_margin):
    scores, sign, step = np.float32([0, 0, -0.0, 1, -3]), np.array([1, -1, 1, 1, 1]), 1e-4
    slope = jax.grad(lambda scores: loss(scores, sign, reduce=False).sum())
    found = jax.jit(lambda scores: jax.jvp(slope, (scores,), (jnp.ones(5),)))(scores)
    low, at, high = (of_margin(sign * (np.float64(scores) + h)) for h in (-step, 0, step))
    assert_close(found, ((high - low) / (2 * step), (high - 2 * at + low) / step**2))


@pointwise
def by_propensity(scores, labels, propensity, group, scale):
    return scale * jnp.array([1.0, 5.0])[group] * (scores - labels) ** 2 / propensity


@pytest.mark.ci
def test_ids_stay_integers_and_a_masked_option_reaches_no_gradient():
    def loss(propensity, scale):
        options = {"propensity": propensity, "group": [0, 0, 1], "scale": scale}
        return by_propensity([1.0, 0.0, 3.0], [0, 1, 1], where=[1, 0, 1], **options)

    found = jax.jit(jax.value_and_grad(loss, (0, 1)))(np.float32([0.5, np.nan, 2]), 1.0)
    assert_close(found, (6.0, (np.array([-2, 0, -2.5]), 6.0)))
    assert by_propensity([], [], propensity=[], group=np.zeros(0, int), scale=1.0) == 0


def test_a_wrong_option_is_named():
    with pytest.raises(
        ValueError, match="`propensity` must be a number, or have an entry for each"
    ):
        by_propensity([1.0, 0.0], [0, 1], propensity=[1.0, 1.0, 1.0], group=0, scale=1.0)
    with pytest.raises(TypeError, match=r"`hinge_loss`: .* 'groups'. Its options are smoothing"):
        hinge_loss([1.0, 0.0], [0, 1], groups=[0, 0])


def test_a_gradient_goes_through_jit_and_vmap_with_traced_labels():
    total = jax.jit(lambda scores, labels: jax.vmap(hinge_loss)(scores, labels).sum())
    scores, labels = np.zeros((3, 2), np.float32), np.ones((3, 2), np.int32)
    assert jax.eval_shape(jax.grad(total), scores, labels).shape == (3, 2)
