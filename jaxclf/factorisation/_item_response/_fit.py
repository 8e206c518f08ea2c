"""Fitting an `ItemResponse`: read, check, group, solve and return."""

import dataclasses
from typing import Any

import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    default_float,
    fetch,
    indexed,
    is_traced,
    move,
    namespace,
    on_mesh,
    program,
    to_device,
    totals,
)
from jaxclf._core.base import Array, Fit, PerRow, Reason, Scalar, sigmoid, warn_unconverged
from jaxclf._core.inputs import as_array, check_choice, check_option, nan_unless, paired, require
from jaxclf._core.loop import interruptible
from jaxclf._core.solver import cut_short, first_reason, make_fit
from jaxclf.factorisation._cell_model import check_model, iterate
from jaxclf.factorisation._item_response._marginal import (
    CONVERGED,
    DIVERGED,
    USUAL_GUESS,
    ItemProblem,
    Search,
    begin,
    step,
    usual_items,
)
from jaxclf.factorisation._item_response._model import ItemResponse, guess_log_odds, student_fields
from jaxclf.factorisation._item_response._standard_errors import check_affordable, item_errors
from jaxclf.factorisation._responses import (
    Table,
    by_rows_and_columns,
    check_responses,
    check_row_weights,
    check_shape,
    check_stopping,
    class_masses,
    refuse_derivatives,
    require_some,
)


