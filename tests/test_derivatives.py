"""Derivatives through calibrators, thresholds and intervals, beside differences in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclf import decisions, metrics, uncertainty
from tests.support import assert_close, quick

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
LABELS = RNG.random(40) < 0.45
SCORES, WEIGHTS, GRID = RNG.normal(LABELS), RNG.uniform(0.5, 2, 40), np.linspace(-1, 2, 40)


def isotonic(scores, weights, share):
    fit = decisions.fit_isotonic(scores, LABELS, weights=weights)
    return fit.model.predict_proba(share * GRID), fit.objective


def resampled(scores, level, **options):
    chances = jax.nn.sigmoid(scores)
    options |= {"level": level, "resamples": 40}
    found = uncertainty.bootstrap(KEY, metrics.log_loss, chances, LABELS, **options)
    return found.estimate, found.low, found.high


FUNCTIONS = {
    "isotonic": isotonic,
    "threshold": lambda s, w, p: decisions.best_threshold(
        s, LABELS, weights=w, cost=lambda c: c.fp + p * c.fn
    ),
    "prior": lambda s, w, p: decisions.shift_prior(s, source=p, target=w[0] / 3),
    "estimate_prior": lambda s, w, p: decisions.estimate_prior(s + 1.5, source=p, weights=w),
    "delong": lambda s, w, p: uncertainty.delong(s, LABELS, weights=w, level=p),
    "delong_test": lambda s, w, p: uncertainty.delong_test(s, GRID, LABELS, weights=w, level=p),
    "line": lambda s, w, p: uncertainty.calibration_line(
        jax.nn.sigmoid(s), LABELS, weights=w, level=p, where=GRID < 1.8
    ),
    "percentile": lambda s, w, p: resampled(s, p, weights=w, method="percentile"),
    "adjusted": lambda s, w, p: resampled(s, p),
}
RARELY = {
    "decompose": lambda s, w, p: metrics.decompose(jax.nn.sigmoid(p * s), LABELS, weights=WEIGHTS),
    "guaranteed": lambda s, w, p: decisions.guaranteed_threshold(s, LABELS, tpr=0.6, level=p),
    "compare": lambda s, w, p: uncertainty.compare(s, w, test_share=p / 4, level=p),
    "groups": lambda s, w, p: (
        decisions.group_thresholds(
            s,
            LABELS,
            groups=GRID > 0.5,
            cost=lambda c: c.fp + p * c.fn,
            equal="tpr",
            tolerance=p / 4,
            weights=w,
        ).thresholds
    ),
}


@pytest.mark.parametrize(
    "name",
    [*quick(FUNCTIONS, "prior"), *(pytest.param(n, marks=pytest.mark.release) for n in RARELY)],
)
def test_the_gradient_matches_differences(name):
    def total(*point):
        leaves = jax.tree.leaves((FUNCTIONS | RARELY)[name](*point))
        return sum((1 + at) * jnp.sum(leaf) for at, leaf in enumerate(leaves))

    point, step = (SCORES, WEIGHTS, np.array(0.9)), 1e-6
    with jax.enable_x64(True):
        gradients = jax.jit(jax.grad(total, (0, 1, 2)))(*point)
        for at, gradient in enumerate(gradients):
            way = np.random.default_rng(at).normal(size=gradient.shape)
            up, down = (
                total(*point[:at], point[at] + h * way, *point[at + 1 :]) for h in (step, -step)
            )
            assert_close(np.vdot(gradient, way), (up - down) / (2 * step), 1e-5)


@pytest.mark.ci
def test_a_weightless_row_pulls_the_block_that_it_would_join():
    def heights(weights):
        fit = decisions.fit_isotonic(np.arange(8.0), [1, 0, 1, 0, 0, 1, 0, 1], weights=weights)
        return fit.model.predict_proba(np.array([2.5, 5.5]))

    weights = np.array([0, 0, 1, 3, 0, 3, 1, 0.0])
    with jax.enable_x64(True):
        steps = [np.asarray(heights(weights + 1e-7 * way) - heights(weights)) for way in np.eye(8)]
        assert_close(jax.jit(jax.jacrev(heights))(weights), np.transpose(steps) / 1e-7, 1e-5)


def test_decompose_refuses_a_derivative_in_its_weights():
    with pytest.raises(ValueError, match="no derivative in `weights`"):
        jax.grad(lambda w: metrics.decompose(WEIGHTS / 2, LABELS, weights=w).discrimination)(
            WEIGHTS
        )


def test_the_adjusted_bootstrap_refuses_a_derivative_in_its_weights():
    with pytest.raises(ValueError, match="no derivative in `weights`"):
        jax.grad(lambda weights: resampled(SCORES, 0.9, weights=weights)[1])(WEIGHTS)
