"""Logistic regression along a path of penalties."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxclf._core.backend import (
    fetch,
    hide_constants,
    is_traced,
    is_transformed,
    map_in_turn,
    namespace,
    on_mesh,
    program,
    scan,
    select,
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
from jaxclf._core.design import Scaled, scale_table
from jaxclf._core.frames import Encoder, as_frame, encode_for_fit, learning_by_fold
from jaxclf._core.inputs import (
    Folds,
    Table,
    as_array,
    check_count,
    check_option,
    check_share,
    check_table,
    nan_unless,
    paired,
    read_folds,
    require,
    require_both_classes,
)
from jaxclf._core.loop import progress_bar
from jaxclf._core.solver import RUNNING
from jaxclf.scorers._linear._checks import (
    check_columns,
    check_max_steps,
    check_offset,
    check_penalty_factor,
    for_solver,
)
from jaxclf.scorers._linear._model import Linear
from jaxclf.scorers._linear._objective import Objective, better_start, solve
from jaxclf.scorers._linear._solution import FAILURES, Solution, as_linear

_LEAST_RATIO = 1e-3
"""Ridge sets no coefficient to 0, so its path starts where this `l1_ratio` would."""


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

        def own(leaf: Any) -> Array:
            part = np.asarray(leaf)[fetch(index)]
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
    count in the units given: `encoder=Encoder(frame, scale=True)` standardises them.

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
    matrix, learnt = encode_for_fit(x if frame is None else frame, encoder, weights, where)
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
            xp, rows, own = namespace(fold, table.weights), table, learnt
            if encoder is not None and not is_traced(fold, table.weights):
                with learning_by_fold(np.asarray(table.weights) > 0):
                    matrix, own = encode_for_fit(frame, encoder, table.weights, fold.train)
                rows = dataclasses.replace(table, x=matrix)
            train, test = (xp.where(mask, table.weights, 0) for mask in (fold.train, fold.test))
            require(
                ((train > 0) & table.positive).any() & ((train > 0) & ~table.positive).any(),
                "A fold of `folds` lacks a class among its training rows. Use fewer folds.",
            )
            models, reasons, _ = fit(
                dataclasses.replace(rows, weights=train), own, penalties, False
            )
            tick()
            return _summed_log_loss(models, rows, test, offset), test.sum(), fetch(reasons)

        splits = jax.tree.map(lambda masks: masks.reshape(-1, masks.shape[-1]), fetch(folds))
        splits = to_device(splits) if is_transformed() else splits
        shown = progress and not is_transformed()
        with progress_bar("logistic_path" if shown else None, len(splits.test), "fold") as bar:
            tick = bar.update
            sums, sizes, fold_reasons = map_in_turn(one_fold, splits)
        xp = namespace(splits, table.weights)
        held_out = xp.where(splits.test.any(axis=0), table.weights, 0).sum()
        scored = _choose(sums, sizes, held_out)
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
    solution, penalties = _solve(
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
    )
    return *as_linear(solution, data.origin), fetch(penalties)


@program("fit_intercept", "penalised", "relative")
def _solve(
    data: Scaled,
    offset: Array | None,
    factor: Array,
    l1_ratio: Array,
    penalties: Array,
    max_steps: Array,
    valid: Array,
    *,
    fit_intercept: bool,
    penalised: bool,
    relative: bool,
) -> tuple[Solution, Array]:
    xp, dtype = namespace(data), data.sign.dtype
    data, offset = hide_constants((data, offset))
    total = data.weights.sum().astype(data.unit.dtype) * data.unit

    def at(penalty: Array, ratio: Any = l1_ratio) -> Objective:
        each = xp.where(factor > 0, penalty * total * factor, 0)
        return Objective(data, each * (1 - ratio), each * ratio, offset)

    vast = at(xp.asarray(1e30, total.dtype) / total, 1)
    start = vast.prior(valid, fit_intercept=fit_intercept)
    null = solve(vast.problem(penalised=penalised), *start, max_steps)
    pull = xp.abs(data.design.transposed_times(null.loss.slope))[:-1] * data.design.scale
    first = xp.where(factor > 0, pull.astype(factor.dtype) / factor, 0).max(initial=0)
    first = first * data.unit / total
    if relative:
        penalties = penalties * xp.where(first > 0, first, 1) / xp.maximum(l1_ratio, _LEAST_RATIO)
    status = xp.where(null.status == Reason.CONVERGED, np.int32(RUNNING), null.status)

    def step(last: tuple, penalty: Array) -> tuple[tuple, Solution]:
        theta, scores, earlier = last
        problem = at(penalty).problem(penalised=True)
        # The penalties are evenly spaced, so the last change is a good guess at the next.
        guess = 2 * theta - earlier
        guess = xp.where(guess * theta > 0, guess, 0)
        end = solve(problem, *better_start(problem, (theta, scores), guess), status, max_steps)
        # Rounding must not let a coefficient in at the first penalty.
        end = select(penalty * l1_ratio >= first * (1 - 8 * np.finfo(dtype).eps), null, end)
        return (end.theta, end.scores, theta), Solution.of(data, end, end.loss.value, valid)

    solutions = scan(step, (null.theta, null.scores, null.theta), penalties)[1]
    return solutions._replace(centre=data.design.centre), nan_unless(penalties, valid)


def _summed_log_loss(models: Linear, table: Table, weights: Array, offset: Array | None) -> Array:
    x, positive = table.x, table.positive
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
    return xp.where(weights[None] > 0, losses * weights[None].astype(losses.dtype), 0).sum(axis=1)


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
