from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclf import losses
from jaxclf.decisions import fit_platt
from jaxclf.scorers import fit_linear, fit_logistic, logistic_path
from tests.support import assert_close, logistic_peer

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 4)) * [1, 30, 0.1, 1] + [0, 500, 0, 0]
LABELS = RNG.logistic(size=80) < X[:, 0]
WEIGHTS = np.append(0, RNG.uniform(0.5, 3, 79))


def test_float32_gradients_match_differences_of_scikit_learn():
    def ours(l2, weights):
        return fit_logistic(X, LABELS, l2=l2, weights=weights).model(X[:3]).sum()

    def theirs(l2, weights):
        return logistic_peer(l2).fit(X, LABELS, weights).decision_function(X[:3]).sum()

    by_l2, by_weight = jax.grad(ours, (0, 1))(2.0, WEIGHTS)
    step, base = 1e-5, theirs(2, WEIGHTS)
    assert_close(by_l2, (theirs(2 + step, WEIGHTS) - base) / step, 2e-4)
    expected = [(theirs(2, WEIGHTS + step * row) - base) / step for row in np.eye(80)[:6]]
    assert_close(by_weight[:6], np.array(expected), 2e-4)


@pytest.mark.ci
def test_lasso_masks_features_and_second_order():
    where = np.arange(80) != 5
    x = np.where(where[:, None], X, np.nan)

    @jax.jit
    def result(t):
        moved = x + t * LABELS[:, None].astype(float)
        fit = fit_logistic(moved, LABELS, l2=1 + t, l1=6 - t, weights=WEIGHTS + t, where=where)
        return jnp.append(fit.model.coef, fit.objective)

    with jax.enable_x64(True):
        below, at, above = (result(0.1 + step) for step in (-1e-4, 0, 1e-4))
        assert (at == 0).any()
        assert_close(jax.jacrev(result)(0.1), (above - below) / 2e-4, 1e-5)
        assert_close(jax.jacfwd(jax.jacfwd(result))(0.1), (above - 2 * at + below) / 1e-8, 1e-3)


@pytest.mark.ci
def test_invalid_input_or_an_unfinished_fit_gives_a_nan_gradient():
    slope = jax.jit(jax.grad(lambda l2, n: fit_logistic(X, LABELS, l2=l2, max_steps=n).objective))
    assert np.isnan([slope(-1.0, 99), slope(1.0, 1), slope(1.0, 99)]).tolist() == [1, 1, 0]


@pytest.mark.ci
def test_a_second_derivative_through_a_scan_is_right_or_refused():
    def first(l2):
        return fit_logistic(X, LABELS, l2=l2).model.coef[0]

    def curvature(function):
        return jax.jit(jax.jacfwd(jax.grad(function)))(2.0)

    try:
        found = curvature(lambda l2: jax.lax.map(first, l2[None])[0])
    except NotImplementedError:
        assert jax.__version_info__ < (0, 12)
    else:
        assert_close(found, curvature(first), 1e-4)


SOFT = RNG.uniform(0.05, 0.95, 80)
TURN = RNG.normal(size=(6, 80))


def assert_derivatives(result, count, tolerance=1e-5):
    """Reverse mode against central differences, in each of `count` numbers near 0.1."""
    with jax.enable_x64(True):
        at, result = np.full(count, 0.1), jax.jit(result)
        slopes = [(result(at + step) - result(at - step)) / 2e-4 for step in 1e-4 * np.eye(count)]
        assert np.abs(slopes).max(axis=1).min() > 50 * tolerance
        assert_close(jax.jit(jax.jacrev(result))(at).T, np.array(slopes), tolerance)


def moved(t):
    return X + t[0] * TURN[:4].T, WEIGHTS + t[1] * TURN[4] ** 2, SOFT + t[2] * TURN[5] / 10


@pytest.mark.ci
@pytest.mark.parametrize("pairwise", [False, True])
def test_any_smooth_loss_with_its_probabilities(pairwise):
    def result(t):
        x, weights, labels = moved(t)
        loss = partial(losses.focal_loss, soft=True, gamma=1 + t[4])
        if pairwise:
            loss, labels = partial(losses.auc_loss, margin=1 + t[2] + t[4]), LABELS
        fit = fit_linear(x, labels, loss=loss, l2=1 + t[3], weights=weights)
        return jnp.hstack([fit.model(X[:3]), fit.model.predict_proba(X[:3]), fit.objective])

    assert_derivatives(result, 5)


@pytest.mark.ci
def test_the_small_method_in_float32_and_a_row_without_weight():
    def result(weights):
        fit = fit_linear(X, LABELS, loss=losses.focal_loss, weights=weights)
        return fit.model.predict_proba(X[:3]).sum()

    with jax.enable_x64(True):
        slopes = [(result(WEIGHTS + 1e-4 * row) - result(WEIGHTS)) / 1e-4 for row in np.eye(80)[:3]]
        slopes = np.array(slopes)
    assert_close(jax.grad(result)(WEIGHTS)[:3], slopes, 1e-4)


@pytest.mark.ci
def test_platt_to_second_order():
    def result(t):
        x, weights, labels = moved(t)
        fit = fit_platt(x[:, 1], labels, soft=True, weights=weights)
        return jnp.array([*fit.model(X[:2, 1]), fit.objective])

    assert_derivatives(result, 3)
    assert_derivatives(lambda t: jax.jacfwd(result)(t).ravel(), 3)


@pytest.mark.ci
def test_a_path_with_its_held_out_loss():
    def result(t):
        x, weights, _ = moved(t)
        options = {"count": 3, "l1_ratio": 0.5 + t[2], "folds": (np.arange(80) < 20)[None]}
        path = logistic_path(x, LABELS, weights=weights, **options)
        return jnp.hstack([path.penalties, path.models.coef[1:].ravel(), path.log_loss[1:]])

    assert_derivatives(result, 3)


@pytest.mark.ci
def test_a_kink_is_refused():
    def first(loss):
        return jax.grad(lambda l2: fit_linear(X, LABELS, loss=loss, l2=l2).model.coef[0])

    with pytest.raises(ValueError, match=r"kink.*smoothing=0\.1"):
        jax.eval_shape(first(losses.hinge_loss), 2.0)
    assert np.isfinite(first(partial(losses.hinge_loss, smoothing=0.1))(2.0))
    with pytest.raises(ValueError, match="kink"):
        first(partial(losses.auc_loss, surrogate="hinge"))(2.0)
