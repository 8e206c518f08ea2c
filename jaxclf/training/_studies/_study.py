"""The fits of a cross-validation, one after another."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxclf._core.backend import (
    Tile,
    as_float,
    default_float,
    fetch,
    in_host_memory,
    indexed,
    is_sharded,
    is_traced,
    is_transformed,
    join_tiles,
    map_in_turn,
    namespace,
    scan,
    to_device,
)
from jaxclf._core.base import Array, ArrayTree, Fit, Run
from jaxclf._core.faces import Faces, ShareModel
from jaxclf._core.inputs import Folds, StaticLoss, nan_unless
from jaxclf._core.loop import progress_bar
from jaxclf._core.order import running_total

T = TypeVar("T")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class CrossValidation:
    """The held-out results of `cross_validate`.

    Each array has an axis for each name in the grid, then one for repeats if there are any.

    Attributes:
        metrics: `(..., folds)`, on the held-out rows; a dict of them for a dict of metrics.
        scores: `(..., n)`, each row's score under the last fit that held it out; NaN if none did.
        converged: `(..., folds)`, whether each `Fit` reached its optimum, or each `Run` did not
            diverge.

    >>> import jax
    >>> from jaxclf import scorers, training
    >>> x, labels = [1.0, 2.0, 3.0, 4.0], [0, 0, 1, 1]
    >>> folds = training.stratified_folds(jax.random.key(0), labels, folds=2)
    >>> study = training.cross_validate(scorers.fit_logistic, x, labels, folds=folds)
    >>> print(study.metrics, study.converged, study.scores.shape)
    [1. 1.] [ True  True] (4,)
    """

    metrics: ArrayTree
    scores: Float[jax.Array, "*settings n"]
    converged: Bool[jax.Array, "*settings folds"]


class StudyPlan(NamedTuple):
    fit: Callable[..., Fit | Run]
    metrics: tuple[tuple[str | None, StaticLoss], ...]
    """A lone one has no name."""
    names: tuple[str, ...]
    static: tuple[tuple[str, tuple], ...]
    batch_size: int
    warm: bool
    """Whether each setting starts from the model of the one before."""
    compiled: bool = False
    """If not, `fit` is called untraced, and chooses its own engine."""
    tested: int = 0
    """If the metrics can do without the other rows, the most that a fold holds out."""


class StudyRows(NamedTuple):
    inputs: tuple[Any, ...]
    labels: Array
    weights: Array | None
    where: Array
    offset: Array | None

    def split(self, fold: Folds, tested: int = 0) -> "Split":
        """Masked copies of a fold's training rows stand in for all the others.

        Shapes then stay as they are, so one program serves every fold.
        """
        kept, held_out = (fetch(self.where) & mask for mask in (fold.train, fold.test))
        index, xp = _stand_ins(kept), namespace(kept, self.weights)
        inputs = tuple(_take_rows(part, index) for part in self.inputs)
        weights = None if self.weights is None else xp.where(kept, self.weights, 0)
        training = _take_rows(self.labels, index), weights, kept
        counts = xp.where(held_out, 1.0 if self.weights is None else self.weights, 0.0)
        # A frame's library works with NumPy's arrays.
        training = as_jax(training) if isinstance(inputs[0], jax.Array) else training
        split = Split(self, inputs, training, held_out, as_jax((self.labels, counts)))
        if not (tested and held_out.any()):
            return split
        index, real = (
            np.resize(np.flatnonzero(held_out), tested),
            np.arange(tested) < held_out.sum(),
        )
        rows = jax.tree.map(lambda array: _take_rows(array, index), self)
        testing = as_jax((rows.labels, np.where(real, counts[index], 0)))
        return split._replace(alone=Split(rows, (), (), real, testing))


class Split(NamedTuple):
    rows: StudyRows
    inputs: tuple[Any, ...]
    training: tuple
    """The labels, weights and mask that `fit` gets with those inputs."""
    held_out: Array
    testing: tuple
    """The labels and weights that a metric gets."""
    alone: "Split | None" = None
    """The held-out rows, repeated up to a length that all folds share."""

    def fit(self, fit: Callable[..., Fit | Run], setting: dict) -> tuple[Any, Array]:
        """The model, and whether it can be trusted."""
        labels, weights, where = (
            each.copy() if isinstance(each, np.ndarray) else each for each in self.training
        )
        result: Any = fit(*self.inputs, labels, weights=weights, where=where, **setting)
        if hasattr(result, "diverged"):
            return result.model, ~fetch(result.diverged)
        if not hasattr(result, "converged"):
            raise ValueError(
                f"`fit` must return a `Fit` or a `Run`, not a {type(result).__name__}."
            )
        return result.model, result.converged

    def measure(self, plan: StudyPlan, model: Any) -> tuple[Array, Any]:
        """`(n,)` scores, of which only the held-out rows' count, and their metrics."""
        if self.alone is not None and isinstance(model, Faces):
            own, found = self.alone.measure(plan, model)
            return own[self.held_out.cumsum() - 1], found
        inputs, offset = self.rows.inputs, self.rows.offset
        if offset is None and getattr(model, "needs_offset", False):
            raise ValueError(
                "`fit` gave its model an `offset`, which the held-out scores need too. Bind it to "
                "`fit`, as in `functools.partial(fit_logistic, offset=offset)`."
            )
        scores = fetch(model(*inputs))
        scores = scores if offset is None else scores + offset.astype(scores.dtype)

        def one(metric: StaticLoss) -> Any:
            given, options = scores, dict[str, Any]()
            if metric.takes_probabilities and offset is not None:
                given, options = metric.as_probabilities(scores)
            elif metric.takes_probabilities and _has_log_odds(model):
                given, options = metric.as_probabilities(model._calibrated(as_jax(scores)))
            elif metric.takes_probabilities:
                given = model.predict_proba(*inputs)
            # A weight of 0 would not hide a NaN.
            given, held_out = fetch((given, self.held_out))
            given = namespace(given, held_out).where(held_out, given, np.zeros((), given.dtype))
            if given.dtype != float or not metric.takes_probabilities:  # Near 1, they need float64.
                given = as_jax(given)
            try:
                return metric.measure(given, *self.testing, **options)
            except ValueError as error:
                advice = "A metric gets scores, unless its first argument is named `probabilities`."
                raise ValueError(f"In `metric`: {error} {advice}") from None

        measured = {name: one(metric) for name, metric in plan.metrics}
        return scores.astype(default_float()), measured.get(None, measured)


