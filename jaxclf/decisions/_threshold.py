"""The threshold of least cost."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

from jaxclf._core.backend import (
    as_float,
    is_float,
    is_traced,
    namespace,
    narrow_upwards,
    on_mesh,
    to_device,
)
from jaxclf._core.base import Array, PerExample
from jaxclf._core.inputs import as_array, difference, paired, require
from jaxclf._core.order import order_keys, take
from jaxclf.decisions._cutting import costs_of, midway, rounded_up
from jaxclf.metrics import Confusion, confusion_curve


@paired
@on_mesh
def best_threshold(
    scores: PerExample,
    labels: PerExample,
    *,
    cost: Callable[[Confusion], Real[Array, "*batch n+1"]],
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[Array, "*batch"]:
    """The threshold `t` at which calling `scores > t` positive has the least cost.

    Every distinct decision is tried. Of equally good ones, that with the fewest positives wins,
    and `t` lies midway between the two scores that it parts. To call nothing positive it is the
    highest score, and to call everything positive, -inf.

    `t` is on the scale of the scores. If those are `model(x)`, which gives log-odds, decide with
    `model.predict(x, score_threshold=t)`. If they are `model.predict_proba(x)`, use
    `probability_threshold=t`.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        cost: elementwise arithmetic on a `Confusion` of float counts, called once for all
            thresholds. Negate what you want to maximise. A cost of +inf or NaN rules a threshold
            out, which is how to state a constraint. It then holds on these rows, and often fails on
            new ones: `guaranteed_threshold` makes that promise.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`; NaN if every threshold is ruled out. When traced without x64 it is the best
        float32, which may not be able to part float64 scores.

    Raises:
        ValueError: if `cost` does not give one value for each threshold, the shapes do not match, a
            score is NaN, a label is not binary, or a weight is negative or not finite. Under `jit`,
            invalid values give NaN instead.

    The best recall at a precision of 0.9 or more:

    >>> import jax.numpy as jnp
    >>> from jaxclf.decisions import best_threshold
    >>> cost = lambda c: jnp.where(c.ppv >= 0.9, -c.tpr, jnp.inf)
    >>> print(best_threshold([1.0, 2.0, 3.0, 4.0, 5.0], [0, 1, 0, 1, 1], cost=cost))
    3.5
    """
    wants_jax = isinstance(scores, jax.Array) and is_float(scores)
    if isinstance(scores, jax.Array):
        scores = as_array("scores", scores)  # On the host a float64 can part any two integers.
    curve = confusion_curve(scores, labels, weights=weights, where=where)
    thresholds, counts = curve.thresholds, curve.confusion
    costs = costs_of(cost, counts)
    if isinstance(thresholds, np.ndarray) and not is_traced(costs):
        best = _cheapest(thresholds, np.asarray(costs), counts.fn + counts.tn == 0)
        return to_device(best) if wants_jax else best
    if isinstance(thresholds, np.ndarray):
        thresholds = narrow_upwards(thresholds)
    return _cheapest_on_device(thresholds, costs, counts)


@jax.jit
def _cheapest_on_device(thresholds: Array, costs: Array, counts: Confusion) -> Array:
    calls_all = counts.fn + counts.tn == 0
    if not is_float(thresholds):
        # The result must be able to hold NaN.
        thresholds = jnp.where(calls_all, -np.inf, rounded_up(thresholds))
    return _cheapest(thresholds, jnp.where(counts.tp >= 0, costs, np.nan), calls_all)


def _cheapest(thresholds: Array, costs: Array, calls_all: Array) -> Array:
    xp = namespace(thresholds)
    previous = xp.concatenate([thresholds[..., :1], thresholds[..., :-1]], axis=-1)
    # A repeated threshold decides as its first point does, whatever counts stand beside it.
    repeated = order_keys(thresholds) == order_keys(previous)
    repeated &= xp.broadcast_to(xp.arange(costs.shape[-1]) > 0, costs.shape)
    if not is_float(thresholds):
        repeated &= ~calls_all  # No integer lies below the lowest, but -inf does.
    costs = xp.where(repeated | xp.isnan(costs), np.inf, costs)
    best = xp.argmin(costs, axis=-1, keepdims=True)
    low, high, cost = (take(values, best)[..., 0] for values in (thresholds, previous, costs))
    if not is_float(thresholds):
        return _whole_threshold(low, high, cost < np.inf, take(calls_all, best)[..., 0])
    return xp.where(cost < np.inf, midway(low, high), np.nan)[()]


def _whole_threshold(low: Array, high: Array, found: Array, calls_all: Array) -> Array:
    """`low`, which is an integer past 2^53, unless some result has to be NaN or -inf."""
    if (whole := found & ~calls_all).all():
        return low[()]
    floats = as_float(low)
    floats = np.where(difference(floats, low) < 0, np.nextafter(floats, np.inf), floats)
    require(
        ~whole | (low == high) | (difference(floats, high) < 0),
        "Some thresholds are -inf or NaN, and others integers that no float can stand for. Call "
        "`best_threshold` for one row of `scores` at a time, or subtract an offset.",
    )
    return np.where(found, np.where(calls_all, -np.inf, floats), np.nan)[()]
