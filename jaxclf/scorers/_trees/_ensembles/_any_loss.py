"""What boosting asks of a loss, whoever wrote it: its mean, its derivatives, and where to start."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxclf._core.backend import is_traced, is_transformed, map_in_turn, move, namespace
from jaxclf._core.base import Array, Loss
from jaxclf._core.inputs import StaticFunction, StaticLoss, require
from jaxclf._core.solver import LossTraits, probe_loss
from jaxclf.scorers._trees._ensembles._leaves import on_grid
from jaxclf.scorers._trees._histograms import first_least

_TAKE_WEIGHTS = "`loss` must take `weights=`, as in `f(scores, labels, weights=None)`, since"


def read_loss(function: Loss, rows: int, fitted: int) -> tuple[Partial, Any]:
    """A pytree to call as `loss(scores, labels, weights)`, in float64, and whether it is valid.

    The `rows` after those `fitted` are of `validation`.
    """
    static = StaticLoss("loss", function)
    static.require_scores()
    if not static.takes_weights:
        valid = _check_row_by_row(static, fitted)
        return _closed(Partial(_RowByRow(static)), rows), valid
    if static.ignores_padding:
        return _closed(Partial(static), rows), True
    if rows > fitted and not static.accepts(rows) and static.accepts(fitted):
        raise ValueError(
            f"`loss` holds an array for the {fitted:,} training rows, but it gets those and then "
            f"the {rows - fitted:,} of `validation`. Join their arrays in that order."
        )
    loss = _closed(Partial(static), rows)
    return loss, _check_weights_count(loss, rows)


def _check_row_by_row(loss: StaticLoss, rows: int) -> Any:
    if not loss.accepts(1) and loss.accepts(rows):
        raise ValueError(f"{_TAKE_WEIGHTS} it cannot be called on a single row.")
    scores, labels = jnp.array([-0.7, 0.2, 1.3, 0.4]), jnp.array([0.0, 1.0, 1.0, 0.0])
    whole, by_row = loss(scores, labels, None), _RowByRow(loss)(scores, labels, jnp.ones(4))
    return require(
        jnp.isclose(whole, by_row, 1e-4), f"{_TAKE_WEIGHTS} it is no mean over single rows."
    )


def _check_weights_count(loss: Partial, rows: int) -> Any:
    """Else masked and held-out rows would be fitted."""
    positive, kept = np.arange(rows) % 2 == 0, np.arange(rows) % 3 < 2
    weights = kept.astype(np.float32)
    with _at_once():
        one, other = (
            mean_loss(loss, _probe(loss, np.where(kept, 0.25, s)), positive, weights)
            for s in (0.25, np.where(positive, -0.5, 0.9))
        )
        same = namespace(one).isclose(one, other, 1e-4, equal_nan=True)
    return require(
        same,
        "`loss` takes `weights` but lets rows of weight 0 count, and that is how rows are held "
        "out. Weigh each row's loss, or take no `weights`.",
    )


@contextlib.contextmanager
def _at_once() -> Iterator[None]:
    """A probe's result is known while tracing, unless the loss closes over a traced value."""
    now = jax.ensure_compile_time_eval if is_transformed() else contextlib.nullcontext
    with now(), np.errstate(all="ignore"):
        yield


def _probe(loss: Partial, scores: np.ndarray) -> Array:
    return move(scores.astype(np.float32), jnp if is_traced(loss) else np)


def _closed(loss: Partial, rows: int) -> Partial:
    """What it closes over may be traced, and must then be an argument of the fit's program."""
    if not is_transformed():
        return loss
    with jax.enable_x64(True):
        return StaticFunction(loss).opened(*[jax.ShapeDtypeStruct((rows,), np.float64)] * 3)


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
    positive, weights = np.arange(rows) % 2 == 0, np.ones(rows, np.float32)

    def value(scores: Array) -> Array:
        return mean_loss(loss, scores, positive, weights)

    with _at_once():
        sign = _probe(loss, np.where(positive, 1, -1))
        return probe_loss(value, sign, np.asarray(positive.mean(), np.float32))


def best_constant(loss: Partial, share: Array, positive: Array, weights: Array) -> Array:
    """The score to start from: the best of those that are best under the usual losses."""
    xp = namespace(share, positive, weights)
    log_odds = xp.log(share) - xp.log1p(-share)
    trials = xp.stack([log_odds, log_odds / 2, 0 * share, share, 2 * share - 1])
    trials = on_grid(trials)
    with jax.enable_x64(True):  # The loop is lowered here, and the loss in it.
        means = map_in_turn(
            lambda s: mean_loss(loss, xp.full(len(weights), s), positive, weights), trials
        )
    return trials[first_least(xp.where(xp.isfinite(means), means, np.inf), 1e-6)[1]]
