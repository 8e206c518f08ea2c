"""Every fold and every setting of a study: checked, run and explained."""

import contextlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    default_float,
    fetch,
    is_sharded,
    is_traced,
    is_transformed,
    on_mesh,
    to_device,
)
from jaxclf._core.base import (
    Array,
    ArrayLike,
    Fit,
    Listed,
    Metric,
    PerRow,
    Run,
    SciPySparse,
    Stacked,
    warn_unconverged,
    warnings_held,
)
from jaxclf._core.frames import FrameNeeded, as_frame, learning_by_fold
from jaxclf._core.inputs import (
    Folds,
    StaticFunction,
    StaticLoss,
    as_array,
    check_count,
    check_table,
    fit_for_jax,
    is_sparse,
    paired,
    read_folds,
    refuse_beyond_jax,
)
from jaxclf.metrics import roc_auc
from jaxclf.training._studies._study import (
    CrossValidation,
    StudyPlan,
    StudyRows,
    as_jax,
    run_study,
)


@paired
@on_mesh
def cross_validate(
    fit: Callable[..., Fit | Run],
    x: Stacked | SciPySparse | tuple[Stacked, ...],
    labels: PerRow,
    *,
    folds: Bool[Array, "*repeats folds n"] | Folds | Any,
    grid: Mapping[str, Listed | Sequence[Any]] | None = None,
    static: Collection[str] = (),
    metric: Metric | Mapping[str, Metric] = roc_auc,
    batch_size: int = 1,
    weights: PerRow | None = None,
    where: PerRow | None = None,
    progress: bool = True,
) -> CrossValidation:
    """Fit without each fold, at each setting, and measure on that fold.

    Args:
        fit: called as `fit(x, labels, weights=, where=, **setting)`, to give a `Fit` or a `Run`.
            It never sees a held-out row: masked copies of training rows stand in their places.
            Bind its other options with `functools.partial`; a bound `offset` is added to the
            held-out scores, and one inside `fit` is refused unless its model adds it. A small
            or sparse study calls it untraced, so wrap one that is written in JAX in
            `jax.jit`. A large one compiles the same `fit` and `metric` once. If it has the option
            `start=None` and one `x`, each setting starts from the model of the last.
        x: `(n, ...)`, or a tuple of such arguments, as `(rows, columns)` for a factorisation; a
            SciPy sparse matrix, which `fit` gets as CSR; or a frame, for which each fit learns its
            `encoder` again from its own training rows. A frame of numbers becomes an array, unless
            `fit` has the option `encoder`, hands it to an `Encoder`, or names its columns in
            `penalty_factor`. Otherwise `fit` gets a frame with its own index, and NumPy arrays.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}, which `fit` and `metric` get as 0.0 and 1.0.
        folds: `(folds, n)` or `(repeats, folds, n)` masks of held-out rows, for which all others
            are trained on; a `Folds`; or a scikit-learn splitter, or the splits that it gives.
        grid: the values to try for each named option. All their combinations are tried. None fits
            once for each fold.
        static: the options of `fit` that cannot be traced. Each value compiles its own fit. Those
            annotated as `int`, such as `k`, and those that are not numbers are static anyway.
        metric: a function of `(scores, labels, weights=)`, or a dict of them. Rows that are not
            held out have weight 0. If its first argument is named `probabilities`, it gets
            `predict_proba`. A small study leaves out the rows that are not held out, if the model
            has `Faces` and the metric `keeps_conventions`.
        batch_size: how many settings to fit at once. Memory grows with this, and not with the grid.
        weights: `(n,)`, for the fits and the metrics. None gives each row weight 1.
        where: `(n,)`, True for the rows that take any part. None keeps all.
        progress: show a bar if an untraced study takes more than two seconds.

    Returns:
        A `CrossValidation`, with held-out `metrics` of shape `(..., folds)` and `scores` of shape
        `(..., n)`. The leading axes are one for each name in `grid`, then any repeats.

    Raises:
        ValueError: if `folds` or `grid` is malformed, a fold tests on rows that it trains on, the
            shapes do not match, a label is not binary, or a weight is negative or not finite; or if
            `fit` refuses its input. Under `jit`, invalid values give NaN instead.

    Warns:
        ConvergenceWarning: if a fit of an untraced study does not converge, or its metric is NaN.

    >>> import jax
    >>> from jaxclf import datasets, scorers, training
    >>> x, bought = datasets.caravan()
    >>> folds = training.stratified_folds(jax.random.key(0), bought)
    >>> grid = {"l2": [1, 100, 1e5]}
    >>> study = training.cross_validate(scorers.fit_logistic, x, bought, folds=folds, grid=grid)
    >>> print(study.metrics.mean(axis=-1).argmax(), study.scores.shape)
    1 (3, 5822)
    """
    frame = as_frame(x)
    parts = x if isinstance(x, tuple) else (x,) if frame is None else (np.zeros(len(frame)),)
    tables = [
        check_table(part, labels, weights, where, matrix=False, sparse=True) for part in parts
    ]
    table = tables[0]
    refuse_beyond_jax(table.weights)
    folds, disjoint = read_folds(folds, table.positive)
    declared = StaticFunction(fit)
    usage = "fit(x, labels, *, weights, where, **setting)"
    declared.require_arguments("fit", usage, len(parts) + 1, "weights", "where", *(grid or ()))
    declared.refuse_overridden("fit", weights=weights, where=where)
    named = metric.items() if isinstance(metric, Mapping) else [(None, metric)]
    metrics = tuple((name, _check_metric(each, weights)) for name, each in named)
    static = {*([static] if isinstance(static, str) else static), *_shape_options(declared)}
    values = {name: _read_values(name, each, name in static) for name, each in (grid or {}).items()}
    fixed = tuple((name, each) for name, each in values.items() if isinstance(each, tuple))
    numbers = {name: each for name, each in values.items() if not isinstance(each, tuple)}
    # A factorisation's optimum depends on its start, so its settings stay independent.
    warm = declared.defaults.get("start", False) is None and len(parts) == 1
    batch_size = min(check_count("batch_size", batch_size), math.prod(map(len, numbers.values())))
    plan = StudyPlan(fit, metrics, tuple(values), fixed, batch_size, warm)
    live = np.ones(len(table.positive), bool) if table.where is None else table.where
    offset: Any = declared.bound.get("offset")
    offset = as_array("offset", offset) if np.shape(offset) == live.shape else None
    targets = table.positive.astype(default_float())
    rows = StudyRows((), targets, None if weights is None else table.weights, live, offset)
    grid_size = math.prod(map(len, values.values()))
    fits = grid_size * math.prod(folds.test.shape[:-1])

    check_count(
        "grid",
        grid_size,
        each=folds.test.size // folds.test.shape[-2],
        advice="Try fewer settings at a time.",
    )

    def run(rows: StudyRows, plan: StudyPlan) -> CrossValidation:
        with warnings_held():
            arguments = folds, numbers, table.valid & disjoint
            study = run_study(rows, *arguments, plan, fits if progress else None)
        if not is_traced(study):
            _explain(plan, rows, folds, values, study)
        return study

    def on_arrays(*parts: Any) -> CrossValidation:
        own = rows._replace(inputs=tuple(fit_for_jax(p, 1e-4, table.weights > 0) for p in parts))
        work = fits * max(own.inputs[0].size, 1e5)
        if choose_engine(work, HostLimit.STUDY, own, folds, numbers) is np:
            declare = all(each.keeps_conventions for _, each in metrics)
            small = plan._replace(tested=int(folds.test.sum(axis=-1).max()) if declare else 0)
            return run(fetch(own)._replace(inputs=as_jax(own.inputs)), small)
        return run(to_device(own), plan._replace(compiled=True))

    if frame is None and not any(map(is_sparse, parts)):
        return on_arrays(*(each.x for each in tables))
    traced = is_transformed() or is_sharded((rows, folds))
    if frame is None and traced:
        raise ValueError(
            "The rows of a sparse `x` cannot be traced or sharded. Call `cross_validate` outside "
            "`jit`, or make it dense with `.toarray()`."
        )
    if frame is None:
        return run(fetch(rows)._replace(inputs=as_jax(tuple(each.x for each in tables))), plan)
    if (traced or "encoder" not in declared.defaults) and frame.holds_only_numbers():
        with contextlib.suppress(FrameNeeded):  # Unless `fit` turns out to need the names.
            return on_arrays(as_array("x", cast(Stacked, x), kept=table.where))
    if traced:
        raise ValueError(
            "Each fold learns its encoder from the frame, which cannot be traced. Call "
            "`cross_validate` outside `jit`, or pass it `Encoder(frame)(frame)`."
        )
    with learning_by_fold(np.asarray(table.weights) > 0):
        return run(fetch(rows)._replace(inputs=(x,)), plan)


