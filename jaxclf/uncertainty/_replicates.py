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
    seed_pairs,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import known_curve
from jaxclf._core.loop import progress_bar
from jaxclf._core.order import Ranking, take, unsort
from jaxclf.uncertainty._resampling import Strata

_MOST_IN_A_STAGE = 64
"""On a CPU, so that even a slow metric hears Ctrl-C soon."""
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


class Sample(NamedTuple):
    """The rows, with all that their resamples share."""

    seeds: Array
    models: list[tuple[Array, Ranking]]
    labels: Array
    weights: Array
    groups: Array | None
    strata: Strata

    def measure(self, plan: Plan, mass: Array, drawn: Array | None = None) -> Array:
        """The metric's results in one vector. For a stack, `mass` and they have a leading axis."""
        xp, results, rows = namespace(mass), [], len(self.labels)
        # The resamples' axis must lead in every model's results, or `combine` would mix them up.
        stack_axes = max(scores.ndim for scores, _ in self.models) - 1
        own = mass if mass.ndim == 1 else mass.reshape(-1, *[1] * stack_axes, rows)
        weights = as_float(own)
        if not plan.by_weight:
            picked = unsort(xp.arange(rows, dtype=np.int32), self.strata.place)[drawn]
        for metric, (scores, ranking) in zip(plan.metrics, self.models, strict=True):
            if plan.by_weight:
                arrays: tuple = scores, self.labels, weights
            else:
                arrays = scores[..., picked], self.labels[picked], None
            options = {"weights": arrays[2]} if plan.by_weight else {}
            with known_curve(jax.tree_util.Partial(Ranking.curve, ranking, own), *arrays):
                results.append(metric(*arrays[:2], **options))
        leaves = jax.tree.leaves(plan.combine(move(results, xp)))
        return xp.concatenate([leaf.reshape(*mass.shape[:-1], -1) for leaf in leaves], axis=-1)

    def largest_scores(self) -> Array:
        return max((scores for scores, _ in self.models), key=lambda scores: scores.size)

    def resample(self, plan: Plan, number: Array) -> Array:
        strata, weights, drawn = self.strata, self.weights, None
        if plan.weighted and self.groups is None:
            mass = strata.reweigh(self.seeds[number], weights)
        else:
            drawn = strata.draw(self.seeds[number])
            counts = take(strata.counts(drawn), strata.place) * (weights > 0).astype(np.int32)
            mass = counts.astype(weights.dtype) * weights if plan.weighted else counts
        if mass.ndim == 1 or plan.stacks:
            return self.measure(plan, mass, drawn)
        return map_in_turn(lambda one: self.measure(plan, *one), (mass, drawn))


def contrast(results: list[Any]) -> Any:
    """A model's result, less its baseline's if there is one."""
    first, *other = jax.tree.map(as_float, results)
    return jax.tree.map(lambda a, b: a - b, first, *other) if other else first


@program("plan")
def prepare(
    key: chex.PRNGKey,
    scored: list[tuple[Array, Array]],
    labels: Array,
    weights: Array,
    groups: Array | None,
    *,
    plan: Plan,
) -> Sample:
    positive = labels == namespace(labels).ones_like(labels)
    return Sample(
        seeds=seed_pairs(key, plan.resamples),
        models=[(scores, Ranking.of(keys, positive).at_corners()) for scores, keys in scored],
        labels=labels,
        weights=weights.astype(float),
        groups=groups,
        strata=Strata.of(positive & plan.stratified, weights > 0, groups),
    )


def measure_resamples(sample: Sample, plan: Plan, title: str | None) -> Array:
    """`(resamples, results)`."""
    numbers, scores = np.arange(plan.resamples, dtype=np.int32), sample.largest_scores()
    if is_transformed() or is_traced(sample):
        return _measure_block(sample, numbers, plan=plan)
    if (xp := namespace(sample)) is np:
        most = TileCells.HOST_RESAMPLES // plan.cost(scores)
    elif lies_on_cpu(sample):
        most = min(_MOST_IN_A_STAGE, TileCells.RESAMPLES.accelerator // 16 // scores.size)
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
    resample = functools.partial(sample.resample, plan)
    return map_rows(resample, numbers, TileCells.RESAMPLES, sample.largest_scores().size)
