"""Bootstrap intervals for any metric."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    as_float,
    choose_engine,
    default_float,
    fetch,
    in_host_memory,
    is_float,
    is_traced,
    is_transformed,
    known_or,
    move,
    namespace,
    on_mesh,
    program,
    to_device,
    typed_key,
    without_derivative,
)
from jaxclf._core.base import Array, Ids, Interval, Metric, PerExample, PerRow, Scalar
from jaxclf._core.inputs import (
    StaticLoss,
    check_choice,
    check_count,
    check_examples,
    check_key,
    check_share,
    nan_unless,
    paired,
    require,
)
from jaxclf._core.order import by_class, score_keys
from jaxclf.uncertainty._adjusted import adjusted_ends
from jaxclf.uncertainty._quantiles import acceleration_of, corrected_tails, quantiles
from jaxclf.uncertainty._replicates import (
    Plan,
    Sample,
    contrast,
    measure_resamples,
    prepare,
)
from jaxclf.uncertainty._units import Units
from jaxclf.uncertainty._unseen import PROBES, measure_unseen

T = TypeVar("T")

_NO_DERIVATIVE = (
    "The adjusted bootstrap has no derivative in `weights`, since the rows that it adds may "
    'make a metric infinite. Pass `method="percentile"`, or `jax.lax.stop_gradient(weights)`.'
)
_MOST_RESAMPLES, _MOST_RESULTS = 10**7, 2**27
_WRONG_ENGINE = AttributeError, IndexError, TypeError, ValueError
"""A metric may work only in NumPy, or only under `jit`, which has `.at` and raises less."""


@paired
@on_mesh
def bootstrap(
    key: chex.PRNGKey,
    metric: Metric,
    scores: PerExample,
    labels: PerRow,
    *,
    resamples: int = 2000,
    level: Scalar = 0.95,
    method: str = "adjusted",
    stratified: bool = False,
    groups: Ids | None = None,
    baseline: PerExample | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
    progress: bool = True,
) -> Interval:
    """A confidence interval for `metric(scores, labels)`, from resamples of the rows.

    Each resample draws the rows with replacement, and the bounds are quantiles of the resamples'
    metrics. No resample shows a kind of mistake that the sample lacks. So by default the metric
    also gets the sample with a few rows added, each with a score from the other class, and the
    bounds leave room for what those would change. For a recall of 0 or 1, that gives Wilson's
    bound. The interval is also stretched, as Student's is, if it rests on few rows or groups.

    Args:
        key: a JAX random key.
        metric: `metric(scores, labels, weights=)`, which gives a number or a pytree. Its labels
            are the floats 0 and 1, and its weights say how often each row was drawn. Without
            `weights=` it gets the drawn rows, and cannot be used with `groups`, `weights`, `where`
            or BCa, or hold an array of its own for the rows. If it answers NumPy arrays in NumPy,
            as those of `jaxclf.metrics` do, and raises on no resample, small work compiles
            nothing. Otherwise the same function object compiles once. One that works only in
            NumPy stays there, so it cannot serve BCa or a traced call. With
            `jaxclf.keeps_conventions` it takes many resamples in one call, which is up to ten times
            as fast, and may be called from several threads.
        scores: `(..., n)`. All leading indices get the same resamples.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        resamples: how many, up to ten million. Only their results are kept.
        level: the confidence level, above 0 and below 1.
        method: `"adjusted"`, or a textbook interval for comparison with other software.
            `"percentile"` takes the `(1 - level) / 2` and `(1 + level) / 2` quantiles. `"bca"`
            corrects them for bias and skew, by the metric's gradient in the weights.
        stratified: True if the sizes of the classes were fixed, as in a case-control study. Each
            resample then keeps them; with `groups`, the number of groups that hold a positive.
        groups: `(n,)` ids. Rows with one id are drawn together, with their weights. None draws
            single rows.
        baseline: `(..., n)`, another model's scores. The interval is then for the paired
            difference, the metric of `scores` less that of `baseline`. None compares nothing.
        weights: `(n,)`. Whole numbers count rows. Other weights, and any with `groups`, are
            sampling weights: a row is drawn with its weight. None counts each row once.
        where: `(n,)`, True for the rows to keep. None keeps all.
        progress: show a bar if an untraced call takes more than two seconds.

    Returns:
        An `Interval`, each of whose fields has the structure and shape of the metric's result. Its
        `undefined` counts the resamples that gave NaN, which the bounds leave out. All are JAX
        arrays if `scores` is one, and otherwise NumPy's.

    Raises:
        ValueError: if an option is invalid, `metric` needs a `weights` argument that it lacks, the
            shapes do not match, a score is NaN, a label is not binary, or a weight is negative or
            not finite. Under `jit`, invalid values give NaN instead.

    References:
        Efron and Tibshirani (1993), "An Introduction to the Bootstrap".

    >>> import jax, numpy as np
    >>> from jaxclf import metrics, uncertainty
    >>> labels = np.arange(400) % 2
    >>> scores = np.random.default_rng(0).normal(labels)
    >>> auc = uncertainty.bootstrap(jax.random.key(0), metrics.roc_auc, scores, labels)
    >>> print(f"{auc.low:.2f} {auc.estimate:.2f} {auc.high:.2f}", auc.undefined)
    0.74 0.79 0.83 0
    """
    check_key(key)
    check_choice("method", method, ["adjusted", "percentile", "bca"])
    resamples = check_count("resamples", resamples, least=2, most=_MOST_RESAMPLES)
    level, valid = check_share("level", level)
    if not callable(metric):
        raise ValueError("The order is `bootstrap(key, metric, scores, labels)`.")
    given = [scores] if baseline is None else [scores, baseline]
    models = [check_examples(each, labels, weights, where) for each in given]
    rows = check_examples(np.zeros(models[0].scores.shape[-1]), labels, weights, where)
    if rows.scores.ndim != 1 or not len(rows.scores):
        raise ValueError(f"`labels`, `weights` and `where` must be (n,), not {rows.scores.shape}.")
    own, mass = StaticLoss("metric", metric), rows.mass()
    if not own.takes_weights and (mass is not None or groups is not None or method == "bca"):
        raise ValueError(
            "With `groups`, `weights`, `where` or BCa, `metric` must take `weights`, as in "
            "`lambda s, y, weights: roc_auc(s, y, weights=weights)`."
        )

    filled = [each.fill_masked(each.scores, 0) for each in models]
    labels = as_float(rows.fill_masked(rows.positive, True))
    weights = np.ones(len(labels)) if mass is None else as_float(mass)
    if method == "adjusted" and is_traced(rows.weights):
        weights = without_derivative(weights, _NO_DERIVATIVE)
    # Narrowed, a score could cross the metric's threshold, and the bounds miss the estimate.
    x64 = default_float().itemsize == 8 or any(model.needs_x64() for model in models)
    results = [_estimate(own, each, labels, weights, x64) for each in filled]
    for model, each, result in zip(models, filled, results, strict=True):
        valid &= namespace(model.valid).all(model.valid)
        valid &= own.takes_weights or _require_no_own_rows(own, each, labels, result, x64)
    estimate = contrast(results)
    size = sum(leaf.size for leaf in jax.tree.leaves(estimate))
    if resamples * size > _MOST_RESULTS:
        raise ValueError(
            f"`resamples` times the numbers that `metric` gives can be at most {_MOST_RESULTS:,}, "
            f"not {resamples:,} x {size:,}."
        )
    # The weights of several resamples of one row would be taken for a column.
    stacks = len(labels) > 1 and own.keeps_conventions
    plan = Plan(own, resamples, method, bool(stratified), rows.weights is not None, stacks)
    inputs = typed_key(key), filled, labels, weights, Units.read(rows, groups)
    keys = [score_keys(each.narrowed()) for each in models]
    # NumPy has no autodiff for BCa, and is no use to a metric that answers in JAX.
    cost = max(map(plan.work, filled)) if method != "bca" and namespace(results) is np else np.inf
    dtype = default_float()

    def run(stage: Callable[[Any], Any], measurements: int) -> Any:
        with jax.enable_x64(x64):
            engine = choose_engine(measurements * cost, HostLimit.RESAMPLES, inputs, level)
            try:
                return stage(engine)
            except _WRONG_ENGINE:
                if cost == np.inf or is_transformed() or not in_host_memory((inputs, level)):
                    raise
                return stage(jnp if engine is np else np)

    def resample(engine: Any) -> tuple[Sample, Array]:
        sample = prepare(*move(inputs, engine), plan=plan)
        return sample, measure_resamples(sample, plan, "bootstrap" if progress else None)

    resampled = run(resample, resamples)

    def bound(engine: Any) -> tuple:
        (sample, values), more = move((resampled, (estimate, level)), engine)
        adjusted = method == "adjusted" and size > 0
        probes = measure_unseen(sample, move(keys, engine), plan, size) if adjusted else None
        *ends, undefined = _bounds(sample, values, probes, *more, plan=plan)
        return jax.tree.map(lambda end: end.astype(dtype), ends), undefined

    ends, undefined = run(bound, PROBES * len(models))
    low, high = jax.tree.map(lambda end: nan_unless(end, valid), ends)
    interval = Interval(estimate=estimate, low=low, high=high, undefined=undefined)
    return like_scores(interval, scores)


def like_scores(result: T, scores: PerExample) -> T:
    """All in JAX arrays if the scores are one, or if any part is traced. Else all in NumPy."""
    if isinstance(scores, jax.Array) or is_traced(result):
        return to_device(result)
    return jax.tree.map(lambda a: (as_float(a) if is_float(a) else a)[()], fetch(result))


def _estimate(metric: StaticLoss, scores: Array, labels: Array, weights: Any, x64: bool) -> Any:
    """Host data goes to the metric as it is, and as JAX arrays if the metric cannot take that."""

    def read_only(array: Array) -> Array:  # `weights *= 2` would change it, unlike one of JAX's.
        return np.broadcast_to(array, array.shape) if isinstance(array, np.ndarray) else array

    arrays = scores, labels, weights if metric.takes_weights else None
    with contextlib.suppress(*_WRONG_ENGINE), np.errstate(all="ignore"):
        return metric.measure(*jax.tree.map(read_only, arrays))
    dtype = default_float()
    with jax.enable_x64(x64):
        result = metric.measure(*to_device(arrays))
        return jax.tree.map(lambda a: a.astype(dtype) if is_float(a) else a, to_device(result))


def _require_no_own_rows(
    metric: StaticLoss, scores: Array, labels: Array, result: Any, x64: bool
) -> Any:
    """Drawn rows would be out of line with an array that the metric holds, such as a mask.

    Such a metric minds both the order of the rows and their number. Others may mind one of them.
    """

    def of_rows(index: np.ndarray) -> Any:
        return _estimate(metric, scores[..., index], labels[index], None, x64)

    rows = len(labels)
    shuffled = of_rows(np.random.default_rng(0).permutation(rows))
    same: Any = True
    for pair in zip(*fetch([jax.tree.leaves(each) for each in (result, shuffled)]), strict=True):
        same &= namespace(pair).allclose(*pair, rtol=1e-4, atol=1e-6, equal_nan=True)
    if known_or(same, False):
        return True
    with contextlib.suppress(*_WRONG_ENGINE):
        of_rows(np.arange(rows + 1) % rows)
        return True
    return require(
        same,
        "`metric` holds an array with an entry for each row, which the drawn rows would not match. "
        "Let it take `weights`, as in `lambda s, y, weights: roc_auc(s, y, weights=weights, "
        "where=mask)`. The rows then keep their places.",
    )


@program("plan")
def _bounds(
    sample: Sample, values: Array, probes: Array | None, like: Any, level: Array, *, plan: Plan
) -> tuple:
    """The two ends, and how many `values` are NaN, each in the structure of `like`."""
    xp, (leaves, structure) = namespace(values), jax.tree.flatten(like)
    values, level = values.T, level.astype(float)
    tails = xp.broadcast_to(xp.stack([1 - level, 1 + level]) / 2, (len(values), 2))
    if plan.method == "bca":
        measure = functools.partial(plan.measure, sample.scores, sample.labels)
        acceleration = acceleration_of(measure, sample.weights, sample.strata, sample.units)
        tails = corrected_tails(tails, values, measure(sample.weights), acceleration)
    if probes is None:
        ends = quantiles(values, tails)
    else:
        estimate = xp.concatenate([leaf.astype(values.dtype).ravel() for leaf in leaves])
        classes = xp.stack(by_class(sample.labels > 0, sample.weights))
        counts = sample.units.effective_count(xp.concatenate([sample.weights[None], classes]))
        ends = adjusted_ends(values, probes, estimate, level, counts, plan.stratified)
    if sample.units.groups is not None:  # The resamples of one group show no spread.
        ends = nan_unless(ends, sample.strata.both_strata > 1)

    def rebuild(flat: Array) -> Any:
        parts = xp.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1])
        shaped = (part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True))
        return jax.tree.unflatten(structure, shaped)

    return rebuild(ends[:, 0]), rebuild(ends[:, 1]), rebuild(xp.isnan(values).sum(-1, np.int32))
