"""A metric's value on each resample, a block of resamples at a time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import numpy as np

from jaxclf._core.backend import (
    Tile,
    TileCells,
    as_float,
    cond,
    fetch,
    is_traced,
    is_transformed,
    join_tiles,
    lies_on_cpu,
    map_in_turn,
    map_rows,
    move,
    namespace,
    program,
    random_bits,
)
from jaxclf._core.base import Array
from jaxclf._core.loop import progress_bar
from jaxclf._core.order import take, unsort
from jaxclf.uncertainty._resampling import Strata
from jaxclf.uncertainty._units import Units

_MOST_IN_A_STAGE = 64
"""On a CPU, so that even a slow metric hears Ctrl-C soon."""
_SHARING_A_SORT, _CACHED_CELLS = (2, 8), 2**20
"""On a CPU, the fewest and the most resamples under one `vmap`, and the cells that they aim for.

What a metric does with its scores alone, it does once for them all.
"""
_CALL_COST = 10_000
"""Calling a metric takes about as long as drawing this many rows."""


class Plan(NamedTuple):
    metrics: tuple[Callable[..., Any], ...]
    """One for each of the sample's models."""
    combine: Callable[[list], Any]
    by_weight: bool
    resamples: int
    method: str
    stratified: bool
    weighted: bool
    stacks: bool
    """NumPy has no `vmap`, so it takes one resample at a time unless the metrics take a stack."""

    def cost(self, scores: Array) -> int:
        """Of a resample in NumPy. Drawing the rows is most of it, and several scores share that."""
        return max(scores.shape[-1], scores.size // 8) + (0 if self.stacks else _CALL_COST)

    def measure(self, models: list[Array], labels: Array, mass: Array) -> Array:
        """The metrics' results in one vector. For a stack, `mass` and they have a leading axis."""
        xp, options = namespace(mass), {}
        if self.by_weight:
            # The stack's axis must lead in every model's results, or `combine` would mix them up.
            stack = (-1, *[1] * max(s.ndim - 1 for s in models)) if mass.ndim > 1 else ()
            options["weights"] = as_float(mass.reshape(*stack, len(labels)))
        pairs = zip(self.metrics, models, strict=True)
        results = [metric(scores, labels, **options) for metric, scores in pairs]
        leaves = jax.tree.leaves(self.combine(move(results, xp)))
        return xp.concatenate([leaf.reshape(*mass.shape[:-1], -1) for leaf in leaves], axis=-1)


class Sample(NamedTuple):
    """The rows, with all that their resamples share."""

    seeds: Array
    scores: list[Array]
    labels: Array
    weights: Array
    units: Units
    strata: Strata

    def largest_scores(self) -> Array:
        return max(self.scores, key=lambda scores: scores.size)

    def draw_weights(self, plan: Plan, number: Array) -> Array:
        strata, weights, seeds = self.strata, self.weights, self.seeds[number]

        def by_unit() -> Array:
            counts = take(strata.counts(strata.draw(seeds)), strata.place)
            return counts.astype(weights.dtype) * weights[(None,) * (counts.ndim - 1)]

        def by_count() -> Array:
            return strata.reweigh(seeds, weights)

        if not plan.weighted or self.units.groups is not None:
            return by_unit()
        sampled = self.units.sampled
        return by_count() if sampled is None else cond(sampled, by_unit, by_count)

    def resample(self, plan: Plan, number: Array) -> Array:
        """The results for one number, or in NumPy for a vector of them."""
        xp = namespace(self)

        def of_weights(drawn: Array) -> Array:
            return plan.measure(self.scores, self.labels, drawn)

        def of_rows(drawn: Array) -> Array:
            return plan.measure([s[..., drawn] for s in self.scores], self.labels[drawn], drawn)

        if plan.by_weight:
            measure, drawn = of_weights, self.draw_weights(plan, number)
        else:
            lined_up = unsort(xp.arange(len(self.labels), dtype=np.int32), self.strata.place)
            measure, drawn = of_rows, lined_up[self.strata.draw(self.seeds[number])]
        return measure(drawn) if drawn.ndim == 1 or plan.stacks else map_in_turn(measure, drawn)


def contrast(results: list[Any]) -> Any:
    """A model's result, less its baseline's if there is one."""
    first, *other = jax.tree.map(as_float, results)
    return jax.tree.map(lambda a, b: a - b, first, *other) if other else first


@program("plan")
def prepare(
    key: chex.PRNGKey,
    scores: list[Array],
    labels: Array,
    weights: Array,
    units: Units,
    *,
    plan: Plan,
) -> Sample:
    positive = labels == namespace(labels).ones_like(labels)
    return Sample(
        seeds=random_bits(key, (plan.resamples, 2)),
        scores=scores,
        labels=labels,
        weights=weights.astype(float),
        units=units,
        strata=Strata.of(positive & plan.stratified, weights > 0, units.groups),
    )


def measure_resamples(sample: Sample, plan: Plan, title: str | None) -> Array:
    """`(resamples, results)`."""
    numbers, scores = np.arange(plan.resamples, dtype=np.int32), sample.largest_scores()
    if is_transformed() or is_traced(sample):
        return _measure_block(sample, numbers, plan=plan)
    if (xp := namespace(sample)) is np:
        most = TileCells.HOST_RESAMPLES // plan.cost(scores)
    elif lies_on_cpu(sample):
        most = min(_MOST_IN_A_STAGE, TileCells.RESAMPLES.accelerator // scores.size)
    else:
        most = TileCells.RESAMPLES.accelerator // scores.size
    with progress_bar(title, plan.resamples, "resample") as bar:

        def block(tile: Tile) -> Array:
            values = fetch(_measure_block(sample, tile.of(numbers), plan=plan))
            bar.update(tile.size - int(tile.overlap or 0))
            return values

        return move(join_tiles(block, plan.resamples, most, np), xp)


@program("plan")
def _measure_block(sample: Sample, numbers: Array, *, plan: Plan) -> Array:
    if isinstance(numbers, np.ndarray):
        return sample.resample(plan, numbers)
    budget, width = TileCells.RESAMPLES, sample.largest_scores().size
    if plan.by_weight:
        fewest, most = _SHARING_A_SORT
        budget = budget._replace(cpu=min(max(fewest * width, _CACHED_CELLS), most * width))
    return map_rows(functools.partial(sample.resample, plan), numbers, budget, width)
