"""The variance of AUCs, by DeLong, DeLong and Clarke-Pearson (1988).

A row's placement is the share of the other class that it is ranked rightly against. The AUC is the
mean placement of either class, and its variance is the sum of those two means' variances.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import as_float, bincount, hide_constants, namespace, ratio
from jaxclf._core.base import Array
from jaxclf._core.inputs import Examples, kish, nan_unless
from jaxclf._core.order import Ranking, RunningCounts, curve_pieces, score_keys, tie_ends, unsort
from jaxclf.uncertainty._units import Units, root

_PER_CARRIER = 4
"""Degrees of freedom for each unit that carries variance. Normal deviations would have three."""


class Placements(NamedTuple):
    own: Array
    flipped: Array
    """What a row of the other class would get with this row's score: a rank within the class."""


class Auc(NamedTuple):
    estimate: Array
    error: Array
    row_share: Array
    """The share of its class that one independent row stands for, both classes in quadrature."""
    freedom: Array
    """The error's degrees of freedom, from the number of units if both classes count alike."""


def placements_of(examples: Examples) -> Placements:
    ranking = Ranking.of(score_keys(examples), examples.positive)
    placements = place(ranking, examples.mass())
    return Placements._make(nan_unless(each, examples.valid) for each in placements)


def place(ranking: Ranking, mass: Array | None) -> Placements:
    xp, running = namespace(ranking, mass), RunningCounts.of(*ranking.class_mass(mass))
    before, after = (jax.tree.map(as_float, running.at(end)) for end in tie_ends(ranking.keys))
    as_negative = ratio(before.tp + after.tp, 2 * after.positives)
    as_positive = 1 - ratio(before.fp + after.fp, 2 * after.negatives)
    return Placements(
        own=unsort(xp.where(ranking.positive, as_positive, as_negative), ranking.order),
        flipped=unsort(xp.where(ranking.positive, as_negative, as_positive), ranking.order),
    )


def measure_auc(examples: Examples, units: Units) -> Auc:
    if units.are_counted:
        return _along_the_curve(examples)
    xp, placements = namespace(examples, units), placements_of(examples)
    classes = _classes(examples, placements.own)
    auc, deviations = _deviations(classes, units, placements.own)
    positives, negatives = (units.effective_rows(mass, placements.flipped) for mass in classes)
    mass = classes[0] + classes[1]
    balance = sum(
        ratio(own > 0, 2 * ratio(own.sum(axis=-1), mass.sum(axis=-1))[..., None]) for own in classes
    )
    return Auc(
        estimate=auc,
        error=root((deviations**2).sum(axis=-1)),
        row_share=xp.hypot(1 / positives, 1 / negatives),
        freedom=1 / units.variance(mass, xp.asarray(balance)) - 1,
    )


def measure_difference(examples: Examples, units: Units, others: Placements) -> tuple[Array, ...]:
    """The difference of two AUCs, its standard error, and that error's degrees of freedom.

    The sample's own error is 0 if each ranking is perfect or tied. So the error is at least what
    two more rows would change, were they scored as rows of the other class.
    """
    xp, ours = namespace(examples, units, others), placements_of(examples)
    own, flipped = (
        xp.subtract(*xp.broadcast_arrays(a, b)) for a, b in zip(ours, others, strict=True)
    )
    classes = _classes(examples, own)
    difference, deviations = _deviations(classes, units, own)
    changes = (flipped - difference[..., None]) ** 2
    unseen = sum(
        _mean(changes, donors)[..., 0] / units.effective_rows(joined, flipped) ** 2
        for joined, donors in (classes, classes[::-1])
    )
    variance = (deviations**2).sum(axis=-1)
    # Near an AUC of 1, a few units carry the variance, however many the rarer class has.
    carriers = kish(deviations**2)
    freedom = xp.fmin(xp.minimum(*map(units.effective_count, classes)) - 1, _PER_CARRIER * carriers)
    return difference[()], root(xp.maximum(variance, 2 * unseen)), freedom


def covariance(examples: Examples, units: Units) -> Array:
    placements = placements_of(examples).own
    _, deviations = _deviations(_classes(examples, placements), units, placements)
    with jax.default_matmul_precision("highest"):
        return deviations @ deviations.mT