def _has_log_odds(model: Any) -> bool:
    """Not if its probabilities come first, or it has no `Faces`."""
    return hasattr(model, "_calibrated") and not isinstance(model, ShareModel)


def _stand_ins(kept: Array) -> Array:
    """Each kept row's own number, and for the others, those of kept rows spread over the table."""
    xp, rows = namespace(kept), len(kept)
    own, before = xp.arange(rows, dtype=np.int32), running_total(kept)
    listed = indexed(xp.zeros_like(own))[xp.where(kept, before[:-1], rows)].set(own, mode="drop")
    turn = as_float(own - before[:-1]) / as_float(xp.maximum(rows - before[-1], 1))
    return xp.where(kept, own, listed[(turn * as_float(before[-1] - 1)).astype(np.int32)])


def _take_rows(rows: Any, index: Array) -> Any:
    if isinstance(rows, jax.Array) and in_host_memory((rows, index)):
        return as_jax(fetch(rows).take(fetch(index), axis=0))  # JAX would compile.
    if isinstance(rows, jax.Array | np.ndarray):
        return rows[index]
    if hasattr(rows, "iloc"):  # Repeated names of rows would break a join or an assignment.
        return rows.take(index).set_axis(rows.index)
    return rows.take(index) if hasattr(rows, "take") else rows[index]


def as_jax(tree: T) -> T:
    """Host arrays as JAX's, but still in host memory, so that a fit may yet choose NumPy."""
    try:
        host = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # `JAX_PLATFORMS` leaves the CPU out.
        return to_device(tree)
    with jax.default_device(host):
        return to_device(tree)


def run_study(
    rows: StudyRows, folds: Folds, numbers: dict, valid: Any, plan: StudyPlan, total: int | None
) -> CrossValidation:
    """Python drives the fits if it can, so that Ctrl-C is heard. A bar counts them to `total`."""
    arguments = folds, numbers, valid
    if is_transformed() or is_traced(rows, arguments) or is_sharded((rows, arguments)):
        return _compiled_study(rows, *to_device(arguments), plan=plan)
    with progress_bar("cross_validate" if total else None, total, "fit") as bar:
        return to_device(_study(rows, *fetch(arguments), plan, bar.update))


