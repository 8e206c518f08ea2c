"""Logistic regression."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from jaxclf._core.backend import (
    is_traced,
    move,
    namespace,
    on_mesh,
)
from jaxclf._core.base import (
    Array,
    Features,
    Fit,
    Ids,
    Listed,
    PerRow,
    Reason,
    Scalar,
    SciPySparse,
)
from jaxclf._core.design import scale_table
from jaxclf._core.frames import Encoder, encode_for_fit, with_encoder
from jaxclf._core.inputs import check_table, is_sparse, paired, require_both_classes
from jaxclf._inference.terms import MAX_COLUMNS, name_separation, without_aliased
from jaxclf.scorers._linear._checks import (
    are_sampled,
    check_columns,
    check_errors,
    check_max_steps,
    check_offset,
    check_penalty_factor,
    check_scaled_penalty,
    check_start,
    dense_terms,
    for_solver,
)
from jaxclf.scorers._linear._model import Linear
from jaxclf.scorers._linear._objective import Objective
from jaxclf.scorers._linear._optimum import (
    Optimum,
    find_optimum,
    inference_fields,
    what_is_estimated,
)
from jaxclf.scorers._linear._solution import as_fit, with_fields


@paired
@on_mesh
def fit_logistic(
    x: Features | SciPySparse,
    labels: PerRow,
    *,
    l2: Scalar = 1.0,
    l1: Scalar = 0.0,
    fit_intercept: bool = True,
    standard_errors: bool | str = False,
    max_steps: Scalar = 100,
    start: Linear | None = None,
    offset: PerRow | None = None,
    penalty_factor: Array | Listed | Mapping[str, float] | None = None,
    groups: Ids | None = None,
    encoder: Encoder | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Linear]:
    """Fit a logistic regression, with ridge and lasso penalties, by Newton's method.

    It minimises `sum(weights * log(1 + exp(-y * scores))) + l2/2 |coef|^2 + l1 |coef|_1`.

    Here y is -1 or +1, and the intercept is free. Columns need no scaling to converge, but the
    penalties apply to the coefficients in the units given. The model and the objective can be
    differentiated in `x`, `offset`, the penalties and `weights`; standard errors are constants.
    A derivative costs one linear solve, by the implicit function theorem. A row of weight 0 has one
    in its weight, and a coefficient that `l1` set to 0 stays there. The derivatives of a fit that
    did not converge are NaN.

    Columns may be constant, repeated, mostly zero, or more than the rows. In float32 each must vary
    on a scale from 1e-30 to 1e30, but a penalised fit ignores fainter ones. Columns that differ by
    1e-7 of their size count as repeated. Rounding may stop the fit if they differ by less than
    about 1e-5, which a sparse fit, or one of over 1,024 columns, does not look for. It may also
    stop it if an unpenalised level is very rare among a million rows or, without an intercept, a
    column's offset is 1e5 times its spread. Then raise `l2`, or switch x64 on. A sparse fit keeps
    two copies of the entries.

    The rows that a separated term predicts perfectly are set aside, and the rest give the other
    terms their estimates and errors. If that term is not 0 in the rest, as after `scale=True`, the
    intercept has no estimate either. If a reference level is separated, nor have its column's other
    levels. Under `jit`, only a fit with `standard_errors` finds separated and repeated terms. So
    without them its summary has no odds ratios, and nor has that of a sparse matrix or of over
    2,000 columns. An array's AIC needs `standard_errors` too, to count the independent columns.

    Args:
        x: `(n, d)` features: an array, a frame or a SciPy sparse matrix; or `(n,)` for one column.
            A frame's unpenalised term that repeats earlier ones is held at 0, with a warning.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        l2: the ridge penalty, which is scikit-learn's `1 / C`.
        l1: the lasso penalty, which gives exact zeros. Pass `l2=0` as well for the pure lasso.
        fit_intercept: if False, the intercept is 0, as in scikit-learn. A row of zeros then has
            probability 0.5, and the mean probability need not be the share of positives.
        standard_errors: True fills in `Fit.standard_errors` and `Fit.covariance`, from the
            objective's inverse Hessian; "sandwich" gives Huber and White's (HC0). They are inf for
            collinear or separated terms, and NaN for what was not fitted or did not converge.
        max_steps: the most Newton steps to take.
        start: a `Linear` near the optimum, to save steps. None starts from the prior, the share of
            positives, which is also used if it does better.
        offset: `(n,)`, added to the scores in the fit. The model's probabilities then need the
            new rows' own `offset=`. None adds nothing.
        penalty_factor: `(d,)`, or for a frame a dict by column or term. It multiplies each
            coefficient's two penalties, so 0 frees it. It is 1 where it is not given. Unlike
            glmnet's, the factors are not rescaled.
        groups: `(n,)` ids of G clusters for the sandwich, which is then multiplied by G / (G - 1).
            A term whose variance they cannot show, such as one cluster's own indicator, gets NaN.
            None takes the rows as independent.
        encoder: for a frame, an `Encoder` with the options to use. None takes its defaults.
        weights: `(n,)`. Weight 2 equals a repeated row. If not all are whole, they are sampling
            weights, and any standard errors are the sandwich's. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of a `Linear`, which `jaxclf.summary` prints.

    Raises:
        ValueError: if an option is invalid, a class is missing, the shapes do not match, `x` is not
            finite, a label is not binary, or a weight is negative or not finite. Under `jit`,
            invalid values give NaN and `Reason.INVALID_INPUT` instead.

    Warns:
        ConvergenceWarning: if an untraced fit does not reach its optimum. `Fit.reason` says why.

    >>> from jaxclf.scorers import fit_logistic
    >>> fit = fit_logistic([[-1.0], [1.0]], [0, 1], l2=1.0)
    >>> print(fit.converged, f"{fit.model.coef[0]:.4f}")
    True 0.6748
    """
    given = encoder
    dense = MAX_COLUMNS if standard_errors else dense_terms(penalty_factor, l2=l2, l1=l1)
    x, encoder = encode_for_fit(x, given, weights, where, sparse_above=dense)
    if standard_errors and encoder and is_sparse(x) and len(encoder.names) <= MAX_COLUMNS:
        x = cast(Any, x).toarray()
    table, intercept = check_table(x, labels, weights, where, sparse=True), bool(fit_intercept)
    if intercept:  # Traced, this ends as SEPARATION. Without an intercept it has an optimum.
        require_both_classes(table.positive, table.weights > 0)
    kind, groups, valid_groups = check_errors(standard_errors, groups, table)
    sampled = are_sampled(table) if kind and groups is None and weights is not None else None
    table, scale = table.rescaled()
    l2, valid_l2 = check_scaled_penalty("l2", l2, scale)
    l1, valid_l1 = check_scaled_penalty("l1", l1, scale)
    factor, valid_factor = check_penalty_factor(penalty_factor, table.x.shape[1], encoder, given)
    offset, valid_offset = check_offset(offset, table)
    max_steps, valid_steps = check_max_steps(max_steps)
    start = check_start(start, table.x.shape[1])
    has_l1 = is_traced(l1) or l1 > 0
    l2, l1 = (l2, l1) if factor is None else (l2 * factor, l1 * factor)
    aliased = None
    if encoder is not None and not is_traced(vars(table), l2, l1):
        table, aliased = without_aliased(table, (l2 == 0) & (l1 == 0), encoder, intercept)
    data = scale_table(table, l2, l1, max_steps, start, offset, groups, intercept=intercept)
    valid = table.valid & valid_l2 & valid_l1 & valid_factor & valid_offset & valid_steps
    valid &= valid_groups & check_columns(
        table, data, l2.min(initial=np.inf), l1.min(initial=np.inf)
    )
    objective = Objective(data, l2, l1 if has_l1 else None, for_solver(offset, table, data))
    groups = for_solver(groups, table, data)
    if isinstance(groups, np.ndarray):
        groups = np.unique(groups, return_inverse=True)[1]

    def run(past_separation: bool) -> Optimum:
        return find_optimum(
            objective,
            max_steps,
            valid,
            move(start, namespace(data)),
            groups,
            sampled,
            fit_intercept=intercept,
            penalised=any(not is_traced(p) and bool((p > 0).all()) for p in (l2, l1)),
            errors=kind,
            differentiable=is_traced(objective),
            past_separation=past_separation,
        )

    # That part would only lengthen the compilation of most fits.
    optimum = run(past_separation=bool(kind) or namespace(data) is np)
    advice = ""
    if not is_traced(optimum) and int(optimum.solution.reason) == Reason.SEPARATION:
        optimum = run(past_separation=True) if optimum.left is None else optimum
        assert optimum.left is not None
        advice = name_separation(table, optimum.left, encoder, intercept)
    reported = inference_fields(
        optimum, scale, kind, groups is not None, sampled, aliased, intercept
    )
    reported["details"] |= what_is_estimated(optimum, table, intercept)
    fit = as_fit("fit_logistic", optimum.solution, data.origin, scale, advice, **reported)
    return with_encoder(with_fields(fit, needs_offset=offset is not None), encoder)
