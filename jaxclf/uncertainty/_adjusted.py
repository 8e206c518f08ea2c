"""The bootstrap's default interval: percentiles, adjusted for what a small sample cannot show.

Each adjustment fades as the sample grows. `experiments/coverage.py` checks the constants.
"""

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import namespace, ratio, special_functions
from jaxclf._core.base import Array
from jaxclf.uncertainty._quantiles import quantiles
from jaxclf.uncertainty._units import normal_quantile, root, to_student
from jaxclf.uncertainty._unseen import BEYOND, ROWS

_MOST_SHIFT = 0.4
"""In standard errors."""
_LEANS = -0.25, 0.25
"""The powers by which a mean of moves leans to the mild ones, and to the grave ones."""


def adjusted_ends(
    values: Array, probes: Array, estimate: Array, level: Array, counts: Array, stratified: bool
) -> Array:
    """`(results, 2)`. `counts` are the independent units: all, the positives, and the negatives."""
    xp, z = namespace(values), normal_quantile(level).astype(values.dtype)
    margin = z * _spread(values)[:, None]
    moves = _moves(probes, estimate, stratified)
    moves = xp.where(moves < np.inf, xp.where(moves < np.inf, moves, 0) * (z * z / ROWS), np.inf)
    reach = _unseen_reach(moves, margin)

    # The truth lies more often on the side to which unseen rows would move the estimate.
    pull = xp.where(reach > margin, 1, _share(xp.minimum(reach, margin), margin))
    tails = special_functions(values).ndtr(-z - _MOST_SHIFT * (pull - pull[:, ::-1]))
    # A new value falls below the k-th of B with chance k / (B + 1), however few they are.
    resamples = values.shape[-1]
    tails = ((tails * (resamples + 1) - 1) / (resamples - 1)).clip(0, 0.5)
    low, high = quantiles(values, xp.stack([tails[:, 0], 1 - tails[:, 1]], axis=-1)).T

    # The spread is itself an estimate, as in Student's interval, and resamples divide it by n
    # where n - 1 is right.
    freedom, centre = xp.maximum(_freedom(moves, counts), 1), estimate.clip(low, high)
    stretch = to_student(z, freedom) / z * xp.sqrt(1 + 1 / freedom)
    lower = xp.fmin(centre - stretch * (centre - low), estimate - reach[:, 0])
    higher = xp.fmax(centre + stretch * (high - centre), estimate + reach[:, 1])

    # A result that stays between two whole numbers, as a rate does, keeps its interval there.
    seen = xp.concatenate([probes.reshape(-1, len(values)), xp.stack([estimate, low, high])])
    least = xp.floor(xp.where(seen == seen, seen, np.inf).min(axis=0))
    most = xp.ceil(xp.where(seen == seen, seen, -np.inf).max(axis=0))
    ends = xp.minimum(low, xp.fmax(lower, least)), xp.maximum(high, xp.fmin(higher, most))
    return xp.stack(ends, axis=-1)


def _share(part: Array, whole: Array) -> Array:
    """0 if there is no whole, and with no NaN in its gradient."""
    xp = namespace(part, whole)
    return xp.nan_to_num(ratio(part, xp.where(whole > 0, whole, np.inf)))


def _spread(values: Array) -> Array:
    """The standard deviation of those that are finite: exactly 0 if they are equal."""
    xp = namespace(values)
    finite = xp.isfinite(values)
    gaps = xp.where(finite, values - xp.where(finite, values, np.inf).min(axis=-1)[:, None], 0)
    unit, count = gaps.max(axis=-1, keepdims=True), finite.sum(axis=-1)
    gaps = gaps / xp.where(unit > 0, unit, 1)
    variance = ratio((gaps**2).sum(axis=-1), count) - ratio(gaps.sum(axis=-1), count) ** 2
    return unit[:, 0] * root(variance)


def _moves(probes: Array, estimate: Array, stratified: bool) -> Array:
    """`(classes, probes, results, 2)`: how far each probe lowers a result, and raises it."""
    xp, moves = namespace(probes), probes - estimate[None, None]
    rounding = 4 * float(jnp.finfo(moves.dtype).eps) * xp.abs(estimate)[None, None]
    moves = xp.where(xp.abs(moves) > rounding, moves, 0)
    if stratified:  # If the score makes no difference, only the fixed size of the class did.
        moves = xp.where((moves == moves[:, :1]).all(axis=1, keepdims=True), 0, moves)
    return xp.maximum(xp.stack([-moves, moves], axis=-1), 0)


def _typical(moves: Array, lean: float) -> Array:
    """For each class, a mean over the borrowed scores that move a result, weighted by a power."""
    xp, near = namespace(moves), moves[:, :-BEYOND]
    counted = (near > 0) & (near < np.inf)
    near = xp.where(counted, near, 1)
    say = xp.where(counted, near**lean, 0)
    return _share((say * near).sum(axis=1), say.sum(axis=1))


def _unseen_reach(moves: Array, margin: Array) -> Array:
    """`(results, 2)`: how far down and up an interval must reach, to allow for unseen rows.

    For a rate every mistake counts the same, and this is Wilson's bound for a perfect sample. Where
    mistakes come in all sizes, the graver ones count only beyond the sample's own `margin`.
    """
    xp = namespace(moves)
    mild, grave = (xp.hypot(*_typical(moves, lean)) for lean in _LEANS)
    reach = xp.fmax(mild, grave - margin)
    # Such as a recall, if no score in the sample lies on the other side of the threshold.
    stuck = (margin == 0) & (reach == 0).all(axis=-1, keepdims=True)
    return xp.where(stuck, moves.max(axis=(0, 1)), reach)


def _freedom(moves: Array, counts: Array) -> Array:
    """Satterthwaite's degrees of freedom. A class's steps tell its part in a result's variance."""
    xp, sizes = namespace(moves), namespace(counts).nan_to_num(counts[1:, None])
    mild, grave = (_typical(moves, lean).sum(axis=-1) for lean in _LEANS)
    parts = (grave * sizes) ** 2 / xp.maximum(sizes, 1)
    shares = _share(parts, parts.sum(axis=0, keepdims=True))
    # Where all mistakes count the same, as in a rate, the estimate says much about its variance.
    freedom = xp.maximum(sizes - 1, 1) * xp.where(mild > 0.99 * grave, 4, 1).astype(sizes.dtype)
    return 1 / xp.fmax((shares**2 / freedom).sum(axis=0), 1 / (counts[0] - 1))
