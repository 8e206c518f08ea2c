"""Fitting a `LowRank`: read, check, group, solve and return."""

import dataclasses
from collections.abc import Callable
from typing import Any

import chex
import jax
import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    default_float,
    is_traced,
    move,
    on_mesh,
    program,
    to_device,
)
from jaxclf._core.base import Array, Fit, PerRow, Reason, Scalar, warn_unconverged
from jaxclf._core.inputs import check_count, check_key, check_option, nan_unless, paired
from jaxclf._core.loop import interruptible, progress_bar
from jaxclf._core.solver import cut_short, first_reason, make_fit
from jaxclf.factorisation._cell_model import check_model, iterate
from jaxclf.factorisation._low_rank._alternation import (
    Descent,
    LowRankProblem,
    begin,
    pose,
    resume,
    sweep,
)
from jaxclf.factorisation._low_rank._calibration import calibrated
from jaxclf.factorisation._low_rank._model import LowRank
from jaxclf.factorisation._low_rank._penalty import SWEEPS, Path, best, record, split
from jaxclf.factorisation._responses import (
    Triples,
    by_rows_and_columns,
    check_responses,
    check_shape,
    check_stopping,
    refuse_derivatives,
    require_some,
)

_MAX_RANK, _MAX_PARAMETERS = 256, 2**30
_NEGATIVES, _BIAS_L2_AMONG_NEGATIVES = 24.0, 20.0


@paired
@on_mesh
def fit_low_rank(
    key: chex.PRNGKey,
    rows: PerRow,
    columns: PerRow,
    labels: PerRow | None,
    *,
    shape: tuple[int, int],
    rank: int,
    l2: Scalar | None = None,
    biases: bool = True,
    bias_l2: Scalar | None = None,
    negatives: Scalar | None = None,
    max_steps: int = 1000,
    tol: Scalar = 1e-6,
    start: LowRank | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
    progress: bool = True,
) -> Fit[LowRank]:
    """Fit a logistic matrix factorisation to the observed cells of a table.

    A cell's log-odds are the product of its row's and its column's factors, plus their two biases
    and an intercept. The fit minimises the summed log loss plus
    `l2/2 |factors|^2 + bias_l2/2 |biases|^2`.

    The intercept is free. `Fit.history` holds the objective after each sweep, and never rises.
    `Fit.l2` is the penalty used. With factors there can be several local optima, and `key` picks
    the start. `update_rows` and `update_columns` are a sweep's two halves, each solved in full.

    Time and memory grow with the number of responses, however unevenly they are spread. A row
    without responses gets the prediction for a typical row. A derivative of the fit in its weights,
    penalties or `start` is refused.

    Weak negatives take a quadratic approximation of the log loss. With them, each row's weights are
    divided by the cube root of its number of responses, so that the busiest rows do not decide the
    factors.

    Args:
        key: a JAX random key.
        rows, columns: `(n,)` indices. A pair that repeats is two observations.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}; or None if all the pairs are positives.
        shape: the numbers of rows and columns.
        rank: the length of each factor. 0 gives the additive model.
        l2: above 0. None chooses it on an eighth of the cells, then fits all of them. At
            rank 0 there are no factors, and nothing is chosen. On a thousand responses the choice
            varies severalfold with `key`, and with under eight to hold out it is a rule of thumb.
        biases: if False, the row biases, column biases and intercept are all 0.
        bias_l2: above 0. By default 1, or 20 with weak negatives. At rank 0 a given `l2` is the
            default, there being nothing else for it to penalise.
        negatives: weak negatives for each response, spread evenly over its row's cells. By default
            24 if `labels` is None, and otherwise none. A probability is then that of a listed
            positive.
        max_steps: the most sweeps to take, and the length of `Fit.history`.
        tol: stop once a sweep can gain no more than this share of the objective.
        start: a `LowRank` to begin from, such as that of an `Interrupted` fit; None starts from
            `key`. Without `l2`, the penalty is chosen afresh; pass `l2=start.l2` to keep its own.
        weights: `(n,)`. Weight 2 equals a repeated response. None gives each weight 1.
        where: `(n,)`, True for the responses to keep. None keeps all.
        progress: show a bar if an untraced fit takes more than two seconds.

    Returns:
        A `Fit` of a `LowRank`.

    Raises:
        ValueError: if an option is invalid, no response is left, an index is out of range, the
            shapes do not match, a label is not binary, or a weight is negative or not finite. Under
            `jit`, invalid values give NaN and `Reason.INVALID_INPUT` instead.
        Interrupted: on Ctrl-C, with the work so far as its `result`.

    Warns:
        ConvergenceWarning: if an untraced fit does not reach its optimum. `Fit.reason` says why.

    >>> import jax, numpy as np
    >>> from jaxclf.factorisation import fit_low_rank
    >>> rows, columns = np.nonzero(1 - np.eye(8))
    >>> alike = rows % 2 == columns % 2
    >>> fit = fit_low_rank(jax.random.key(0), rows, columns, alike, shape=(8, 8), rank=1, l2=0.5)
    >>> print(fit.converged, fit.model.predict(0, np.arange(4)))
    True [ True False  True False]
    """
    check_key(key)
    shape, rank = check_shape(shape), check_count("rank", rank, least=0, most=_MAX_RANK)
    if sum(shape) * (rank + 1) > _MAX_PARAMETERS:
        raise ValueError(f"`shape` and `rank` can ask for at most {_MAX_PARAMETERS:,} parameters.")
    if not (rank or biases):
        raise ValueError("With `rank=0` and `biases=False` there is nothing to fit.")
    responses, valid = check_responses(rows, columns, labels, shape, weights, where)
    max_steps, tol, valid_tol = check_stopping(max_steps, tol)
    valid &= valid_tol & require_some(responses)
    settings, valid_settings = check_penalties(l2, bias_l2, negatives, rank, labels is None)
    valid &= valid_settings
    if start is not None:
        _check_start(start, shape, rank)
    settings, start = refuse_derivatives("the penalties or `start`", (settings, start))

    key, work = jax.random.key_data(key), (len(responses.rows) + sum(shape)) * (rank + 4)
    # Choosing `l2` takes about 40 sweeps, and so does a fit.
    share = (min(max_steps, 40) + 40 * (l2 is None and rank > 0)) / 80
    inputs, shapes = (key, responses, settings, tol, start, valid), (sweep, shape, work)
    engine = choose_engine(share * work, HostLimit.LOW_RANK, inputs, shapes=shapes)
    tables = by_rows_and_columns(responses, shape, engine)
    problem = pose(*tables, settings, np.asarray(bool(biases)), valid, tol, max_steps)
    key = move(key, engine)
    first = fresh = begin(key, problem, rank=rank, history=max_steps)
    if start is not None:
        first = resume(fresh, problem, move(start, engine)._parameters())

    def as_fit(problem: LowRankProblem, end: Descent) -> Fit[LowRank]:
        fit = _as_fit(problem, end, valid, biases=bool(biases))
        if problem.negatives is not None:
            fit = dataclasses.replace(fit, model=calibrated(fit.model, move(responses, engine)))
        return to_device(fit)

    with interruptible(lambda *work: cut_short(as_fit(*work))) as keep:
        if l2 is None and rank:
            keep_trial = keep if start is None else lambda *_: keep(problem, first)
            chosen = _choose_penalty(key, responses, problem, fresh, progress, keep_trial)
            problem = problem._replace(l2=chosen)
        title = "fit_low_rank" if progress else None
        end = iterate(sweep, problem, first, steps=max_steps, title=title, keep=keep)
        fit = as_fit(problem, end)
    if not is_traced(fit) and not fit.converged:
        reason = _OUT_OF_STEPS if problem.bounded else _ONE_CLASS
        warn_unconverged(f"fit_low_rank did not converge: {reason}")
    return fit