def _check_metric(metric: Callable[..., Any], weights: Any) -> StaticLoss:
    checked = StaticLoss("metric", metric)
    checked.require_weights()
    checked.refuse_overridden("metric", weights=weights)
    # Bound, the study's own weights give way to each fold's.
    return (
        StaticLoss("metric", partial(metric, weights=None)) if checked.binds("weights") else checked
    )


def _shape_options(fit: StaticFunction) -> list[str]:
    options = fit.signature.parameters.values()
    return [option.name for option in options if option.annotation in (int, "int", int | None)]


def _read_values(name: str, values: ArrayLike, static: bool) -> Array | tuple:
    array = jnp.asarray(values) if is_traced(values) else np.asarray(values)
    if array.ndim != 1 or not len(array):
        raise ValueError(f"`grid[{name!r}]` must be a list of values to try, not {values!r}.")
    if static or array.dtype.kind not in "iuf":
        return tuple(values if isinstance(values, list | tuple) else array.tolist())
    return array


def _explain(
    plan: StudyPlan, rows: StudyRows, folds: Folds, values: dict, study: CrossValidation
) -> None:
    """Run the first failure again, untraced, so that it can raise or warn with its own cause."""
    converged = np.asarray(study.converged)
    gaps = [np.isnan(m).reshape(*converged.shape, -1) for m in jax.tree.leaves(study.metrics)]
    failed = np.any([gap.all(axis=-1) for gap in gaps], axis=0) if converged.all() else ~converged
    if not failed.any():
        return
    index = np.unravel_index(failed.argmax(), failed.shape)
    setting = {name: values[name][at] for name, at in zip(values, index, strict=False)}
    fold = jax.tree.map(lambda masks: masks[index[len(values) :]], fetch(folds))
    split = rows.split(fold)
    with warnings_held() as causes:
        model, _ = split.fit(plan.fit, setting)
    place = f"first at fold {index[-1]}" + "".join(f", {k}={v}" for k, v in setting.items())
    if not converged.all():
        cause = causes[-1] if causes else "Standardise the columns, or try it outside `jit`."
        warn_unconverged(f"{failed.sum()} fits did not converge, {place}. {cause}")
        return
    split.measure(plan, model)
    warn_unconverged(
        f"A metric is NaN for {failed.sum()} fits, {place}, as it is when a fold lacks a class. "
        "Use fewer folds, or measure the out-of-fold `scores` together."
    )