@paired
@on_mesh
def fit_item_response(
    rows: PerRow,
    columns: PerRow,
    labels: PerRow,
    *,
    shape: tuple[int, int],
    l2: Scalar = 1.0,
    common_slope: bool = False,
    guessing: Scalar | PerRow | str = 0.0,
    standard_errors: bool = False,
    max_steps: int = 500,
    tol: Scalar = 1e-4,
    start: ItemResponse | None = None,
    row_weights: PerRow | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
    progress: bool = True,
) -> Fit[ItemResponse]:
    """Fit P(correct) = c + (1 - c) sigmoid(a * (ability - b)), by marginal likelihood.

    Each item has a discrimination a, a difficulty b and a chance c of a right guess. Abilities are
    standard normal, and are integrated out (Bock and Aitkin 1981). The objective is the negative
    log-likelihood plus `l2/2 * (|a - 1|^2 + |a * b / 3|^2)`.

    The integration adapts to each student, so long tests lose no accuracy. A derivative of the fit
    in its weights, `l2`, `guessing` or `start` is refused.

    Args:
        rows, columns: `(n,)`: each response's student and item, as indices.
        labels: `(n,)`: whether it was correct, as bool, {0, 1} or {-1, +1}.
        shape: the numbers of students and items.
        l2: the default is a weak prior that keeps all-right and all-wrong items finite. 0 gives
            the maximum-likelihood fit.
        common_slope: give all items one fitted discrimination: the 1PL model in place of the 2PL.
        guessing: c, as one number or `(items,)`; or "fit" for the 3PL, which adds the weak prior
            `|logit(c) + 1.4|^2 / 2` whatever `l2` is. That puts c from 0.03 to 0.64, near 0.2.
        standard_errors: also fill in `Fit.standard_errors` for what is fitted of the items, from
            the objective's inverse Hessian. They are NaN if the fit did not converge.
        max_steps: the most evaluations of the likelihood.
        tol: stop once the next step would move no `a` or `a * b` further than this.
        start: an `ItemResponse` to begin from, such as that of an `Interrupted` fit. None starts
            afresh.
        row_weights: `(students,)`, such as the counts of patterns. Weight 2 is a repeated student.
            Unless all are whole they are a survey's, and standard errors and tests count Kish's
            effective number of people, `sum(w)**2 / sum(w**2)`. None counts each once.
        weights: `(n,)`. Weight 2 equals a repeated response, not a second student.
            None gives each weight 1.
        where: `(n,)`, True for the responses to keep. None keeps all.
        progress: show a bar if an untraced fit takes more than two seconds.

    Returns:
        A `Fit` of an `ItemResponse`, which `jaxclf.summary` prints.

    Raises:
        ValueError: if an option is invalid, no response is left, an index is out of range, the
            shapes do not match, a label is not binary, or a weight is negative or not finite. Under
            `jit`, invalid values give NaN and `Reason.INVALID_INPUT` instead.
        Interrupted: on Ctrl-C, with the work so far as its `result`.

    Warns:
        ConvergenceWarning: if an untraced fit does not reach its optimum. `Fit.reason` says why.

    >>> from jaxclf.datasets import lsat
    >>> from jaxclf.factorisation import fit_item_response, read_responses
    >>> test = read_responses(lsat())
    >>> fit = fit_item_response(*test.triples, shape=test.shape, l2=0)
    >>> print(f"{-fit.objective:.2f}", *(f"{b:.2f}" for b in fit.model.difficulty))
    -2466.65 -3.36 -1.37 -0.28 -1.87 -3.13
    """
    shape = check_shape(shape)
    if labels is None:
        raise ValueError("`labels` must say which responses were correct, not be None.")
    if standard_errors:
        check_affordable(shape)
    responses, valid = check_responses(rows, columns, labels, shape, weights, where)
    l2, valid_l2 = check_option("l2", l2, lambda x: (x >= 0) & (x <= 1e15), "from 0 to 1e15")
    max_steps, tol, valid_tol = check_stopping(max_steps, tol)
    if start is not None and not (
        isinstance(start, ItemResponse) and check_model(start) == shape[1]
    ):
        raise ValueError(
            f"`start` must be one `ItemResponse` of {shape[1]} items, such as `fit.model`."
        )
    guess, valid_guess = _check_guessing(guessing, shape[1], start)
    l2, guess, start = refuse_derivatives("`l2`, `guessing` or `start`", (l2, guess, start))
    counts, valid_counts = check_row_weights(row_weights, shape[0])
    counted = responses
    if row_weights is not None:
        counted = responses._replace(
            signed=responses.signed * indexed(counts)[responses.rows].get()
        )
    valid &= valid_l2 & valid_tol & valid_guess & valid_counts & require_some(counted)

    work = len(responses.rows) + 40 * shape[0] + shape[1]
    inputs, shapes = (counted, l2, tol, start, guess, valid), (step, shape, work)
    engine = choose_engine(work, HostLimit.ITEM_RESPONSE, inputs, shapes=shapes)
    items = None if start is None else _items_of(move(start, engine), bool(common_slope))
    problem, first = _pose(
        *by_rows_and_columns(responses, shape, engine),
        row_weights=counts,
        l2=l2.astype(default_float()),
        tol=tol,
        items=items,
        guess=guess,
        valid=valid,
        weighted=row_weights is not None,
        common_slope=bool(common_slope),
        fits_guess=isinstance(guessing, str),
    )

    def as_fit(problem: ItemProblem, end: Search) -> Fit[ItemResponse]:
        return to_device(_as_fit(problem, end, valid))

    title = "fit_item_response" if progress else None
    with interruptible(lambda *work: cut_short(as_fit(*work))) as keep:
        end = iterate(step, problem, first, steps=max_steps, title=title, keep=keep)
        fit = as_fit(problem, end)
    if not is_traced(fit) and not fit.converged:
        message = f"fit_item_response did not converge: {_diagnose(problem, end, fit.reason)}"
        warn_unconverged(message)
    if not standard_errors:
        return fit
    errors = item_errors(problem, end.point)
    errors = [to_device(nan_unless(each, move(fit.converged, engine))) for each in errors]
    named: dict = dict(zip(("discrimination", "difficulty", "guessing"), errors, strict=False))
    return dataclasses.replace(fit, standard_errors=ItemResponse(**named))


def _check_guessing(guessing: Any, count: int, start: Any) -> tuple[Array | None, Any]:
    """The log-odds to hold or to start from, or None for no guessing; and their validity."""
    if isinstance(guessing, str):
        check_choice("guessing", guessing, ["fit"])
        if not (isinstance(start, ItemResponse) and start.guessing_fitted):
            return np.full(count, USUAL_GUESS, default_float()), True
        guessing = start.guessing
    guess = fetch(as_array("guessing", guessing)).astype(default_float())
    if guess.shape not in ((), (count,)):
        raise ValueError(f"`guessing` must be a number or of shape ({count},), not {guess.shape}.")
    valid = require(
        ((guess >= 0) & (guess < 1)).all(), "`guessing` must be at least 0 and below 1."
    )
    if not (is_traced(guess) or guess.any()):
        return None, True
    return guess_log_odds(namespace(guess).broadcast_to(guess, (count,))), valid


