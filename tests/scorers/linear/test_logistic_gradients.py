import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclf.scorers import fit_logistic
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
def test_invalid_input_gives_a_nan_gradient():
    assert np.isnan(
        jax.jit(jax.grad(lambda l2: fit_logistic(X, LABELS, l2=l2).model.coef[0]))(-1.0)
    )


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
