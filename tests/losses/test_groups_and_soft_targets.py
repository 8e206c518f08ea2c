from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxclf import losses
from tests.support import assert_close, quick, scored

OF_GAP = {
    "hinge": lambda d: jax.nn.relu(1 - d),
    "squared_hinge": lambda d: jax.nn.relu(1 - d) ** 2,
    "square": lambda d: (1 - d) ** 2,
    "exponential": lambda d: jnp.exp(-d),
    "logistic": lambda d: jax.nn.softplus(-d),
    "sigmoid": lambda d: jax.nn.sigmoid(-d),
}


@pytest.mark.parametrize("surrogate", quick(OF_GAP, "hinge", "logistic"))
def test_only_pairs_that_share_a_group_count(surrogate):
    scores, labels, weights, _ = scored(rows=200)
    groups = np.int32(np.random.default_rng(0).integers(-15, 15, 200))
    scores = np.float32((scores * 32).round() * 3 / 16 + 64 * groups)

    def by_matrix(scores, weights):
        pairs = (groups[:, None] == groups[None]) & (labels[:, None] > labels[None])
        mass = jnp.where(pairs, weights[:, None] * weights[None], 0)
        gaps = jnp.where(pairs, scores[:, None] - scores[None], 0)
        return (mass * OF_GAP[surrogate](gaps)).sum() / mass.sum()

    def ours(scores, weights, groups):
        return losses.auc_loss(scores, labels, surrogate=surrogate, groups=groups, weights=weights)

    with jax.enable_x64(True):
        expected = jax.jit(jax.value_and_grad(by_matrix))(np.float64(scores), np.float64(weights))
    function = jax.jit(jax.value_and_grad(ours))
    assert_close(function(scores, weights, groups), expected, 1e-5)
    assert_close(function(scores, weights, np.int32(labels)), (0, np.zeros(200)))


@pytest.mark.ci
def test_a_grouped_loss_takes_memory_linear_in_the_rows():
    def gradient(scores, groups):
        return jax.grad(losses.auc_loss)(scores, groups % 3 == 0, groups=groups // 7)

    shapes = (jax.ShapeDtypeStruct((10**6,), dtype) for dtype in (np.float32, np.int32))
    assert jax.jit(gradient).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 2e8


def test_soft_targets_count_as_part_positive_and_part_negative():
    scores, targets = np.float32([-np.inf, -2, 0.5, 3, np.inf]), np.float32([0, 0.1, 0.5, 0.9, 1])
    expected = np.pad(optax.sigmoid_binary_cross_entropy(scores[1:-1], targets[1:-1]), 1)
    assert_close(losses.logistic_loss(scores, targets, soft=True, reduce=False), expected)
    split = partial(losses.focal_loss, weights=np.append(targets, 1 - targets))
    assert_close(
        losses.focal_loss(scores, targets, soft=True), split(np.tile(scores, 2), np.arange(10) < 5)
    )
    with pytest.raises(ValueError, match="`soft=True`"):
        losses.logistic_loss(scores, targets)
    with pytest.raises(ValueError, match=r"must lie in \[0, 1\]"):
        losses.logistic_loss(scores, 2 * targets, soft=True)


@pytest.mark.parametrize("loss", [losses.logistic_loss, losses.hinge_loss, losses.focal_loss])
@pytest.mark.parametrize("axis", [0, None])
def test_unreduced_losses_keep_their_shape_and_add_up_to_the_mean(loss, axis):
    scores, labels, weights, where = (each.reshape(20, 3) for each in scored())
    options = {"axis": axis, "weights": weights, "where": where}
    each = np.asarray(loss(np.where(where, scores, np.nan), labels, reduce=False, **options))
    assert each.shape == (20, 3)
    assert_close(each.sum(axis) / (weights * where).sum(axis), loss(scores, labels, **options))


@pytest.mark.parametrize("step", [1e12, 10**17])
def test_each_group_of_host_scores_may_have_its_own_offset(step):
    rng = np.random.default_rng(0)
    scores, labels = rng.integers(5, size=(2, 40)), rng.random((2, 40)) < 0.5
    groups = np.arange(40) % 4
    loss = partial(losses.auc_loss, labels=labels, groups=groups, where=np.arange(40) > 2)
    assert_close(loss(scores + step * groups), loss(scores), 1e-5)
