"""A proper score, split into its parts by isotonic recalibration."""

import dataclasses
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from jaxclf._core.backend import (
    cond,
    indexed,
    is_float,
    known_or,
    namespace,
    on_mesh,
    ratio,
    with_x64,
    without_derivative,
)
from jaxclf._core.base import Array, Metric, PerExample, keeps_conventions
from jaxclf._core.inputs import (
    LAST,
    Examples,
    StaticLoss,
    check_examples,
    nan_unless,
    paired,
    require,
)
from jaxclf._core.order import by_class, hull_slopes, running_total, score_keys, sort_by_key, take
from jaxclf.metrics._probability import brier_score

_FLOAT32 = np.finfo(np.float32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Decomposition:
    """The parts of a score, which is `miscalibration - discrimination + uncertainty`.

    Attributes:
        miscalibration: `(...)`, what the best rising recalibration would take off the score.
        discrimination: `(...)`, by how much the recalibrated probabilities beat a constant.
        uncertainty: `(...)`, the score of that constant, which is the share of positives.

    >>> from jaxclf.metrics import decompose
    >>> print(decompose([0.5, 0.5], [0, 1]).uncertainty)
    0.25
    """

    miscalibration: Float[Array, "*batch"]
    discrimination: Float[Array, "*batch"]
    uncertainty: Float[Array, "*batch"]


@keeps_conventions
@paired
@on_mesh
def decompose(
    probabilities: PerExample,
    labels: PerExample,
    *,
    score: Metric = brier_score,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Decomposition:
    """Split a score into `miscalibration - discrimination + uncertainty`, with no bins.

    The probabilities are recalibrated by isotonic regression on these rows. No part is negative.
    Chance alone keeps the first two above 0, and by less with more rows. There is a derivative in
    the probabilities, and one in `weights` is refused.

    Args:
        probabilities: `(..., n)`, P(y = 1), in [0, 1].
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        score: `brier_score`, `log_loss`, or the mean of another proper score, which is one that is
            least for the true probabilities. It may be given probabilities of exactly 0 and 1.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        A `Decomposition`, with parts of shape `(...)`; NaN if no row is left. An infinite log loss
        is all miscalibration.

    Raises:
        ValueError: if `score` is not proper or does not give one number, the shapes do not match, a
            probability is outside [0, 1], a label is not binary, or a weight is negative or not
            finite. Under `jit`, invalid values give NaN instead.

    References:
        Dimitriadis, Gneiting and Jordan (2021), "Stable reliability diagrams for probabilistic
        classifiers".

    >>> from jaxclf.metrics import decompose
    >>> parts = decompose([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1])
    >>> print(f"{parts.miscalibration:.3f} {parts.discrimination:.3f} {parts.uncertainty:.3f}")
    0.150 0.125 0.250
    """
    static = StaticLoss("score", score)
    examples = check_examples(probabilities, labels, weights, where, axis=axis, probabilities=True)
    return examples.also_valid(_require_proper(static)).evaluate_mean(_decompose, Partial(static))


def _require_proper(score: StaticLoss) -> Any:
    """Tried on constant probabilities, where one row in four is positive."""
    labels = np.arange(4) == 0
    true, *others = (
        score.of_each_label(np.full(4, constant), labels, None)
        for constant in (1 / 4, 1 / 8, 3 / 8, 1023 / 1024)
    )
    others = namespace(others).stack(others)
    return require(
        (true <= others.min()) & (true < others.max()),
        "`score` must be least for the true probabilities, as `metrics.brier_score` and "
        "`metrics.log_loss` are. A loss of log-odds is not, nor is a measure of ranking.",
    )


def _decompose(examples: Examples, static: Any) -> Decomposition:
    rows = examples.fill_masked(examples.scores, 0.5), score_keys(examples), examples.positive
    given = rows if (mass := examples.mass()) is None else (*rows, mass)
    signature = ",".join(["(n)"] * len(given)) + "->(),(),()"
    parts = namespace(examples).vectorize(partial(_parts, static.func), signature=signature)(*given)
    first, second, third = (nan_unless(part, examples.valid)[()] for part in parts)
    return Decomposition(miscalibration=first, discrimination=second, uncertainty=third)


def _parts(
    score: StaticLoss, probabilities: Array, keys: Array, positive: Array, mass: Array | None = None
) -> tuple[Array, Array, Array]:
    xp, dtype = namespace(probabilities, positive, mass), probabilities.dtype
    if not len(keys):
        return (xp.asarray(np.nan, dtype),) * 3
    own = score.of_each_label(probabilities, positive, None if mass is None else mass.astype(dtype))

    # A probability's key has a bit to spare. It puts a tie's positives first, which pools the tie.
    keys = 2 * keys + (~positive).astype(keys.dtype)
    keys, order = sort_by_key(keys if mass is None else xp.where(mass.astype(bool), keys, 0))
    positive, mass = keys & 1 == 0, None if mass is None else take(mass, order)
    refusal = "`decompose` has no derivative in `weights`."
    run, hits, misses = _runs(positive, without_derivative(mass, refusal))

    def score_of(shares: Array, hits: Array, misses: Array) -> Array:
        """With a probability for each run, or one for all."""
        shares = xp.nan_to_num(shares).astype(dtype)
        # A share that float32 has rounded to 0 or 1 would have an infinite log loss.
        shares = xp.where((shares == 0) & (hits > 0), float(_FLOAT32.tiny), shares)
        shares = xp.where((shares == 1) & (misses > 0), 1 - float(_FLOAT32.epsneg), shares)
        if mass is None and not score.invites_weights:
            return score.of_each_label(indexed(shares)[run].get(mode="clip"), positive, None)
        labels, weights = xp.arange(2 * len(hits)) < len(hits), xp.concatenate([hits, misses])
        return score.of_each_label(xp.tile(shares, 2), labels, weights.astype(dtype))

    best = score_of(_isotonic_shares(hits, misses, run[-1] + 1), hits, misses)
    hits, misses = hits.sum(keepdims=True), misses.sum(keepdims=True)
    constant = score_of(ratio(hits, hits + misses), hits, misses)
    best = xp.minimum(best, xp.minimum(own, constant))  # Only rounding could have it above.
    return own - best, constant - best, constant


def _isotonic_shares(hits: Array, misses: Array, used: Array) -> Array:
    xp, count = namespace(hits), len(hits)

    def of_first(runs: int) -> Array:
        places = xp.arange(runs + 1, dtype="i4")
        shares, *_ = hull_slopes(places, hits[:runs], misses[:runs], weighted=is_float(hits))
        return xp.pad(shares, (0, count - runs))

    if count < 2**15:
        return of_first(count)
    usual = count * 11 // 20  # Even labels that fall at random use only half of XLA's room.
    return cond(used <= usual, partial(of_first, usual), partial(of_first, count))


@with_x64
def _runs(positive: Array, mass: Array | None) -> tuple[Array, Array, Array]:
    """Each row's run, and each run's mass by class. There are at most half as many as rows.

    The curve can rise only from a negative to a positive, so a run ends only there.
    """
    xp = namespace(positive, mass)
    run = running_total(positive[1:] & ~positive[:-1])
    count = known_or(run[-1], len(run) // 2) + 1
    dtype = mass.dtype if mass is not None and is_float(mass) else np.dtype(np.int32)
    totals = xp.zeros(count, float if dtype.kind == "f" else dtype)
    hits, misses = (
        indexed(totals)[run].add(each.astype(totals.dtype)) for each in by_class(positive, mass)
    )
    return run, hits.astype(dtype), misses.astype(dtype)