_OUT_OF_STEPS = "it ran out of steps. Raise `max_steps` or `tol`; if that fails too, raise `l2`."
_ONE_CLASS = (
    "there is only one class, so no finite intercept is best. To learn from positives only, pass "
    "None as `labels`."
)


def _choose_penalty(
    key: Array,
    responses: Triples,
    problem: LowRankProblem,
    start: Descent,
    progress: bool,
    keep: Callable[..., None],
) -> Array:
    """Each candidate is fitted from the one before, for a few sweeps."""
    train, held_out, path = split(key, responses, problem, start.theta)

    def keep_unfinished(candidate: LowRankProblem, end: Descent) -> None:
        keep(candidate, end._replace(converged=np.asarray(False)))

    def try_next(path: Path) -> Path:
        candidate = train._replace(l2=path.penalty(path.tried))
        title = "trying an l2" if progress else None
        warm = resume(start, candidate, path.theta)
        end = iterate(sweep, candidate, warm, steps=SWEEPS, title=title, keep=keep_unfinished)
        return record(path, held_out, end.theta)

    if is_traced(path):
        return best(jax.lax.while_loop(lambda path: ~path.done, try_next, path))
    # A loop in Python shares the final fit's compiled sweep. Compiling it is no part of the bar.
    path = path if path.done else try_next(path)
    with progress_bar("choosing l2" if progress else None, None) as bar:
        while not path.done:
            path = try_next(path)
            bar.update()
    return best(path)


def _check_start(start: LowRank, shape: tuple[int, int], rank: int) -> None:
    expected = shape[1], (shape[0], rank)
    if (
        not isinstance(start, LowRank)
        or (check_model(start), np.shape(start.row_factors)) != expected
    ):
        raise ValueError(f"`start` must be one `LowRank` of shape {shape} and rank {rank}.")


def check_penalties(
    l2: Any, bias_l2: Any, negatives: Any, rank: int, positives_only: bool
) -> tuple[dict[str, Any], Any]:
    """The three by name, with their defaults, and whether they are valid."""
    if positives_only and negatives is None:
        negatives = _NEGATIVES
    settings: dict[str, Any] = {"negatives": None}
    valid = True
    for name, value in {"l2": l2, "bias_l2": bias_l2, "negatives": negatives}.items():
        if value is not None:
            value, in_range = check_option(
                name, value, lambda x: (x >= 1e-12) & (x <= 1e15), "positive, from 1e-12 to 1e15"
            )
            settings[name], valid = value.astype(default_float()), valid & in_range
    usual = np.array(1.0 if negatives is None else _BIAS_L2_AMONG_NEGATIVES, default_float())
    settings.setdefault("bias_l2", usual if rank else settings.get("l2", usual))
    settings.setdefault("l2", settings["bias_l2"])
    return settings, valid


@program("biases")
def _as_fit(problem: LowRankProblem, end: Descent, valid: Array, *, biases: bool) -> Fit[LowRank]:
    results = end.theta, end.objective, end.history, problem.l2
    theta, objective, history, l2 = jax.tree.map(lambda array: nan_unless(array, valid), results)
    model = LowRank(
        **theta.fields(),
        l2=l2,
        bias_l2=problem.bias_l2,
        negatives=problem.negatives,
        biases=biases,
    )
    reason = first_reason(
        valid, (~problem.bounded, Reason.SEPARATION), (~end.converged, Reason.MAX_STEPS)
    )
    return make_fit(model, reason, end.steps, objective, history=history, l2=l2)
