"""Bootstrap intervals for any metric."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxclf._core.backend import TileCells, as_float, is_too_wide, map_rows, on_mesh
from jaxclf._core.base import Array, Ids, Interval, Metric, PerExample, PerRow, Scalar
from jaxclf._core.inputs import (
    Examples,
    as_array,
    check_choice,
    check_count,
    check_examples,
    check_key,
    check_share,
    known_curve,
    nan_unless,
    takes_argument,
)
from jaxclf._core.order import Ranking, read_groups, score_keys, take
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
    rows = check_examples(jnp.zeros(models[0].scores.shape[-1]), labels, weights, where)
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
    weights = jnp.ones(len(labels)) if mass is None else as_float(mass)
    options = {"weights": weights} if by_weight else {}
    estimate = _contrast([metric(_filled(each), labels, **options) for each in models])
    for each in models:
        valid &= jnp.all(each.valid)
    groups = None if groups is None else read_groups(groups, len(labels), rows.where)
    plan = _Plan(metric, by_weight, resamples, method, bool(stratified), rows.weights is not None)
    keys, dtype = [score_keys(each.narrowed()) for each in models], jnp.result_type(float)
    # Narrowed, a score could cross the metric's threshold, and the bounds miss the estimate.
    with jax.enable_x64(dtype.itemsize == 8 or any(is_too_wide(each.scores) for each in models)):
        pairs = list(zip(map(_filled, models), keys, strict=True))
        *ends, undefined = _bounds(key, pairs, labels, weights, groups, level, plan)
        low, high = jax.tree.map(lambda bound: bound.astype(dtype), ends)
    low, high = jax.tree.map(lambda bound: nan_unless(bound, valid), (low, high))
    return Interval(estimate=estimate, low=low, high=high, undefined=undefined)


class _Plan(NamedTuple):
    metric: Callable[..., Any]
    by_weight: bool
    resamples: int
    method: str
    stratified: bool
    weighted: bool


def _filled(examples: Examples) -> Array:
    return examples.fill_masked(examples.scores, 0)


def _contrast(results: list[Any]) -> Any:
    first, *other = jax.tree.map(as_float, results)
    return jax.tree.map(lambda a, b: a - b, first, *other) if other else first


@jax.jit(static_argnames="plan")
def _bounds(
    key: chex.PRNGKey,
    models: list[tuple[jax.Array, jax.Array]],
    labels: jax.Array,
    weights: jax.Array,
    groups: jax.Array | None,
    level: jax.Array,
    plan: _Plan,
) -> tuple[Any, Any, Any]:
    weights, level = weights.astype(float), level.astype(float)
    positive, rows = labels == jnp.ones_like(labels), len(labels)
    strata = Strata.of(positive & plan.stratified, weights > 0, groups)
    row_at = jnp.zeros(rows, jnp.int32).at[strata.place].set(jnp.arange(rows, dtype=jnp.int32))
    # A ranking costs nothing if no metric asks for its curve.
    rankings = [Ranking.of(keys, positive) for _, keys in models]

    def measure(mass: Array, drawn: jax.Array | None = None) -> Any:
        results = []
        for (scores, _), ranking in zip(models, rankings, strict=True):
            if plan.by_weight or drawn is None:
                arrays = scores, labels, as_float(mass) if plan.by_weight else None
            else:
                arrays = scores[..., row_at[drawn]], labels[row_at[drawn]], None
            options = {"weights": arrays[2]} if plan.by_weight else {}
            with known_curve(ranking.curve(mass), *arrays):
                results.append(plan.metric(*arrays[:2], **options))
        return _contrast(results)

    @jax.jit  # Traced once, for both platforms.
    def resample(number: jax.Array) -> jax.Array:
        own = jax.random.fold_in(key, number)
        if plan.weighted and groups is None:
            return ravel_pytree(measure(strata.reweigh(own, weights)))[0]
        drawn = strata.draw(own)
        counts = jnp.where(weights > 0, take(strata.counts(drawn), strata.place), 0)
        mass = counts.astype(weights.dtype) * weights if plan.weighted else counts
        return ravel_pytree(measure(mass, drawn))[0]

    values = TileCells.RESAMPLES.tile(
        lambda cells: max(1, cells // models[0][0].size),
        lambda most: map_rows(resample, jnp.arange(plan.resamples), most),
    ).T
    estimate, rebuild = ravel_pytree(measure(weights))
    defined = jnp.sum(values == values, axis=-1)
    tails = jnp.broadcast_to(jnp.stack([1 - level, 1 + level]) / 2, (len(values), 2))
    if plan.method == "bca":
        acceleration = acceleration_of(
            lambda w: ravel_pytree(measure(w))[0], weights, strata, groups
        )
        tails = corrected_tails(tails, values, estimate, acceleration)
    low, high = quantiles(values, defined, tails).T
    undefined = rebuild((plan.resamples - defined).astype(float))
    return rebuild(low), rebuild(high), jax.tree.map(lambda n: n.astype(jnp.int32), undefined)
