"""A metric's value on each resample, a block of resamples at a time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import numpy as np
from jax.extend.core import Var

from jaxclf._core.backend import (
    Tile,
    TileCells,
    as_float,
    cond,
    fetch,
    is_traced,
    is_transformed,
    join_tiles,
    map_in_threads,
    map_in_turn,
    move,
    namespace,
    program,
    random_bits,
    to_device,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import StaticLoss
from jaxclf._core.loop import progress_bar
from jaxclf._core.order import unsort
from jaxclf.uncertainty._resampling import Strata
from jaxclf.uncertainty._units import Units

# Each is a number of resamples, unless they would take more than a number of cells.
_STAGE = 64, 2**26
"""In one call of XLA's. They share a sort, and even a slow metric hears Ctrl-C soon."""
_SIDE_BY_SIDE = 8, 2**20
"""Under one `vmap`, on a CPU."""
_STACK = 16, 2**21
"""The fewest in one call of NumPy's, which share a sort."""
_MOST_THREADS = 4
"""Each holds several arrays of a block's size."""
_CALL_COST = 10_000
"""Calling a metric takes about as long as drawing this many rows."""


class Plan(NamedTuple):
    metric: StaticLoss
    resamples: int
    method: str
    stratified: bool
    weighted: bool
    stacks: bool
    """Whether the metric takes a stack of weights, and ignores rows of weight 0."""

    def cost(self, scores: Array) -> int:
        """Of a resample in NumPy. Drawing the rows is most of it, and several scores share that."""
        return max(scores.shape[-1], scores.size // 8) + (0 if self.stacks else _CALL_COST)

    def work(self, scores: Array) -> float:
        """The `cost`, against XLA's. NumPy keeps up while plain counts share a sort."""
        keeps_up = self.stacks and not self.weighted and _fitting(*_STACK, scores) == _STACK[0]
        return self.cost(scores) / (5 if keeps_up else 1)

    def measure(self, models: list[Array], labels: Array, mass: Array) -> Array:
        """The metric's results in one vector. For a stack, `mass` and they have a leading axis."""
        xp, weights = namespace(mass), None
        if self.metric.takes_weights:
            # The stack's axis must lead in each model's results, or `contrast` would mix them up.
            stack = (-1, *[1] * max(s.ndim - 1 for s in models)) if mass.ndim > 1 else ()
            weights = as_float(mass.reshape(*stack, len(labels)))
        results = [self.metric.measure(scores, labels, weights) for scores in models]
        leaves = jax.tree.leaves(contrast(move(results, xp)))
        return xp.concatenate([leaf.reshape(*mass.shape[:-1], -1) for leaf in leaves], axis=-1)


class Sample(NamedTuple):
    """The rows, with all that their resamples share."""

    seeds: Array
    scores: list[Array]
    """A model's, and perhaps its baseline's."""
    labels: Array
    weights: Array
    units: Units
    strata: Strata

    def largest_scores(self) -> Array:
        return max(self.scores, key=lambda scores: scores.size)

    def draw(self, plan: Plan, seeds: Array) -> Array:
        """`(resamples, n)`: weights for a metric that takes them, and else the rows drawn."""
        strata, weights, sampled = self.strata, self.weights, self.units.sampled
        if not plan.metric.takes_weights:
            rows = namespace(self).arange(len(weights), dtype=np.int32)
            return unsort(rows, strata.place)[strata.draw(seeds)]
        by_unit = functools.partial(strata.counts, seeds, weights)
        if not plan.weighted or self.units.groups is not None:
            return by_unit()
        by_count = functools.partial(strata.reweigh, seeds, weights)
        return by_count() if sampled is None else cond(sampled, by_unit, by_count)

    def measure(self, plan: Plan, drawn: Array) -> Array:
        if plan.metric.takes_weights:
            return plan.measure(self.scores, self.labels, drawn)
        return plan.measure([each[..., drawn] for each in self.scores], self.labels[drawn], drawn)


def each_of_stack(measure: Callable[[Array], Array], stack: Array, plan: Plan) -> Array:
    """`vmap`. NumPy has none, so it needs a metric that takes the stack, or else a loop."""
    if isinstance(stack, jax.Array):
        return jax.vmap(measure)(stack)
    return measure(stack) if plan.stacks else map_in_turn(measure, stack)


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
    return Sample(
        seeds=random_bits(key, (plan.resamples, 2)),
        scores=scores,
        labels=labels,
        weights=weights.astype(float),
        units=units,
        strata=Strata.of((labels > 0) & plan.stratified, weights > 0, units.groups),
    )


def measure_resamples(sample: Sample, plan: Plan, title: str | None) -> Array:
    """`(resamples, results)`."""
    if is_transformed() or is_traced(sample):
        return _measure_block(sample, sample.seeds, plan=plan)
    with progress_bar(title, plan.resamples, "resample") as bar:
        return (_on_host if namespace(sample) is np else _in_stages)(sample, plan, bar.update)


def _on_host(sample: Sample, plan: Plan, report: Callable[[int], Any]) -> Array:
    """Only a metric that takes stacks spends long enough in NumPy to gain from threads."""
    scores = sample.largest_scores()
    most = max(TileCells.HOST_RESAMPLES // plan.cost(scores), _fitting(*_STACK, scores))

    def block(first: int) -> Array:
        drawn = sample.draw(plan, sample.seeds[first : first + most])
        values = each_of_stack(functools.partial(sample.measure, plan), drawn, plan)
        report(len(drawn))
        return values

    firsts = range(0, plan.resamples, most)
    threads = min(len(firsts), _MOST_THREADS) if plan.stacks else 1
    return np.concatenate(map_in_threads(block, firsts, threads))


def _in_stages(sample: Sample, plan: Plan, report: Callable[[int], Any]) -> Array:
    seeds, most = fetch(sample.seeds), _fitting(*_STAGE, sample.largest_scores())

    def block(tile: Tile) -> Array:
        values = fetch(_measure_block(sample, tile.of(seeds), plan=plan))
        report(tile.size - int(tile.overlap or 0))
        return values

    return to_device(join_tiles(block, plan.resamples, most, np))


@jax.jit(static_argnames="plan")
def _measure_block(sample: Sample, seeds: Array, *, plan: Plan) -> Array:
    measure: Callable[[Array], Array] = functools.partial(sample.measure, plan)
    scores, count, by_weight = sample.largest_scores(), len(seeds), plan.metric.takes_weights
    measure = _hoisted(measure, sample.weights if by_weight else sample.strata.place)

    def in_tiles(most: int) -> Array:
        return join_tiles(
            lambda tile: jax.vmap(measure)(sample.draw(plan, tile.of(seeds))), count, most
        )

    on_cpu = _fitting(*_SIDE_BY_SIDE, scores) * scores.size if by_weight else 0
    budget = TileCells.RESAMPLES._replace(cpu=on_cpu)
    return budget.tile(lambda cells: _fitting(count, cells, scores), in_tiles)


def _hoisted(function: Callable[[Array], Array], like: Array) -> Callable[[Array], Array]:
    """The same function for a loop, with what needs no argument done once, as a metric's sort."""
    traced = jax.make_jaxpr(function)(like)
    whole, before, within = traced.jaxpr, [], []
    if any(equation.effects for equation in whole.eqns):  # Their order and number matter.
        return function
    varying = set(whole.invars)
    for equation in whole.eqns:
        if varying.isdisjoint(each for each in equation.invars if isinstance(each, Var)):
            before.append(equation)
        else:
            within.append(equation)
            varying.update(equation.outvars)
    shared = [each for equation in before for each in equation.outvars]
    unnamed = whole.debug_info._replace(arg_names=None, result_paths=None)
    first = whole.replace(eqns=before, outvars=shared, debug_info=unnamed)
    rest = whole.replace(eqns=within, invars=[*shared, *whole.invars], debug_info=unnamed)
    values = jax.core.eval_jaxpr(first, traced.consts, like)
    return lambda argument: jax.core.eval_jaxpr(rest, traced.consts, *values, argument)[0]


def _fitting(resamples: int, cells: int, scores: Array) -> int:
    return max(1, min(resamples, cells // scores.size))