def _along_the_curve(examples: Examples) -> Auc:
    """Counted rows that tie share a placement, so the ROC curve's steps are enough."""

    def steps(own: Array, other: Array, others: Array) -> tuple[Array, Array]:
        above = ratio(as_float(other[..., 1:]) + as_float(other[..., :-1]), 2 * as_float(others))
        return above, as_float(own[..., 1:] - own[..., :-1])

    def moments(parts: list[tuple[Array, Array]]) -> tuple[Array, Array, Array]:
        total: Any = sum(mass.sum(axis=-1) for _, mass in parts)
        mean = ratio(sum((values * mass).sum(axis=-1) for values, mass in parts), total)
        squares: Any = sum(((v - mean[..., None]) ** 2 * mass).sum(axis=-1) for v, mass in parts)
        return mean, _of_mean(squares, total), ratio(1, total)

    curve = list(curve_pieces(examples))
    auc, of_negatives, negative = moments([steps(s.fp, s.tp, s.positives) for s in curve])
    _, of_positives, positive = moments([steps(s.tp, s.fp, s.negatives) for s in curve])
    return Auc(
        estimate=nan_unless(auc, examples.valid),
        error=root(of_negatives + of_positives),
        row_share=namespace(auc).hypot(positive, negative),
        freedom=4 / (positive + negative) - 1,
    )


def _of_mean(squares: Array, rows: Array) -> Array:
    """From a sum of squared deviations to the variance of their mean."""
    xp = namespace(rows)
    rows = xp.where(rows > 1, rows, np.nan)
    return hide_constants(squares / rows) / (rows - 1)  # XLA would square `rows`, and overflow.


def _classes(examples: Examples, like: Array) -> list[Array]:
    """Each row's mass as a positive, and as a negative."""
    xp, mass = namespace(examples, like), examples.mass()
    sides = examples.positive, ~examples.positive
    masses = (rows if mass is None else mass * rows.astype(mass.dtype) for rows in sides)
    return [xp.broadcast_to(own.astype(like.dtype), like.shape) for own in masses]


def _mean(values: Array, mass: Array) -> Array:
    return ratio((mass * values).sum(axis=-1, keepdims=True), mass.sum(axis=-1, keepdims=True))


def _deviations(classes: list[Array], units: Units, placements: Array) -> tuple[Array, Array]:
    """The mean placement, and deviations scaled so that their squares sum to its variance."""
    xp, mean = namespace(units, placements), _mean(placements, classes[0])
    gaps = placements - mean
    if units.groups is not None:
        return mean[..., 0], _of_groups(units.groups, classes, gaps)

    def scale(mass: Array) -> Array:
        total = mass.sum(axis=-1, keepdims=True)
        counted = root(_of_mean(mass, total))
        if units.sampled is None:
            return counted
        sampled = ratio(mass, total) * _correction(mass > 0) ** 0.5
        return xp.where(units.sampled[..., None], sampled, counted)

    return mean[..., 0], gaps * (scale(classes[0]) + scale(classes[1]))


def _of_groups(groups: Array, classes: list[Array], gaps: Array) -> Array:
    """Obuchowski's variance as a sum of squares, of each group's pull on the two class means."""
    xp, size = namespace(groups, classes), groups.shape[-1]
    shares = (ratio(mass, mass.sum(axis=-1, keepdims=True)) for mass in classes)
    pulls = [bincount(groups, gaps * share, size) for share in shares]
    present = [bincount(groups, mass > 0, size) > 0 for mass in classes]
    shared = _correction(present[0] | present[1])
    own = (
        pull * (_correction(held) - shared) ** 0.5
        for pull, held in zip(pulls, present, strict=True)
    )
    return xp.concatenate([(pulls[0] + pulls[1]) * shared**0.5, *own], axis=-1)


def _correction(present: Array) -> Array:
    """Bessel's, for the units that are `present`."""
    count = as_float(present.sum(axis=-1, keepdims=True))
    return 1 + 1 / namespace(count).where(count > 1, count - 1, np.nan)
