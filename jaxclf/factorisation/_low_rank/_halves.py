"""The two halves of the alternation, for a loop of one's own."""

import dataclasses

import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    move,
    on_mesh,
    program,
    to_device,
)
from jaxclf._core.base import Array, PerRow
from jaxclf._core.inputs import nan_unless, paired
from jaxclf.factorisation._cell_model import check_model, warn_of_nan
from jaxclf.factorisation._low_rank._alternation import LowRankProblem, pose, solve_half
from jaxclf.factorisation._low_rank._calibration import calibrated
from jaxclf.factorisation._low_rank._fit import check_penalties
from jaxclf.factorisation._low_rank._model import LowRank
from jaxclf.factorisation._responses import by_rows_and_columns, check_responses, require_some


@paired
@on_mesh
def update_rows(
    model: LowRank,
    rows: PerRow,
    columns: PerRow,
    labels: PerRow | None,
    *,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> LowRank:
    """Fix the columns of a `LowRank`, and fit its rows and intercept by logistic regression.

    The columns' factors are the features, and the objective is that of `fit_low_rank`. Taking
    turns with `update_columns` leads to an optimum of that fit.

    From the same start and settings, such a loop agrees with the fit at the end, and not sweep by
    sweep. With a small `l2` they may end in different local optima. For positives only, give the
    start `negatives=24.0`, `bias_l2=20.0` and `probability_shift=0.0`.

    It works under `jit`, `vmap` and `lax.scan`. It has forward-mode derivatives in the model and
    its penalties, and refuses reverse mode and a derivative in `weights`.

    Args:
        model: a `LowRank`. Its `l2`, `bias_l2`, `negatives` and `biases` set the objective.
        rows, columns: `(n,)` indices into the model. A pair that repeats is two observations.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}. None makes all positives, and needs a model with
            weak `negatives`.
        weights: `(n,)`. Weight 2 equals a repeated response. None gives each weight 1.
        where: `(n,)`, True for the responses to keep. None keeps all.

    Returns:
        `model` with new `row_factors`, `row_biases` and `intercept`, and a new
        `probability_shift` if it had one. A row without responses gets zeros.

    Raises:
        ValueError: if `model` is not one finite `LowRank`, no response is left, an index is out of
            range, the shapes do not match, a label is not binary, or a weight is negative or not
            finite. Under `jit`, invalid values give NaN instead.

    Warns:
        ConvergenceWarning: if an untraced call reaches no optimum. The new fields are then NaN.

    >>> import numpy as np
    >>> from jaxclf.factorisation import LowRank, update_rows
    >>> factors, zeros = np.array([[1.0], [-1.0]]), np.zeros(2)
    >>> model = LowRank(
    ...     row_factors=factors, column_factors=factors, row_biases=zeros, column_biases=zeros
    ... )
    >>> model = update_rows(model, [0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0])
    >>> print(*(f"{factor:.2f}" for factor in model.row_factors[:, 0]))
    -0.67 0.67
    """
    return _update(model, rows, columns, labels, weights, where, of_rows=True)


@paired
@on_mesh
def update_columns(
    model: LowRank,
    rows: PerRow,
    columns: PerRow,
    labels: PerRow | None,
    *,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> LowRank:
    """Fix the rows of a `LowRank`, and fit its columns and intercept by logistic regression.

    The rows' factors are the features, and the objective is that of `fit_low_rank`. Taking
    turns with `update_rows` leads to an optimum of that fit.

    From the same start and settings, such a loop agrees with the fit at the end, and not sweep by
    sweep. With a small `l2` they may end in different local optima. For positives only, give the
    start `negatives=24.0`, `bias_l2=20.0` and `probability_shift=0.0`.

    It works under `jit`, `vmap` and `lax.scan`. It has forward-mode derivatives in the model and
    its penalties, and refuses reverse mode and a derivative in `weights`.

    Args:
        model: a `LowRank`. Its `l2`, `bias_l2`, `negatives` and `biases` set the objective.
        rows, columns: `(n,)` indices into the model. A pair that repeats is two observations.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}. None makes all positives, and needs a model with
            weak `negatives`.
        weights: `(n,)`. Weight 2 equals a repeated response. None gives each weight 1.
        where: `(n,)`, True for the responses to keep. None keeps all.

    Returns:
        `model` with new `column_factors`, `column_biases` and `intercept`, and a new
        `probability_shift` if it had one. A column without responses gets zeros.

    Raises:
        ValueError: if `model` is not one finite `LowRank`, no response is left, an index is out of
            range, the shapes do not match, a label is not binary, or a weight is negative or not
            finite. Under `jit`, invalid values give NaN instead.

    Warns:
        ConvergenceWarning: if an untraced call reaches no optimum. The new fields are then NaN.

    >>> import numpy as np
    >>> from jaxclf.factorisation import LowRank, update_columns
    >>> factors, zeros = np.array([[1.0], [-1.0]]), np.zeros(2)
    >>> model = LowRank(
    ...     row_factors=factors, column_factors=factors, row_biases=zeros, column_biases=zeros
    ... )
    >>> model = update_columns(model, [0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0])
    >>> print(*(f"{factor:.2f}" for factor in model.column_factors[:, 0]))
    -0.67 0.67
    """
    return _update(model, rows, columns, labels, weights, where, of_rows=False)


def _update(
    model: LowRank,
    rows: PerRow,
    columns: PerRow,
    labels: PerRow | None,
    weights: PerRow | None,
    where: PerRow | None,
    *,
    of_rows: bool,
) -> LowRank:
    if not isinstance(model, LowRank):
        raise ValueError(
            f"`model` must be a LowRank, not a {type(model).__name__}. Pass a fit's `.model`."
        )
    check_model(model, of_rows=True)
    if labels is None and model.negatives is None:
        raise ValueError("`labels` can be None only for a model that has weak `negatives`.")
    shape, rank = model.shape, np.shape(model.row_factors)[1]
    responses, valid = check_responses(rows, columns, labels, shape, weights, where)
    settings, valid_settings = check_penalties(
        model.l2, model.bias_l2, model.negatives, rank, False
    )
    valid &= valid_settings & require_some(responses)

    work = (len(responses.rows) + sum(shape)) * (rank + 4)
    engine = choose_engine(work, HostLimit.LOW_RANK, model, responses, valid)
    tables = by_rows_and_columns(responses, shape, engine)
    problem = pose(*tables, settings, np.asarray(bool(model.biases)), valid)
    model = _solve(problem, move(model, engine), valid, of_rows=of_rows)
    if model.probability_shift is not None:
        model = calibrated(model, move(responses, engine))
    return warn_of_nan(
        to_device(model), "The labels must hold both classes, and `l2` may be too small."
    )


@program("of_rows")
def _solve(problem: LowRankProblem, model: LowRank, valid: Array, *, of_rows: bool) -> LowRank:
    theta = model._parameters()
    theta = theta._replace(intercept=nan_unless(theta.intercept, valid & problem.bounded))
    if of_rows:
        theta = solve_half(problem, problem.rows, theta)
    else:
        theta = solve_half(problem, problem.columns, theta.transposed()).transposed()
    return dataclasses.replace(model, **theta.fields())
