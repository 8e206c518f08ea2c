"""Logistic regression along a path of penalties."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxclf._core.backend import (
    fetch,
    is_traced,
    is_transformed,
    map_in_turn,
    namespace,
    on_mesh,
    to_device,
)
from jaxclf._core.base import (
    Array,
    Features,
    Listed,
    PerRow,
    Reason,
    Scalar,
    SciPySparse,
    warn_unconverged,
)
from jaxclf._core.design import scale_table
from jaxclf._core.frames import Encoder, as_frame, encode_for_fit, learning_by_fold
from jaxclf._core.inputs import (
    Folds,
    Table,
    as_array,
    check_count,
    check_option,
    check_share,
    check_table,
    paired,
    read_folds,
    require,
    require_both_classes,
)
from jaxclf._core.loop import progress_bar
from jaxclf.scorers._linear._checks import (
    check_columns,
    check_max_steps,
    check_offset,
    check_penalty_factor,
    for_solver,
)
from jaxclf.scorers._linear._model import Linear
from jaxclf.scorers._linear._path_solver import solve_path
from jaxclf.scorers._linear._solution import FAILURES, as_linear


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class LogisticPath:
    """Fits at falling penalties. The last four fields are None unless there were `folds`.

    Attributes:
        penalties: `(count,)`, per row, as glmnet's lambda.
        models: a stack of `Linear` models, with `coef` of shape `(count, d)`, fitted on all rows.
        converged: `(count,)`, whether that fit and each fold's reached its optimum.
        log_loss: `(count,)`, the mean over all held-out rows.
        standard_error: `(count,)`, of that mean, from the spread of the folds. Repeats of the
            folds steady it, but do not shrink it.
        best: the index of the least `log_loss`.
        simplest: the index of the largest penalty within one standard error of it.

    >>> from jaxclf.scorers import logistic_path
    >>> path = logistic_path([1.0, 2.0, 3.0, 4.0], [0, 1, 0, 1], penalties=[1.0, 0.1])
    >>> print(path.models.coef[:, 0] != 0, path.best)
    [False  True] None
    """

    penalties: Float[Array, "*stack count"]
    models: Linear
    converged: Bool[Array, "*stack count"]
    log_loss: Float[Array, "*stack count"] | None = None
    standard_error: Float[Array, "*stack count"] | None = None
    best: Int[Array, "*stack"] | None = None
    simplest: Int[Array, "*stack"] | None = None

    def model(self, index: Scalar) -> Linear:
        """The model at one penalty, as in `path.model(path.best)`.

        Args:
            index: a position in `penalties`, such as `best` or `simplest`. It may be traced.

        Returns:
            A `Linear`, fitted on all rows.

        Raises:
            ValueError: if `index` is None, as `best` and `simplest` are without folds.
            IndexError: if an untraced `index` is out of range.

        >>> from jaxclf.scorers import logistic_path
        >>> path = logistic_path([1.0, 2.0, 3.0, 4.0], [0, 1, 0, 1], penalties=[1.0, 0.1])
        >>> print(path.model(1).predict([1.0, 4.0]))
        [False  True]
        """
        if index is None:
            raise ValueError("`best` and `simplest` need `folds=`. Pass those, or an index.")
        if is_traced(self, index):
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self.models)

        position: Any = fetch(index)

        def own(leaf: Any) -> Array:
            part = np.asarray(leaf)[position]
            return to_device(part) if isinstance(leaf, jax.Array) else part

        return jax.tree.map(own, self.models)


@paired
@on_mesh
def logistic_path(
    x: Features | SciPySparse,
    labels: PerRow,
    *,
    l1_ratio: Scalar = 1.0,
    count: int = 100,
    min_ratio: Scalar = 1e-3,
    folds: Any = None,
    penalties: Array | Listed | None = None,
    fit_intercept: bool = True,
    max_steps: Scalar = 100,
    offset: PerRow | None = None,
    penalty_factor: Array | Listed | Mapping[str, float] | None = None,
    encoder: Encoder | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
    progress: bool = True,
) -> LogisticPath:
    """Fit logistic regressions along a path of falling penalties, as glmnet does.

    Each minimises `mean log loss + penalty * (l1_ratio |coef|_1 + (1 - l1_ratio)/2 |coef|^2)`.

    Each penalty's fit starts from those before it (Friedman, Hastie and Tibshirani 2010). Columns
    count in the units given: `encoder=Encoder(frame, scale=True)` standardises them. The results
    can be differentiated in `x`, `offset`, the penalties and `weights`.

    Args:
        x: `(n, d)` features: an array, a frame or a SciPy sparse matrix.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        l1_ratio: from 1, the lasso, to 0, ridge.
        count: how many penalties, evenly spaced in the logarithm. The first is the least that
            holds every penalised coefficient at 0.
        min_ratio: the last penalty over the first.
        folds: to choose a penalty by held-out log loss: `(folds, n)` masks of held-out rows, a
            `training.Folds`, or a scikit-learn splitter. None chooses nothing.
        penalties: `(count,)` falling penalties above 0. None makes them from `count` and
            `min_ratio`.
        fit_intercept: if False, the intercept is 0.
        max_steps: the most Newton steps at each penalty.
        offset: `(n,)`, added to the scores in the fits and the held-out loss. The models'
            probabilities then need the new rows' own `offset=`. None adds nothing.
        penalty_factor: `(d,)`, or for a frame a dict by name. It multiplies each coefficient's
            penalty, and is 1 where it is not given.
        encoder: for a frame, an `Encoder` with the options to use, which each fold learns again.
            None takes its defaults.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows that take any part. None keeps all.
        progress: show a bar if untraced folds take more than two seconds.

    Returns:
        A `LogisticPath`, which `plot.path` draws.

    Raises:
        ValueError: if an option is invalid, a class is missing, no row is left, the shapes do not
            match, `x` is not finite, a label is not binary, or a weight is negative or not finite.
            Under `jit`, invalid values give NaN instead.

    Warns:
        ConvergenceWarning: if an untraced fit does not reach its optimum at some penalty.

    >>> from jaxclf import datasets, scorers
    >>> path = scorers.logistic_path(*datasets.caravan(), count=4, min_ratio=0.1)
    >>> print((path.models.coef != 0).sum(axis=1), path.converged.all())
    [0 2 3 6] True
    """
    frame = as_frame(x)
    encode = functools.partial(encode_for_fit, sparse_above=0)
    matrix, learnt = encode(x if frame is None else frame, encoder, weights, where)
    table = check_table(matrix, labels, weights, where, sparse=True).rescaled()[0]
    l1_ratio, valid_ratio = check_option(
        "l1_ratio", l1_ratio, lambda r: (r >= 0) & (r <= 1), "0 to 1"
    )
    min_ratio, valid_end = check_share("min_ratio", min_ratio)
    max_steps, valid_steps = check_max_steps(max_steps)
    offset, valid_offset = check_offset(offset, table)
    penalties, valid = _check_penalties(penalties)
    valid &= table.valid & valid_ratio & valid_end & valid_steps & valid_offset
    if folds is not None:
        folds, valid_folds = read_folds(folds, table.positive)
        valid &= valid_folds
    options = l1_ratio, max_steps, offset, penalty_factor, encoder, bool(fit_intercept), valid
    fit = functools.partial(_fit_path, _Options(*options))
    relative = penalties is None
    if penalties is None:
        penalties = min_ratio ** np.linspace(0, 1, check_count("count", count, most=10_000))
    models, reasons, penalties = fit(table, learnt, penalties, relative)
    scored: dict[str, Array] = {}
    if folds is not None:

        def one_fold(fold: Folds) -> tuple[Array, Array, Array]:
            rows, own = table, learnt
            if encoder is not None and not is_traced(fold, table.weights):
                with learning_by_fold(np.asarray(table.weights) > 0):
                    matrix, own = encode(frame, encoder, table.weights, fold.train)
                rows = dataclasses.replace(table, x=matrix)
            train, test = _split(rows, fold)
            models, reasons, _ = fit(train, own, penalties, False)
            return _summed_log_loss(models, test, offset), test.weights.sum(), fetch(reasons)

        splits = jax.tree.map(lambda masks: masks.reshape(-1, masks.shape[-1]), fetch(folds))
        sums, sizes, fold_reasons = _each_fold(one_fold, splits, progress=progress)
        xp = namespace(splits, table.weights)
        scored = _choose(sums, sizes, xp.where(splits.test.any(axis=0), table.weights, 0).sum())
        reasons = namespace(fold_reasons).maximum(fetch(reasons), fold_reasons.max(axis=0))
    converged = fetch(reasons) == Reason.CONVERGED
    if not is_traced(converged) and not converged.all():
        warn_unconverged(
            f"logistic_path did not converge at {(~converged).sum()} penalties, first at index "
            f"{converged.argmin()}: {FAILURES.get(Reason(int(reasons[converged.argmin()])), '')}"
        )
    models = dataclasses.replace(models, encoder=learnt, needs_offset=offset is not None)
    fields = {"penalties": penalties, "converged": converged} | scored
    return LogisticPath(models=models, **to_device(fields))


def _check_penalties(value: Any) -> tuple[Any, Any]:
    if value is None:
        return None, True
    penalties = fetch(as_array("penalties", value)).astype(float)
    message = "`penalties` must be a list of finite numbers above 0, largest first."
    if penalties.ndim != 1 or not len(penalties):
        raise ValueError(message)
    falling = (penalties[1:] < penalties[:-1]).all()
    return penalties, require(falling & (penalties[0] < np.inf) & (penalties[-1] > 0), message)


class _Options(NamedTuple):
    l1_ratio: Array
    max_steps: Array
    offset: Array | None
    penalty_factor: Any
    encoder: Encoder | None
    intercept: bool
    valid: Any


def _fit_path(
    options: _Options, table: Table, encoder: Encoder | None, penalties: Array, relative: bool
) -> tuple[Linear, Array, Array]:
    """The models, why each stopped, and the penalties: if `relative`, those times the first."""
    l1_ratio, max_steps, offset, factor, given, intercept, valid = options
    factor, valid_factor = check_penalty_factor(factor, table.x.shape[1], encoder, given)
    if factor is not None:
        valid &= require((factor > 0).any(), "`penalty_factor` must leave some column penalised.")
    valid &= valid_factor & require_both_classes(table.positive, table.weights > 0)
    data = scale_table(table, l1_ratio, max_steps, offset, factor, penalties, intercept=intercept)
    solution, penalties = solve_path(
        data,
        for_solver(offset, table, data),
        np.ones(table.x.shape[1]) if factor is None else factor,
        l1_ratio,
        penalties,
        max_steps,
        valid & check_columns(table, data, np.ones(())),
        fit_intercept=intercept,
        penalised=factor is None or not (is_traced(factor) or (factor == 0).any()),
        relative=relative,
        differentiable=is_transformed(),
    )
    return *as_linear(solution, data.origin), fetch(penalties)


def _each_fold(one_fold: Callable[[Folds], tuple], folds: Folds, *, progress: bool) -> tuple:
    if is_transformed():
        return map_in_turn(one_fold, to_device(folds))
    with progress_bar("logistic_path" if progress else None, len(folds.test), "fold") as bar:
        return map_in_turn(lambda fold: (one_fold(fold), bar.update())[0], folds)


def _split(table: Table, fold: Folds) -> tuple[Table, Table]:
    xp = namespace(fold, table.weights)
    train, test = (xp.where(mask, table.weights, 0) for mask in (fold.train, fold.test))
    require(
        ((train > 0) & table.positive).any() & ((train > 0) & ~table.positive).any(),
        "A fold of `folds` lacks a class among its training rows. Use fewer folds.",
    )
    return dataclasses.replace(table, weights=train), dataclasses.replace(table, weights=test)


def _summed_log_loss(models: Linear, table: Table, offset: Array | None) -> Array:
    x, positive, weights = table.x, table.positive, table.weights
    if namespace(weights, x) is np and not is_traced(models, offset, positive):
        rows = np.flatnonzero(weights)
        x, positive, weights = x[rows], fetch(positive)[rows], weights[rows]
        offset = None if offset is None else fetch(offset)[rows]
    elif isinstance(x, np.ndarray | jax.Array):
        x = namespace(x).nan_to_num(x)  # A masked row may hold anything.
    scores = fetch(models(x))
    xp = namespace(scores, weights)
    scores = scores.astype(float) + (0 if offset is None else offset[None])
    losses = xp.logaddexp(0, xp.where(positive[None], -scores, scores))
    return (
        xp.where(xp.isfinite(losses) | (weights[None] > 0), losses, 0)
        * weights[None].astype(losses.dtype)
    ).sum(axis=1)


def _choose(sums: Array, sizes: Array, held_out: Array) -> dict[str, Array]:
    """From each fold's summed losses `(folds, count)`, its weight, and that of their union."""
    xp, used = namespace(sums, sizes, held_out), sizes[:, None] > 0
    folds, sizes = used.sum().astype(sums.dtype), sizes[:, None].astype(sums.dtype)
    require(folds > 0, "`folds` holds out no row that takes part.")
    mean = sums.sum(axis=0) / sizes.sum()
    gaps = xp.where(used, sums / xp.where(used, sizes, 1) - mean[None], 0)
    # Holding a row out again brings no new data, so repeats must not shrink the error.
    distinct = xp.maximum(folds * held_out.astype(sums.dtype) / sizes.sum(), 2)
    error = xp.sqrt(
        (sizes * gaps**2).sum(axis=0) / sizes.sum() / xp.where(folds > 1, distinct - 1, np.nan)
    )
    best = mean.argmin()
    simplest = (mean <= mean[best] + xp.nan_to_num(error[best])).argmax()
    return {"log_loss": mean, "standard_error": error, "best": best, "simplest": simplest}
