"""What a metric would be, had the sample held a few rows of a kind that it lacks.

No resample holds a mistake that the sample does not, so percentiles have no width when a small
sample is perfect, and too little when it nearly is. Wilson's interval for a rate allows for z^2
unseen rows. Here any metric is asked what such rows would do to it. A probe adds a few rows of one
class, with a score that is borrowed from the other: mostly near the border, and once from each end.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import Tile, is_float, join_tiles, map_in_turn, namespace, program, ratio
from jaxclf._core.base import Array
from jaxclf._core.order import Ranking, by_class, running_total, take
from jaxclf.uncertainty._placements import place
from jaxclf.uncertainty._replicates import Plan, Sample, each_of_stack

ROWS = 4
"""In a probe. That is about z^2 at a level of 95%."""
_DEPTHS = 0.5 ** np.arange(7, 0, -1)
"""How far into the other class the probes lie."""
BEYOND = 2
"""The last probes of each class lie below all scores, and above them."""
PROBES = 2 * (len(_DEPTHS) + 2 + BEYOND)
_STACKED_CELLS = 2**23
"""Probes x scores, in one call."""


def measure_unseen(sample: Sample, keys: list[Array], plan: Plan, results: int) -> Array:
    """`(2, probes, results)`, positives first. The probes follow the order of each of `keys`."""
    try:
        values = _probe(sample, keys, plan=plan, in_place=False)
        if values.shape[-1] == results:
            return values
    except (IndexError, TypeError, ValueError):
        pass  # The metric holds an array with an entry for each row, such as a subgroup's mask.
    return _probe(sample, keys, plan=plan, in_place=True)


@program("plan", "in_place")
def _probe(sample: Sample, keys: list[Array], *, plan: Plan, in_place: bool) -> Array:
    """The new rows follow the sample's, or `in_place` replace the one that they borrow from."""
    xp, labels, weights = namespace(sample), sample.labels, sample.weights
    shape = np.broadcast_shapes(*(scores.shape for scores in sample.scores))
    models = [xp.broadcast_to(scores, shape) for scores in sample.scores]
    rankings = [Ranking.of(xp.broadcast_to(each, shape), labels > 0) for each in keys]
    row_mass = _row_mass(sample, rankings, labels > 0)
    by_model = [_donors(ranking, weights, row_mass) for ranking in rankings]
    donors = [xp.concatenate(side, axis=-1) for side in zip(*by_model, strict=True)]
    count = donors[0].shape[-1] + BEYOND

    def borrowed(scores: Array) -> Array:
        beyond = _beyond(scores)
        parts = [take(scores, donors[0]), beyond, take(scores, donors[1]), beyond]
        return xp.moveaxis(xp.concatenate(parts, axis=-1), -1, 0)

    def probe(new: tuple) -> Array:
        new_scores, label, mass, donor = new

        def put(rows: Array, value: Array) -> Array:
            if in_place:
                taken = xp.arange(len(labels), dtype=np.int32) == donor
                return xp.where(taken, value[..., None], rows)
            copies = xp.repeat(value[..., None], 1 if plan.metric.takes_weights else ROWS, axis=-1)
            return xp.concatenate([rows, copies], axis=-1)

        scores = list(map(put, models, new_scores))
        values = plan.measure(scores, put(labels, label), put(weights, ROWS * mass))
        # To lose a heavy row would change more than the probe does.
        return xp.where(weights[donor] <= ROWS * mass, values, np.nan) if in_place else values

    classes = xp.asarray([1, 0], labels.dtype)
    new = list(map(borrowed, models)), classes.repeat(count), row_mass.repeat(count)
    if plan.stacks and not in_place:
        return _as_one_stack(plan, models, sample, *new).reshape(2, count, -1)
    first = [xp.pad(side.reshape(-1, side.shape[-1])[0], (0, BEYOND), "edge") for side in donors]
    return map_in_turn(probe, (*new, xp.concatenate(first))).reshape(2, count, -1)


def _as_one_stack(
    plan: Plan, models: list[Array], sample: Sample, scores: list[Array], labels: Array, mass: Array
) -> Array:
    """All the new rows are added at once, and each probe gives weight to its own."""
    xp, pairs = namespace(sample), zip(models, scores, strict=True)
    longer = [xp.append(old, xp.moveaxis(new, 0, -1), -1) for old, new in pairs]
    labels = xp.append(sample.labels, labels)

    def measure(tile: Tile) -> Array:
        own = tile.of(xp.diag(ROWS * mass))
        old = xp.broadcast_to(sample.weights, (len(own), len(sample.weights)))
        return each_of_stack(partial(plan.measure, longer, labels), xp.hstack([old, own]), plan)

    return join_tiles(measure, len(mass), _STACKED_CELLS // models[0].size, xp)


def _row_mass(sample: Sample, rankings: list[Ranking], positive: Array) -> Array:
    """`(2,)`: the weight that one independent positive stands for, and one negative."""
    xp, units = namespace(sample), sample.units
    classes = xp.stack(by_class(positive, sample.weights))
    if units.are_counted:
        return xp.ones(2, classes.dtype)
    if units.groups is None:
        rows = units.effective_count(classes)
    else:
        ranks = xp.stack([place(ranking, sample.weights).flipped for ranking in rankings])
        ranks = xp.nan_to_num(ranks).reshape(-1, 1, len(positive))
        rows = units.effective_rows(xp.broadcast_to(classes, (len(ranks), *classes.shape)), ranks)
        rows = rows.mean(axis=0)
    mass = ratio(classes.sum(axis=-1), rows).astype(classes.dtype)
    return xp.where(mass > 0, mass, mass[::-1])


def _donors(ranking: Ranking, weights: Array, row_mass: Array) -> tuple[Array, Array]:
    """The rows whose scores the new positives borrow, and those for the new negatives."""
    xp, (hits, misses) = namespace(ranking), ranking.class_mass(weights)

    def walk(order: Array, own: Array, other: Array, border: Array) -> Array:
        passed, live, last = running_total(other)[..., 1:], own + other > 0, order.shape[-1] - 1
        total = passed[..., -1:]
        depths = xp.broadcast_to(_DEPTHS.astype(total.dtype), (*total.shape[:-1], len(_DEPTHS)))
        targets = xp.minimum(border + depths * total, total)
        within = (passed[..., None, :] < targets[..., None]).sum(axis=-1)
        start = live.argmax(axis=-1)[..., None]
        end = last - live[..., ::-1].argmax(axis=-1)[..., None]
        return take(order, xp.concatenate([start, within.clip(start, end), end], axis=-1))

    downwards = walk(ranking.order, hits, misses, row_mass[1])
    upwards = walk(ranking.order[..., ::-1], misses[..., ::-1], hits[..., ::-1], row_mass[0])
    return downwards, upwards


def _beyond(scores: Array) -> Array:
    """`(..., 2)`: the lowest and the highest possible score. Probabilities must stay such."""
    xp, limits = namespace(scores), (jnp.finfo if is_float(scores) else jnp.iinfo)(scores.dtype)
    shares = ((scores >= 0) & (scores <= 1)).all(axis=-1, keepdims=True)
    ends = (np.array(pair, scores.dtype) for pair in ([0, 1], [limits.min, limits.max]))
    return xp.where(shares, *(xp.broadcast_to(pair, (*shares.shape[:-1], 2)) for pair in ends))
