"""What boosting asks of a loss, whoever wrote it: its mean, its derivatives, and where to start."""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxclf._core.backend import is_traced, is_transformed, map_in_turn, move, namespace
from jaxclf._core.base import Array, Loss
from jaxclf._core.inputs import StaticLoss, require
from jaxclf._core.solver import LossTraits, probe_loss
from jaxclf.scorers._trees._ensembles._leaves import on_grid
from jaxclf.scorers._trees._histograms import first_least


def read_loss(function: Loss, rows: int) -> tuple[Partial, Any]:
    """A pytree to call as `loss(scores, labels, weights)`, in float64, and whether it is valid."""
    static, valid = StaticLoss("loss", function), True
    if static.takes_probabilities:
        raise ValueError(
            "`loss` must take scores, as `losses.logistic_loss` does, not probabilities."
        )
    loss = Partial(static if static.takes_weights else _RowByRow(static))
    if not static.takes_weights:
        scores, labels = jnp.array([-0.7, 0.2, 1.3, 0.4]), jnp.array([0.0, 1.0, 1.0, 0.0])
        same = jnp.isclose(static(scores, labels, None), loss(scores, labels, jnp.ones(4)), 1e-4)
        valid = require(
            same,
            "`loss` must take `weights=`, as in `f(scores, labels, weights=None)`, "
            "since it is no mean over single rows.",
        )
    if not is_transformed():
        return loss, valid
    # What it closes over may be traced, and must then be an argument of the fit's program.
    with jax.enable_x64(True):
        traced = jax.make_jaxpr(loss)(*[jax.ShapeDtypeStruct((rows,), np.float64)] * 3)
    return Partial(functools.partial(_evaluate, traced.jaxpr), traced.consts), valid


def _evaluate(program: Any, held: list, *arrays: Array) -> Array:
    held = [jnp.asarray(a, v.aval.dtype) for a, v in zip(held, program.constvars, strict=True)]
    return jax.core.eval_jaxpr(program, held, *arrays)[0]


class _RowByRow(StaticLoss):
    """A mean over single rows that takes no weights, with them. Held-out rows have weight 0."""

    def __init__(self, loss: StaticLoss) -> None:
        super().__init__("loss", loss.function)

    def __call__(self, scores: Array, labels: Array, weights: Any, **_: Any) -> jax.Array:
        each = jax.vmap(lambda s, y: StaticLoss.__call__(self, s[None], y[None], None))(
            scores, labels
        )
        return jnp.average(each, weights=weights)


def mean_loss(loss: Partial, scores: Array, positive: Array, weights: Array) -> Array:
    with jax.enable_x64(True):
        return move(_mean(loss, scores, positive, weights), namespace(scores)).astype(np.float32)


def derivatives(
    loss: Partial, scores: Array, positive: Array, weights: Array
) -> tuple[Array, Array]:
    """The curvature and the slope of the summed loss in each row's score."""
    with jax.enable_x64(True):
        return move(_derivatives(loss, scores, positive, weights), namespace(scores))


@jax.jit
def _mean(loss: Partial, *rows: Array) -> Array:
    return loss(*(array.astype(float) for array in rows)).astype(float)


@jax.jit
def _derivatives(
    loss: Partial, scores: Array, positive: Array, weights: Array
) -> tuple[Array, Array]:
    def slope(scores: Array) -> Array:
        return jax.grad(_mean, 1)(loss, scores, positive, weights) * weights.astype(float).sum()

    # Moving the classes apart finds the Hessian's diagonal for a pointwise loss, and twice that
    # for a pairwise one, which moving them together would not change.
    apart = jnp.where(positive, 1.0, -1.0)
    return jax.jvp(slope, (scores.astype(float),), (apart,))[::-1]


def traits_of(loss: Partial, rows: int) -> LossTraits:
    """They are known while tracing, unless the loss closes over a traced value."""
    positive, weights = np.arange(rows) % 2 == 0, np.ones(rows, np.float32)

    def value(scores: Array) -> Array:
        return mean_loss(loss, scores, positive, weights)

    at_once = jax.ensure_compile_time_eval if is_transformed() else contextlib.nullcontext
    with at_once(), np.errstate(all="ignore"):
        sign = move(np.where(positive, 1, -1).astype(np.float32), jnp if is_traced(loss) else np)
        return probe_loss(value, sign, np.asarray(positive.mean(), np.float32))


def best_constant(loss: Partial, share: Array, positive: Array, weights: Array) -> Array:
    """The score to start from: the best of those that are best under the usual losses."""
    xp = namespace(share, positive, weights)
    log_odds = xp.log(share) - xp.log1p(-share)
    trials = xp.stack([log_odds, log_odds / 2, 0 * share, share, 2 * share - 1])
    trials = on_grid(trials)
    means = map_in_turn(
        lambda s: mean_loss(loss, xp.full(len(weights), s), positive, weights), trials
    )
    return trials[first_least(xp.where(xp.isfinite(means), means, np.inf), 1e-6)[1]]
