from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclf import scorers
from jaxclf.losses import _pair_tiles, auc_loss, partial_auc_loss
from tests.support import assert_close, ci, scored


def softplus(d):
    return jax.nn.softplus(-d)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(_pair_tiles, "_SIDES", (8, 16))


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("groups", [None, ci(np.arange(60) % 7 - 3)])
def test_the_value_and_every_gradient_are_the_pair_matrixs(groups):
    scores, labels, weights, _ = scored(ties=False)

    def ours(scores, weights, width, power):
        def surrogate(d):
            return softplus(d / width) ** power

        return auc_loss(scores, labels, surrogate=surrogate, groups=groups, weights=weights)

    def matrix(scores, weights, width):
        pairs = np.outer(labels, 1 - labels) * (groups is None or groups[:, None] == groups)
        mass = np.float32(pairs) * jnp.outer(weights, weights)
        return (mass * softplus((scores[:, None] - scores[None]) / width) ** 2).sum() / mass.sum()

    assert (weights == 0).any()
    with jax.numpy_dtype_promotion("standard"):
        found = jax.value_and_grad(jax.jit(ours), (0, 1, 2))(scores, weights, 0.3, 2)
    assert_close(found, jax.jit(jax.value_and_grad(matrix, (0, 1, 2)))(scores, weights, 0.3), 1e-5)


@pytest.mark.ci
@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("loss", [auc_loss, partial(partial_auc_loss, max_fpr=0.3, margin=0.5)])
def test_second_derivatives_are_those_of_the_named_surrogate(loss):
    scores, labels, weights, _ = scored()

    def curvature(surrogate):
        slope = jax.grad(partial(loss, labels=labels, surrogate=surrogate, weights=weights))
        return jax.jit(lambda s: jax.jvp(slope, (s,), (jnp.cos(np.arange(60.0)),)))(scores)

    assert_close(curvature(lambda d: softplus(d)), curvature("logistic"), 1e-5)


@pytest.mark.ci
def test_rows_without_weight_and_absent_pairs_do_not_overflow():
    loss = jax.jit(jax.value_and_grad(partial(auc_loss, surrogate=lambda d: jnp.exp(-d))))
    scores, labels = np.float32([1, 0, -500, 500]), np.array([1, 0, 1, 0])
    slope = np.exp(-1) * np.array([-1, 1, 0, 0])
    assert_close(loss(scores, labels, weights=np.float32([1, 1, 0, 0])), (np.exp(-1), slope))
    assert_close(loss(scores, labels, weights=np.float32([0, 1, 0, 1])), (0, np.zeros(4)))


@pytest.mark.ci
def test_the_gradients_memory_is_linear_in_the_rows():
    def loss(scores, width, labels):
        return auc_loss(scores, labels, surrogate=lambda d: softplus(d / width))

    rows = np.zeros(2**17, np.float32)
    compiled = jax.jit(jax.grad(loss, (0, 1))).lower(rows, 1.0, rows).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 150 * len(rows)


@pytest.mark.ci
def test_a_line_is_fitted_as_under_the_named_surrogate():
    scores, labels, weights, _ = scored(ties=False)
    fits = [
        scorers.fit_linear(np.c_[scores, weights], labels, loss=partial(auc_loss, surrogate=each))
        for each in (softplus, "logistic")
    ]
    assert_close(fits[0].model.coef, fits[1].model.coef, 1e-3)


@pytest.mark.parametrize(
    ("surrogate", "message"),
    [
        (lambda high, low: high - low, r"form `surrogate\(differences\)`"),
        (lambda d: d.mean(), "a loss for each difference"),
        ("cubic", "must be one of"),
    ],
)
def test_a_wrong_surrogate_is_shown_the_right_one(surrogate, message):
    with pytest.raises(ValueError, match=message):
        auc_loss([0.0, 1.0], [0, 1], surrogate=surrogate)