@jax.jit(static_argnames="plan")
def _compiled_study(rows: StudyRows, *arguments: Any, plan: StudyPlan) -> CrossValidation:
    folds, numbers, valid = arguments
    return _study(rows, folds, numbers, valid, plan, lambda fits: None)


def _study(
    rows: StudyRows, folds: Folds, numbers: dict, valid: Any, plan: StudyPlan, tick: Callable
) -> CrossValidation:
    xp = namespace(folds)
    shape = tuple(map(len, numbers.values()))
    count, places = math.prod(shape), np.indices(shape).reshape(len(shape), math.prod(shape))
    items = xp.arange(count), {k: numbers[k][at] for k, at in zip(numbers, places, strict=True)}

    def trials(fixed: tuple) -> CrossValidation:
        def one_fold(scores: Array, fold: Folds) -> tuple[Array, tuple]:
            split = rows.split(fold, plan.tested)
            own, *results = _try_settings(split, items, plan, fixed, tick)
            return xp.where(split.held_out[None], own, scores), tuple(results)

        def one_repeat(masks: Folds) -> CrossValidation:
            unscored = xp.full((count, masks.test.shape[1]), np.nan, default_float())
            scores: Any
            scores, results = scan(one_fold, unscored, masks)
            metrics, converged = jax.tree.map(lambda part: part.swapaxes(0, 1), results)
            return CrossValidation(metrics=metrics, scores=scores, converged=converged)

        each = map_in_turn(one_repeat, jax.tree.map(lambda m: m.reshape(-1, *m.shape[-2:]), folds))
        return jax.tree.map(
            lambda part: part.swapaxes(0, 1) if folds.test.ndim == 3 else part[0], each
        )

    static = dict(plan.static)
    choices = itertools.product(*static.values())
    results = [trials(tuple(zip(static, choice, strict=True))) for choice in choices]
    axes = static | numbers

    def arrange(*parts: Array) -> Array:
        whole = xp.stack(parts).reshape(*map(len, axes.values()), *parts[0].shape[1:])
        return xp.moveaxis(whole, [list(axes).index(name) for name in plan.names], range(len(axes)))

    study = jax.tree.map(arrange, *results)
    metrics, scores = jax.tree.map(
        lambda v: nan_unless(as_float(v), valid), (study.metrics, study.scores)
    )
    return CrossValidation(metrics=metrics, scores=scores, converged=study.converged & valid)


def _try_settings(
    split: Split, items: tuple, plan: StudyPlan, fixed: tuple, tick: Callable
) -> tuple:
    """The scores, metrics and verdicts of one fold, with an axis for the settings."""
    xp, count = namespace(split.held_out), len(items[0])
    run = _compiled_trial if plan.compiled else _trial
    trial = functools.partial(run, split, plan=plan, fixed=fixed)

    def onward(start: Any, item: tuple) -> tuple[Any, tuple]:
        model, results = trial(item, start)
        results = fetch(results)
        tick(1)
        return model, results

    def together(tile: Tile) -> tuple:
        results = fetch(_trials_at_once(split, tile.of(items), plan=plan, fixed=fixed))
        tick(tile.size)
        return results

    if min(plan.batch_size, count) > 1 and plan.compiled:
        return join_tiles(together, count, plan.batch_size, xp)
    start = None
    if plan.warm and plan.compiled:  # One program then serves the first fit too.
        shapes, _ = jax.eval_shape(trial, jax.tree.map(lambda values: values[0], items), None)
        start = to_device(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))
    return scan(onward, start, items)[1]


def _trial(
    split: Split, item: tuple, start: Any, *, plan: StudyPlan, fixed: tuple
) -> tuple[Any, tuple]:
    """The model for the next fit to start from, if it can, and this fit's results."""
    warm = {} if start is None else {"start": start}
    model, converged = split.fit(plan.fit, as_jax(item[1]) | dict(fixed) | warm)
    return model if plan.warm else None, (*split.measure(plan, model), converged)


_compiled_trial = jax.jit(_trial, static_argnames=("plan", "fixed"))


@jax.jit(static_argnames=("plan", "fixed"))
def _trials_at_once(split: Split, items: tuple, **static: Any) -> tuple:
    return jax.vmap(lambda item: _compiled_trial(split, item, None, **static)[1])(items)
