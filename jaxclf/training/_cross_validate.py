"""Every fold and every setting of a study: one compiled program, or a loop if it is small."""

import contextlib
import dataclasses
import inspect
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float

from jaxclf._core.backend import (
    HostLimit,
    as_float,
    choose_engine,
    is_too_wide,
    is_traced,
    map_in_turn,
    move,
    namespace,
    on_mesh,
    program,
    scan,
    to_device,
)
from jaxclf._core.base import (
    Array,
    ArrayLike,
    Fit,
    Listed,
    Metric,
    PerRow,
    Stacked,
    warn_unconverged,
    warnings_held,
)
from jaxclf._core.inputs import as_array, check_count, check_table, is_ours, nan_unless, require
from jaxclf._core.solver import same_table
from jaxclf.metrics import roc_auc


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class CrossValidation:
    """Each array has an axis for each name in the grid, then one for repeats if there are any.

    Attributes:
        metrics: `(..., folds)`, on the held-out rows; a dict of them for a dict of metrics.
        scores: `(..., n)`, each row's score under the fit that held it out; NaN if none did.
        converged: `(..., folds)`.
    """

    metrics: chex.ArrayTree
    scores: Float[jax.Array, "*settings n"]
    converged: Bool[jax.Array, "*settings folds"]


@on_mesh
def cross_validate(
    fit: Callable[..., Fit],
    x: Stacked | tuple[Stacked, ...],
    labels: PerRow,
    *,
    folds: Bool[Array, "*repeats folds n"] | Listed,
    grid: Mapping[str, Listed | Sequence[Any]] | None = None,
    static: Collection[str] = (),
    metric: Metric | Mapping[str, Metric] = roc_auc,
    batch_size: int = 1,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> CrossValidation:
    """Fit without each fold, at each setting, and measure on that fold.

    Args:
        fit: called as `fit(x, labels, weights=, where=, **setting)`. Bind its other options with
            `functools.partial`. The same objects as `fit` and `metric` compile once. If it has
            the option `start=None`, each setting starts from the model of the one before.
        x: `(n, ...)`, or a tuple of such arguments, as `(rows, columns)` for a factorisation.
        labels: `(n,)`.
        folds: `(folds, n)` or `(repeats, folds, n)` masks of held-out rows.
        grid: the values to try for each named option. All their combinations are tried.
        static: the options of your own `fit` that cannot be traced. Each value compiles its own
            fit. jaxclf's, such as `k`, and options that are not numbers are static anyway.
        metric: a function of `(scores, labels, weights=, where=)`, or a dict of them. If its first
            argument is named `probabilities`, it gets `predict_proba`.
        batch_size: how many settings to fit at once. Memory grows with this, and not with the grid.
        weights: `(n,)`, for the fits and the metrics.
        where: `(n,)`, True for the rows that take any part.

    >>> import jax
    >>> from jaxclf import datasets, scorers, training
    >>> x, bought = datasets.caravan()
    >>> folds = training.stratified_folds(jax.random.key(0), bought)
    >>> grid = {"l2": [1, 100, 1e5]}
    >>> study = training.cross_validate(scorers.fit_logistic, x, bought, folds=folds, grid=grid)
    >>> print(study.metrics.mean(axis=-1).argmax(), study.scores.shape)
    1 (3, 5822)
    """
    check_count("batch_size", batch_size)
    tables = [
        check_table(part, labels, weights, where, matrix=False)
        for part in (x if isinstance(x, tuple) else (x,))
    ]
    table, inputs = tables[0], tuple(_keep_digits(each.x) for each in tables)
    folds = as_array("folds", folds)
    if folds.dtype != bool or folds.ndim not in (2, 3) or folds.shape[-1] != len(table.x):
        raise ValueError(
            f"`folds` must be bool masks of shape (folds, {len(table.x)}), such as "
            f"`stratified_folds` gives, not {folds.dtype} of shape {folds.shape}."
        )
    disjoint = require(
        (folds.sum(axis=-2) <= 1).all(),
        "`folds` must be True for held-out rows, and hold each out once at most. For test sets "
        "that overlap, use the shape (repeats, 1, n).",
    )
    static = {*([static] if isinstance(static, str) else static), *_shape_options(fit)}
    values = {name: _read_values(name, each, name in static) for name, each in (grid or {}).items()}
    fixed = tuple((name, each) for name, each in values.items() if isinstance(each, tuple))
    numbers = {name: each for name, each in values.items() if not isinstance(each, tuple)}
    named = tuple(metric.items()) if isinstance(metric, Mapping) else metric
    plan = _Plan(fit, named, tuple(values), fixed, batch_size)
    live = np.ones(len(table.x), bool) if table.where is None else table.where
    rows = _Rows(inputs, table.positive, None if weights is None else table.weights, live)
    fits = math.prod(map(len, values.values())) * math.prod(folds.shape[:-1])
    # Another function might not take NumPy arrays, or might compile at every call.
    work = fits * max(table.x.size, 1e5) if is_ours(fit) else np.inf
    arguments = rows, folds, numbers, table.valid & disjoint
    engine = choose_engine(work, HostLimit.STUDY, arguments)
    with warnings_held():
        study = to_device(_study(*move(arguments, engine), plan=plan))
    if not is_traced(study):
        _explain(plan, rows, folds, values, study)
    return study


class _Plan(NamedTuple):
    fit: Callable[..., Fit]
    metric: Metric | tuple[tuple[str, Metric], ...]
    names: tuple[str, ...]
    static: tuple[tuple[str, tuple], ...]
    batch_size: int


class _Rows(NamedTuple):
    inputs: tuple[Array, ...]
    labels: Array
    weights: Array | None
    where: Array

    def fit_without(self, held_out: Array, fit: Callable[..., Fit], setting: dict) -> Fit:
        kept = self.where & ~held_out
        return fit(*self.inputs, self.labels, weights=self.weights, where=kept, **setting)


def _shape_options(fit: Callable[..., Fit]) -> list[str]:
    """Those of jaxclf's own fits. NumPy would take them either way, so XLA must too."""
    options = inspect.signature(fit).parameters.values() if is_ours(fit) else ()
    return [option.name for option in options if option.annotation is int]


def _read_values(name: str, values: ArrayLike, static: bool) -> Array | tuple:
    array = jnp.asarray(values) if is_traced(values) else np.asarray(values)
    if array.ndim != 1 or not len(array):
        raise ValueError(f"`grid[{name!r}]` must be a list of values to try, not {values!r}.")
    if static or array.dtype.kind not in "iuf":
        return tuple(values if isinstance(values, list | tuple) else array.tolist())
    return array


def _keep_digits(x: Array) -> Array:
    """Refuse a column that `jit` would flatten, such as timestamps in float64."""
    if is_too_wide(x):
        columns = x.reshape(len(x), -1)
        low, high = np.fmin.reduce(columns).astype(float), np.fmax.reduce(columns).astype(float)
        reach = np.maximum(abs(low), abs(high))
        lost = (low < high) & (high - low < 1e-3 * reach) & (reach < np.inf)
        if lost.any():
            raise ValueError(
                f"Column {lost.argmax()} of `x` lies too far from 0 for float32 to hold its "
                "differences. Subtract its mean, or switch x64 on."
            )
        if x.dtype.kind in "iu" and reach.max(initial=0) >= 2**31:
            return x.astype(float)
    return x


@program("plan")
def _study(
    rows: _Rows, folds: Array, numbers: dict[str, Array], valid: Array, *, plan: _Plan
) -> CrossValidation:
    xp = namespace(folds)
    shape = tuple(map(len, numbers.values()))
    count, places = math.prod(shape), np.indices(shape).reshape(len(shape), math.prod(shape))
    settings = {name: numbers[name][at] for name, at in zip(numbers, places, strict=True)}

    def trials(fixed: dict) -> CrossValidation:
        repeats = folds.reshape(-1, *folds.shape[-2:])
        each = map_in_turn(
            lambda masks: _one_repeat(plan, rows, masks, count, settings, fixed), repeats
        )
        return jax.tree.map(lambda part: part.swapaxes(0, 1) if folds.ndim == 3 else part[0], each)

    static = dict(plan.static)
    choices = itertools.product(*static.values())
    results = [trials(dict(zip(static, choice, strict=True))) for choice in choices]
    axes = static | numbers

    def arrange(*parts: Array) -> Array:
        whole = xp.stack(parts).reshape(*map(len, axes.values()), *parts[0].shape[1:])
        return xp.moveaxis(whole, [list(axes).index(name) for name in plan.names], range(len(axes)))

    study = jax.tree.map(arrange, *results)
    metrics, scores = jax.tree.map(
        lambda v: nan_unless(as_float(v), valid), (study.metrics, study.scores)
    )
    return CrossValidation(metrics=metrics, scores=scores, converged=study.converged & valid)


def _one_repeat(
    plan: _Plan, rows: _Rows, masks: Array, count: int, settings: dict, fixed: dict
) -> CrossValidation:
    """The results have an axis for the `count` settings, and then one for the folds."""
    xp = namespace(masks)

    def one_fold(scores: Any, held_out: Array) -> tuple[Any, tuple]:
        scalings: dict = {}

        def trial(start: Any, item: tuple) -> tuple[Any, tuple]:
            warm = {} if start is None else {"start": start}
            with same_table(scalings) if xp is np else contextlib.nullcontext():
                fit = rows.fit_without(held_out, plan.fit, item[1] | fixed | warm)
            own = fit.model(*rows.inputs)
            measured = _measure(plan, rows, fit.model, own, held_out & rows.where)
            own, *results = move((own, measured, fit.converged), xp)
            return fit.model, (as_float(own), *results)

        items, batch = (
            (xp.arange(count), settings),
            min(plan.batch_size, count) if xp is not np else 1,
        )
        start = inspect.signature(plan.fit).parameters.get("start")
        if batch == 1 and start is not None and start.default is None:
            _, (own, *results) = scan(trial, _first_start(trial, items), items)
        elif batch > 1:
            own, *results = lax.map(lambda item: trial(None, item)[1], items, batch_size=batch)
        else:
            own, *results = map_in_turn(lambda item: trial(None, item)[1], items)
        return xp.where((held_out & rows.where)[None], own, scores), tuple(results)

    scores, results = scan(one_fold, xp.full((count, masks.shape[1]), np.nan, float), masks)
    metrics, converged = jax.tree.map(lambda part: part.swapaxes(0, 1), results)
    return CrossValidation(metrics=metrics, scores=scores, converged=converged)


def _first_start(trial: Callable[[Any, tuple], tuple], items: tuple) -> Any:
    """No model; but a traced loop must carry one from the start, so it gets one of zeros."""
    if not is_traced(items):
        return None
    shapes, _ = jax.eval_shape(trial, None, jax.tree.map(lambda values: values[0], items))
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


def _measure(plan: _Plan, rows: _Rows, model: Any, scores: Array, held_out: Array) -> Any:
    def one(metric: Callable[..., Any]) -> Any:
        wants_shares = "probabilities" in inspect.signature(metric).parameters
        given = model.predict_proba(*rows.inputs) if wants_shares else scores
        arrays = rows.labels, rows.weights, held_out
        labels, weights, where = arrays if is_ours(metric) else to_device(arrays)
        try:
            return metric(given, labels, weights=weights, where=where)
        except ValueError as error:
            advice = "A metric gets scores, unless its first argument is named `probabilities`."
            raise ValueError(f"In `metric`: {error} {advice}") from None

    return one(plan.metric) if callable(plan.metric) else {k: one(m) for k, m in plan.metric}


def _explain(plan: _Plan, rows: _Rows, folds: Array, values: dict, study: CrossValidation) -> None:
    """Run the first failure again, untraced, so that it can raise or warn with its own cause."""
    converged = np.asarray(study.converged)
    gaps = [np.isnan(m).reshape(*converged.shape, -1) for m in jax.tree.leaves(study.metrics)]
    failed = np.any([gap.all(axis=-1) for gap in gaps], axis=0) if converged.all() else ~converged
    if not failed.any():
        return
    index = np.unravel_index(failed.argmax(), failed.shape)
    setting = {name: values[name][at] for name, at in zip(values, index, strict=False)}
    held_out = folds[index[len(values) :]]
    with warnings_held() as causes:
        model = rows.fit_without(held_out, plan.fit, setting).model
    place = f"first at fold {index[-1]}" + "".join(f", {k}={v}" for k, v in setting.items())
    if not converged.all():
        cause = causes[0] if causes else "Standardise the columns, or switch x64 on."
        warn_unconverged(f"{failed.sum()} fits did not converge, {place}. {cause}")
        return
    _measure(plan, rows, model, model(*rows.inputs), held_out & rows.where)
    warn_unconverged(
        f"A metric is NaN for {failed.sum()} fits, {place}, as it is when a fold lacks a class. "
        "Use fewer folds, or measure the out-of-fold `scores` together."
    )
