"""Bootstrap intervals for any metric."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxclf._core.backend import (
    HostLimit,
    TileCells,
    as_float,
    choose_engine,
    default_float,
    is_too_wide,
    join_tiles,
    map_rows,
    move,
    namespace,
    on_mesh,
    program,
    seed_pairs,
    to_device,
    typed_key,
)
from jaxclf._core.base import Array, Ids, Interval, Metric, PerExample, PerRow, Scalar
from jaxclf._core.inputs import (
    Examples,
    as_array,
    binds_only_scalars,
    check_choice,
    check_count,
    check_examples,
    check_key,
    check_share,
    is_ours,
    known_curve,
    nan_unless,
    takes_argument,
)
from jaxclf._core.order import Ranking, read_groups, score_keys, take, unsort
from jaxclf.uncertainty._quantiles import acceleration_of, corrected_tails, quantiles
from jaxclf.uncertainty._resampling import Strata


@on_mesh
def bootstrap(
    key: chex.PRNGKey,
    metric: Metric,
    scores: PerExample,
    labels: PerRow,
    *,
    resamples: int = 2000,
    level: Scalar = 0.95,
    method: str = "percentile",
    stratified: bool = True,
    groups: Ids | None = None,
    baseline: PerExample | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Interval:
    """A confidence interval for `metric(scores, labels)`, from resamples of the rows.

    Args:
        key: a JAX random key.
        metric: a jittable function that gives a number or a pytree. If it takes `weights=`, those
            say how often each row was drawn. If not it gets the drawn rows, and cannot be used
            with `groups`, `weights`, `where` or BCa. The same function object compiles once.
        scores: `(..., n)`. All leading indices get the same resamples.
        labels: `(n,)`.
        resamples: how many. Only their results are kept.
        level: the confidence.
        method: `"percentile"`, or `"bca"` to correct for bias and skew. BCa's acceleration comes
            from the metric's gradient in the weights.
        stratified: keep each class's size; with `groups`, the number that hold a positive. Turn it
            off if the share of positives is itself uncertain. That matters to error,
            precision, log loss and Brier score, but not to AUC or recall.
        groups: `(n,)` ids. Rows with one id are drawn together, with their weights.
        baseline: another model's scores, for the paired difference `metric` less its metric.
        weights: `(n,)`. They count rows. For sampling weights, pass `groups=np.arange(n)` too.
        where: `(n,)`, True for the rows to keep.

    >>> import jax, numpy as np
    >>> from jaxclf import metrics, uncertainty
    >>> labels = np.arange(400) % 2
    >>> scores = np.random.default_rng(0).normal(labels)
    >>> auc = uncertainty.bootstrap(jax.random.key(0), metrics.roc_auc, scores, labels)
    >>> print(f"{auc.low:.2f} {auc.estimate:.2f} {auc.high:.2f}", auc.undefined)
    0.75 0.79 0.83 0
    """
    check_key(key)
    check_choice("method", method, ["percentile", "bca"])
    resamples = check_count("resamples", resamples, least=2)
    level, valid = check_share("level", level)
    given = [scores] if baseline is None else [scores, baseline]
    models = [check_examples(each, labels, weights, where) for each in given]
    rows = check_examples(np.zeros(models[0].scores.shape[-1]), labels, weights, where)
    if rows.scores.ndim != 1 or not len(rows.scores):
        raise ValueError(f"`labels`, `weights` and `where` must be (n,), not {rows.scores.shape}.")
    if not callable(metric):
        raise ValueError("The order is `bootstrap(key, metric, scores, labels)`.")
    mass, by_weight = rows.mass(), takes_argument(metric, "weights")
    if not by_weight and (mass is not None or groups is not None or method == "bca"):
        raise ValueError(
            "With `groups`, `weights`, `where` or BCa, `metric` must take `weights`, as in "
            "`lambda s, y, weights: roc_auc(s, y, weights=weights)`."
        )

    labels = as_array("labels", labels)
    labels = rows.fill_masked(labels, labels.dtype.type(1))
    weights = np.ones(len(labels)) if mass is None else as_float(mass)
    options = (
        {"weights": weights if is_ours(metric) or mass is not None else to_device(weights)}
        if by_weight
        else {}
    )
    estimate = _contrast([metric(_filled(each), labels, **options) for each in models])
    for each in models:
        valid &= namespace(each.valid).all(each.valid)
    groups = None if groups is None else read_groups(groups, len(labels), rows.where)
    plan = _Plan(metric, by_weight, resamples, method, bool(stratified), rows.weights is not None)
    keys, dtype = [score_keys(each.narrowed()) for each in models], default_float()
    inputs = (
        typed_key(key),
        list(zip(map(_filled, models), keys, strict=True)),
        labels,
        weights,
        groups,
        level,
    )
    # The weights of several resamples of one row would be taken for a column.
    batches = plan.suits_numpy(groups) and len(labels) > 1
    work = resamples * sum(_cost(each.scores) for each in models) if batches else np.inf
    engine = choose_engine(work, HostLimit.RESAMPLES, inputs)
    # Narrowed, a score could cross the metric's threshold, and the bounds miss the estimate.
    with jax.enable_x64(dtype.itemsize == 8 or any(is_too_wide(each.scores) for each in models)):
        *ends, undefined = _bounds(*move(inputs, engine), plan=plan)
        ends = jax.tree.map(lambda bound: bound.astype(dtype), ends)
    low, high = jax.tree.map(lambda bound: nan_unless(bound, valid), ends)
    low, high, undefined = to_device((low, high, undefined))
    return Interval(estimate=estimate, low=low, high=high, undefined=undefined)


class _Plan(NamedTuple):
    metric: Callable[..., Any]
    by_weight: bool
    resamples: int
    method: str
    stratified: bool
    weighted: bool

    def suits_numpy(self, groups: Array | None) -> bool:
        """NumPy has no `vmap`, so the metric must be one that takes weights with a leading axis.

        Nor has it BCa's autodiff, or JAX's Poisson draws for rows that carry weights.
        """
        ours = is_ours(self.metric, "metrics", "uncertainty._band", "_report")
        broadcasts = ours and binds_only_scalars(self.metric) and self.by_weight
        return broadcasts and self.method != "bca" and not (self.weighted and groups is None)


def _cost(scores: Array) -> int:
    """Of a resample in NumPy. Drawing the rows is most of it, and several scores share that."""
    return max(scores.shape[-1], scores.size // 4)


def _filled(examples: Examples) -> Array:
    return examples.fill_masked(examples.scores, 0)


def _contrast(results: list[Any]) -> Any:
    first, *other = jax.tree.map(as_float, results)
    return jax.tree.map(lambda a, b: a - b, first, *other) if other else first


@program("plan")
def _bounds(
    key: chex.PRNGKey,
    models: list[tuple[Array, Array]],
    labels: Array,
    weights: Array,
    groups: Array | None,
    level: Array,
    *,
    plan: _Plan,
) -> tuple[Any, Any, Any]:
    xp = namespace(weights)
    weights, level = weights.astype(float), level.astype(float)
    positive, rows = labels == xp.ones_like(labels), len(labels)
    strata = Strata.of(positive & plan.stratified, weights > 0, groups)
    row_at = unsort(xp.arange(rows, dtype=np.int32), strata.place) if not plan.by_weight else None
    # A ranking costs nothing if no metric asks for its curve.
    rankings = [Ranking.of(keys, positive).at_corners() for _, keys in models]
    seeds = seed_pairs(key, plan.resamples)

    def measure(mass: Array, drawn: Array | None = None) -> Any:
        results = []
        for (scores, _), ranking in zip(models, rankings, strict=True):
            own = mass if mass.ndim == 1 else mass.reshape(-1, *[1] * (scores.ndim - 1), rows)
            if row_at is None or drawn is None:
                arrays = scores, labels, as_float(own) if plan.by_weight else None
            else:
                arrays = scores[..., row_at[drawn]], labels[row_at[drawn]], None
            options = {"weights": arrays[2]} if plan.by_weight else {}
            with known_curve(jax.tree_util.Partial(Ranking.curve, ranking, own), *arrays):
                results.append(plan.metric(*arrays[:2], **options))
        return _contrast(move(results, xp))

    def resample(number: Array) -> Any:
        if plan.weighted and groups is None:
            return measure(strata.reweigh(jax.random.fold_in(key, number), weights))
        drawn = strata.draw(seeds[number])
        counts = take(strata.counts(drawn), strata.place) * (weights > 0).astype(np.int32)
        return measure(counts.astype(weights.dtype) * weights if plan.weighted else counts, drawn)

    results = _for_each(resample, xp.arange(plan.resamples), models[0][0])
    leaves, structure = jax.tree.flatten(results)
    values = xp.concatenate([leaf.reshape(plan.resamples, -1) for leaf in leaves], axis=1).T
    defined = xp.sum(values == values, axis=-1)
    tails = xp.broadcast_to(xp.stack([1 - level, 1 + level]) / 2, (len(values), 2))
    if plan.method == "bca":
        flat = functools.partial(_flat, measure)
        acceleration = acceleration_of(flat, weights, strata, groups)
        tails = corrected_tails(tails, values, flat(weights), acceleration)

    def rebuild(flat: Array) -> Any:
        parts = xp.split(flat, np.cumsum([leaf[0].size for leaf in leaves])[:-1])
        shaped = (part.reshape(leaf.shape[1:]) for part, leaf in zip(parts, leaves, strict=True))
        return jax.tree.unflatten(structure, shaped)

    low, high = quantiles(values, defined, tails).T
    return rebuild(low), rebuild(high), rebuild((plan.resamples - defined).astype(np.int32))


def _flat(measure: Callable[[Array], Any], weights: Array) -> Array:
    return ravel_pytree(measure(weights))[0]


def _for_each(resample: Callable[[Array], Any], numbers: Array, scores: Array) -> Any:
    """Stack the results of all resamples."""
    if isinstance(numbers, np.ndarray):
        most = TileCells.HOST_RESAMPLES // _cost(scores)
        return join_tiles(lambda tile: resample(tile.of(numbers)), len(numbers), most, np)
    traced_once = jax.jit(resample)
    return TileCells.RESAMPLES.tile(
        lambda cells: max(1, cells // scores.size),
        lambda most: map_rows(traced_once, numbers, most),
    )
