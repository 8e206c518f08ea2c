"""Isotonic regression: the slopes of the convex hull under the running count of positives."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import (
    as_float,
    fetch,
    is_float,
    is_too_wide,
    is_traced,
    move,
    namespace,
    on_mesh,
    to_device,
)
from jaxclf._core.base import Array, ArrayLike, Fit, PerRow, Scalar
from jaxclf._core.faces import ShareModel
from jaxclf._core.inputs import (
    as_array,
    difference,
    nan_unless,
    paired,
    refuse_wide_integers,
    require,
    times_scale,
    weight_scale,
    without_underflow,
)
from jaxclf._core.order import (
    Ranking,
    changes,
    hull_slopes,
    running_total,
    score_keys,
    take,
)
from jaxclf._core.solver import first_reason, make_fit
from jaxclf.decisions._scores import check_one_scorer, read_scores

_MOST_ROUNDED_RISE = 0.02


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Isotonic(ShareModel):
    """A calibrator that maps scores to probabilities by a rising function, from `fit_isotonic`.

    It draws straight lines between its knots, and is level beyond the ends. Calling it gives
    log-odds, `predict_proba` probabilities, and `predict` decisions.

    Attributes:
        scores: `(n,)`, the knots, in rising order.
        probabilities: `(n,)`, the probability at each knot.

    >>> import numpy as np
    >>> from jaxclf.decisions import Isotonic
    >>> model = Isotonic(scores=np.array([0.0, 2.0]), probabilities=np.array([0.25, 0.75]))
    >>> print(model.predict_proba([-5.0, 1.0]), model.predict([-5.0, 2.0]))
    [0.25 0.5 ] [False  True]
    """

    scores: Float[Array, "*stack n"]
    probabilities: Float[Array, "*stack n"]

    @on_mesh
    def predict_proba(self, x: ArrayLike) -> Float[jax.Array, "..."]:
        """P(y = 1) for each score, by linear interpolation between the knots.

        Args:
            x: scores, in any shape.

        Returns:
            Probabilities in the shape of `x`, after the axes of a stack of models.

        Raises:
            ValueError: if a score is NaN, or falls on knots that float32 has merged, as
                `jax.device_put` can. Under `jit`, such scores give NaN instead.

        >>> from jaxclf.decisions import fit_isotonic
        >>> print(fit_isotonic([1, 2], [0, 1]).model.predict_proba([1.25, 9.0]))
        [0.25 1.  ]
        """
        scores = read_scores(x, "x")
        knots, heights = (as_array("model", part) for part in (self.scores, self.probabilities))
        if isinstance(scores, np.ndarray):
            knots, heights = fetch((knots, heights))
        xp = namespace(scores, knots, heights)
        narrowed = knots.dtype == np.float32 or (xp is jnp and is_too_wide(knots))
        if xp is np and not (is_float(scores) or is_float(knots)):
            limits = np.iinfo(knots.dtype)
            scores = (scores * 1).clip(limits.min, limits.max).astype(knots.dtype)
        else:
            scores, knots = xp.asarray(scores, float), xp.asarray(knots, float)

        def interpolate(knots: Array, heights: Array) -> Array:
            if xp is np:  # Most knots lie within level stretches, and only slow the search.
                steps = heights[1:] != heights[:-1]
                needed = np.append(True, steps) | np.append(steps, True)
                knots, heights = knots[needed], heights[needed]
            flat = scores.ravel().clip(knots[0], knots[-1])
            right = xp.searchsorted(knots, flat).clip(max=len(knots) - 1)
            left = xp.maximum(right - 1, 0)
            at, low, high = flat, knots[left], knots[right]
            if is_float(knots):  # Quarters, because the gap between two floats can overflow.
                at, low, high = (xp.nan_to_num(part) / 4 for part in (at, low, high))
            share = difference(high, at) / xp.where(high > low, difference(high, low), np.inf)
            value = heights[right] - share * (heights[right] - heights[left])
            known = flat == flat
            if narrowed:
                known &= _is_resolved(flat.astype(np.float32), knots.astype(np.float32), heights)
            return xp.where(known, value, np.nan)

        values = xp.vectorize(interpolate, signature="(k),(k)->(n)")(
            knots, xp.asarray(heights, float)
        )
        return to_device(values.reshape(knots.shape[:-1] + scores.shape))


def _is_resolved(scores: Array, knots: Array, heights: Array) -> Any:
    """Whether the knots that each score equals, if any, are at about one height."""
    xp = namespace(scores, knots)
    first, end = (xp.searchsorted(knots, scores, side=side) for side in ("left", "right"))
    rise = heights[xp.maximum(end - 1, 0)] - heights[first.clip(max=len(knots) - 1)]
    return require(
        ~(rise > _MOST_ROUNDED_RISE),
        "This model's knots were rounded to float32, which merged some that `x` falls on. Keep the "
        "model out of `jax.device_put`, switch x64 on, or calibrate log-odds or centred scores.",
    )


@paired
@on_mesh
def fit_isotonic(
    scores: PerRow,
    labels: PerRow,
    *,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Isotonic]:
    """Calibrate scores by the rising f that minimises `sum(weights * (f(score) - y) ** 2)`.

    Here y is 0 or 1. The fit is exact, and also has the least log loss of all rising functions. It
    needs more rows than `fit_platt`, and may give probabilities of exactly 0 and 1.

    Args:
        scores: `(n,)`, of rows that the scorer was not trained on.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of an `Isotonic`, whose `objective` is that summed squared error.

    Raises:
        ValueError: if a class is missing, the shapes do not match, a score is NaN, a label is not
            binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN and
            `Reason.INVALID_INPUT` instead.

    References:
        Zadrozny and Elkan (2002), "Transforming classifier scores into accurate multiclass
        probability estimates".

    >>> from jaxclf.decisions import fit_isotonic
    >>> print(fit_isotonic([1, 2, 3, 4], [0, 1, 0, 1]).model.predict_proba([0, 2.5, 3.5]))
    [0.   0.5  0.75]
    """
    examples = check_one_scorer(scores, labels, weights, where)
    xp, mass = namespace(examples), examples.mass()
    scale: Scalar = 1.0
    if isinstance(mass, np.ndarray) and is_float(mass):
        scale = weight_scale(mass)[0]
        mass = without_underflow(mass / scale)
    scores = examples.scores
    try:
        refuse_wide_integers("scores", scores)
        scores = as_float(scores)
    except ValueError:
        if xp is jnp:  # On the host, the knots can stay integers.
            raise
    if xp is jnp:
        examples = examples.narrowed()
    keys = own_keys = score_keys(examples)
    if mass is not None:
        # Rows without weight join the highest score's tie, where they change nothing.
        live = mass.astype(bool)
        top = xp.argmax(xp.where(live, keys, np.iinfo(keys.dtype).min))
        keys, scores = (xp.where(live, part, xp.asarray(part)[top]) for part in (keys, scores))
    rising = Ranking.of(~keys, examples.positive)
    points = rising.cuts, *rising.class_mass(mass)
    heights, steps, error = hull_slopes(*points, weighted=weights is not None)
    if is_traced(examples.weights):
        rows = own_keys, rising.keys, examples.positive
        heights, error = _with_weight_derivatives((heights, error), mass, *rows)
    knots, heights = take(scores, rising.order), nan_unless(heights, examples.valid)
    # Host knots stay float64, which JAX might merge.
    model = move(Isotonic(scores=knots, probabilities=heights), namespace(knots, examples))
    error = times_scale(nan_unless(error, examples.valid), scale)
    return make_fit(model, first_reason(examples.valid), steps, error)


@jax.custom_jvp
def _with_weight_derivatives(solution: tuple, mass: Array, *rows: Array) -> tuple:
    return solution


@_with_weight_derivatives.defjvp
def _weight_derivatives(primals: tuple, tangents: tuple) -> tuple:
    """A small change keeps the pooled blocks, and the height of each is its share of positives."""
    solution, mass, keys, sorted_keys, positive = primals
    blocks = running_total(changes(solution[0]))[1:] - 1
    # Between blocks, a weightless positive would join the next, and a negative the last.
    above, below = (jnp.searchsorted(sorted_keys, keys, side) for side in ("left", "right"))
    own = jnp.pad(blocks, 1, constant_values=len(keys))[jnp.where(positive, above + 1, below)]

    def pooled(mass: jax.Array) -> tuple:
        hits = jnp.where(positive, mass, 0)
        up, along = (jnp.zeros_like(mass).at[own].add(each, mode="drop") for each in (hits, mass))
        shares = up / jnp.where(along > 0, along, 1)
        return shares[blocks], jnp.sum(up * (1 - shares))

    return _with_weight_derivatives(*primals), jax.jvp(pooled, (mass,), (tangents[1],))[1]