def _items_of(start: ItemResponse, common_slope: bool) -> Array:
    xp, (slopes, intercepts) = namespace(start), start._column_terms()
    slopes = xp.full_like(slopes, slopes.mean()) if common_slope else slopes
    return xp.column_stack([slopes, intercepts])


@program("weighted", "common_slope", "fits_guess")
def _pose(
    by_row: Table,
    by_column: Table,
    row_weights: Array,
    l2: Array,
    tol: Array,
    items: Array | None,
    guess: Array | None,
    valid: Array,
    *,
    weighted: bool,
    common_slope: bool,
    fits_guess: bool,
) -> tuple[ItemProblem, Search]:
    """The problem, and the start of its search. Invalid input takes no step."""
    if weighted:
        by_column = by_column.scaled(lambda _, rows: row_weights[rows])
    problem = ItemProblem(
        by_row=by_row,
        by_column=by_column,
        row_weights=row_weights,
        masses=class_masses(by_column),
        l2=l2,
        tol=tol,
        common_slope=common_slope,
        fits_guess=fits_guess,
    )
    items = nan_unless(usual_items(problem) if items is None else items, valid)
    if guess is not None:
        items = namespace(items).column_stack([items, guess])
    return problem, begin(problem, items, valid)


@program()
def _as_fit(problem: ItemProblem, end: Search, valid: Array) -> Fit[ItemResponse]:
    xp, fits_guess = namespace(valid), problem.fits_guess
    items, posterior, objective, *_ = end.point
    # A slope of exactly 0 has no difficulty that would give the intercept back.
    slopes = xp.where(xp.abs(items[:, 0]) < 1e-12, 1e-12, items[:, 0])
    guess = None if items.shape[1] == 2 else xp.where(items[:, 2] < -60, 0, sigmoid(items[:, 2]))
    model = ItemResponse(
        discrimination=slopes,
        difficulty=-items[:, 1] / slopes,
        guessing=None if guess is None else nan_unless(guess, valid),
        guessing_fitted=fits_guess,
        **student_fields(problem.by_row, items, posterior, valid, problem.row_weights),
    )
    flags = problem.answered(), problem.unbounded(), _linked(problem)
    answered, unbounded, linked = totals(*(flag.astype(slopes.dtype) for flag in flags))
    loose = (problem.l2 == 0) & (linked < (1 if problem.common_slope else answered))
    reason = first_reason(
        valid,
        (loose, Reason.UNIDENTIFIED),
        ((unbounded > 0) | (end.phase == DIVERGED) | ~posterior.accurate, Reason.SEPARATION),
        (end.phase != CONVERGED, Reason.MAX_STEPS),
    )
    details = {
        "log_loss": nan_unless(objective - problem.penalty(items), valid),
        "penalised": (problem.l2 > 0) | fits_guess,
        "parameters": (1 + fits_guess) * answered + (1 if problem.common_slope else answered),
    }
    return make_fit(model, reason, end.steps, nan_unless(objective, valid), details=details)


def _linked(problem: ItemProblem) -> Array:
    """Which items have a student with a second answer. Only a prior settles the others' slopes."""
    sign = namespace(problem).sign
    answers = problem.by_row.total(lambda right, wrong: sign(right) + sign(wrong))
    shared = (answers > 1).astype(problem.l2.dtype)
    return problem.by_column.scaled(lambda _, rows: shared[rows]).total() > 0


def _diagnose(problem: ItemProblem, end: Search, reason: Array) -> str:
    if np.asarray(reason) == Reason.UNIDENTIFIED:
        return "some item's students answered nothing else, so any slope fits it. Set `l2` > 0."
    if problem.unbounded().any():
        return (
            f"the answers to item {np.argmax(problem.unbounded())} are all right or all wrong, so "
            "its difficulty is infinite. Set `l2` > 0, or leave such items out."
        )
    if end.phase == DIVERGED or not end.point.posterior.accurate:
        return (
            f"item {np.argmax(np.abs(end.point.items[:, 0]))} parts the students almost perfectly, "
            "so its discrimination runs away. Raise `l2`, and check that no item repeats another."
        )
    if end.point.items.shape[1] == 3 and problem.l2 == 0:
        return (
            "it ran out of steps. With guessing, an item answered no better than chance has no "
            "finite difficulty. Set `l2` > 0, or lower `guessing`."
        )
    return "it ran out of steps. Raise `max_steps` or `tol`; if that fails too, raise `l2`."
