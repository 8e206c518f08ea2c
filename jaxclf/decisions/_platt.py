"""Platt scaling."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import (
    HostLimit,
    as_float,
    choose_engine,
    default_float,
    dot,
    fetch,
    hide_constants,
    is_float,
    is_traced,
    is_transformed,
    move,
    namespace,
    on_input_device,
    on_mesh,
    program,
    stop_gradient,
    to_device,
)
from jaxclf._core.base import Array, ArrayLike, Fit, PerRow, Reason, warn_unconverged
from jaxclf._core.faces import Faces
from jaxclf._core.inputs import (
    Examples,
    as_array,
    check_examples,
    kish,
    nan_unless,
    paired,
    refuse_far_origin,
    refuse_wide_integers,
    require,
    require_rows,
    times_scale,
    weight_scale,
    without_underflow,
)
from jaxclf._core.solver import (
    Line,
    LineProblem,
    LogLoss,
    first_reason,
    is_spoilt,
    keeps_its_digits,
    make_fit,
)
from jaxclf.decisions._scores import check_one_scorer, read_scores

_LARGEST = 1e30
_FAINT = 1e-20
"""Scores this small are scaled up, because XLA takes the smallest floats for 0."""
_TOO_FAR = (
    "The calibrator's scores lie so far from 0 that float32 would spoil its log-odds. Fit and call "
    "it outside `jit`, without `jax.device_put`; or subtract an offset from the scores."
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Platt(Faces):
    """A calibrator whose log-odds are `slope * scores + intercept`, from `fit_platt`.

    Calling it gives log-odds, `predict_proba` probabilities, and `predict` decisions. Where float32
    would lose their digits, as with timestamps, a fit holds both fields as NumPy float64.

    Attributes:
        slope: `()`, the change in log-odds for a unit of score.
        intercept: `()`, the log-odds at a score of 0.

    >>> from jaxclf.decisions import Platt
    >>> print(Platt(slope=2.0, intercept=-1.0).predict_proba([0.5]))
    [0.5]
    """

    slope: Float[Array, "*stack"]
    intercept: Float[Array, "*stack"]

    @on_input_device
    def __call__(self, x: ArrayLike) -> Float[jax.Array, "..."]:
        """The calibrated log-odds `slope * x + intercept`, kept finite.

        Args:
            x: scores, in any shape.

        Returns:
            Log-odds in the shape of `x`, after the axes of a stack of models.

        Raises:
            ValueError: if a score is NaN, or float32 would spoil its log-odds, as it does those of
                timestamps. Under `jit`, invalid values give NaN instead.

        >>> from jaxclf.decisions import Platt
        >>> print(Platt(slope=2.0, intercept=-1.0)([0.0, 2.0]))
        [-1.  3.]
        """
        scores, largest = as_float(read_scores(x, "x")), np.finfo(np.float32).max.item()
        axes = (..., *[None] * scores.ndim)
        given = [as_array("model", fetch(part)) for part in (self.slope, self.intercept)]
        slope, intercept = (as_float(part)[axes] for part in given)
        scores = scores.clip(-largest, largest)[(None,) * (slope.ndim - scores.ndim)]
        log_odds = (slope * scores + intercept).clip(-largest, largest)
        xp, floats = namespace(log_odds), filter(is_float, (log_odds, *given))
        narrowest = min((each.dtype for each in floats), key=lambda dtype: jnp.finfo(dtype).nmant)
        spoilt = is_spoilt(intercept.astype(log_odds.dtype), narrowest, log_odds)
        require(~spoilt, _TOO_FAR)
        return to_device(xp.where(spoilt, np.nan, log_odds).astype(default_float()))


@paired
@on_mesh
def fit_platt(
    scores: PerRow,
    labels: PerRow,
    *,
    soft: bool = False,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Platt]:
    """Calibrate scores by fitting `P(y = 1) = sigmoid(slope * score + intercept)`.

    It minimises the log loss against Platt's targets, `(P + 1) / (P + 2)` for each of P positives
    and `1 / (N + 2)` for each of N negatives, so it is finite even if the scores part the classes.
    The model and the objective can be differentiated in `scores`, `weights` and soft labels.

    Args:
        scores: `(n,)`, finite, of rows that the scorer was not trained on.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        soft: take labels t anywhere in [0, 1]. A row then counts t as a positive and 1 - t as a
            negative.
        weights: `(n,)`. Weight 2 equals a repeated row. Weights too small to be counts, such as
            shares, count as `sum(w)**2 / sum(w**2)` rows. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of a `Platt`, whose `objective` is that summed log loss.

    Raises:
        ValueError: if a class is missing, the shapes do not match, a score is not finite, a label
            is not binary, or a weight is negative or not finite. Under `jit`, invalid values give
            NaN and `Reason.INVALID_INPUT` instead.

    References:
        Platt (1999), "Probabilistic outputs for support vector machines and comparisons to
        regularized likelihood methods".

    >>> from jaxclf.decisions import fit_platt
    >>> model = fit_platt([-5.0, 5.0], [0, 1]).model
    >>> print(*(f"{p:.2f}" for p in model.predict_proba([-5.0, 0.0, 5.0])))
    0.33 0.50 0.67
    """
    examples, targets = _read(scores, labels, weights, where, soft=soft)
    scores, advice = examples.scores, "Clip infinite scores, or use `fit_isotonic`."
    finite = require_rows(
        "scores", scores, namespace(scores).abs(scores) < _LARGEST, examples.where, advice
    )
    refuse_wide_integers("scores", scores)
    mass = np.ones(len(scores)) if (mass := examples.mass()) is None else mass.astype(float)
    scale = weight_scale(mass)[0] if isinstance(mass, np.ndarray) else 1.0
    x, origin, unit = _in_jax_floats(scores, mass > 0)
    mass, valid = without_underflow(mass / scale), examples.valid & finite
    arrays = x, targets, mass, np.clip(scale, 1e-30, 1e30), valid
    engine = choose_engine(9 * len(x), HostLimit.LINEAR, arrays)
    line, reason, steps, objective = _fit_line(
        *move(arrays, engine), differentiable=is_transformed()
    )
    if is_traced(line):
        slope = line.slope / unit
        intercept = line.level - line.slope * line.centre - slope * origin.astype(x.dtype)
        far = valid & (is_spoilt(intercept, x.dtype) | jnp.isnan(intercept))
        reason = first_reason(True, (far, Reason.ROUNDING), otherwise=reason)
        model = Platt(slope=slope, intercept=intercept)
    else:
        if reason != Reason.CONVERGED:
            message = "fit_platt did not converge: rounding errors stopped it. Clip the outliers."
            warn_unconverged(message)
        model = _exact_model(jax.tree.map(np.float64, line), origin, unit, x.dtype)
    return make_fit(model, reason, steps, times_scale(objective, scale))


def _read(
    scores: PerRow, labels: PerRow, weights: Any, where: Any, *, soft: bool
) -> tuple[Examples, Array]:
    """The checked rows, and their labels as bool or, if `soft`, from 0 to 1."""
    if not soft:
        examples = check_one_scorer(scores, labels, weights, where)
        return examples, examples.positive
    given = check_examples(scores, labels, weights, where, soft=True)
    assert given.targets is not None
    targets, mass = given.fill_masked(given.targets, 0), given.mass()
    xp, live = namespace(targets, mass), True if mass is None else mass > 0
    # The usual checks follow, on hard labels that hold both classes if the soft ones do.
    some_soft = ((targets > 0) & (targets < 1) & live).any()
    first_live = xp.cumsum(xp.ones_like(targets, bool) & live, axis=-1) == 1
    hard = xp.where(some_soft, first_live, given.positive)
    return check_one_scorer(scores, hard, weights, where).also_valid(given.valid), targets


def _exact_model(line: Line, origin: np.float64, unit: float, dtype: np.dtype) -> Platt:
    slope, centre = line.slope / unit, line.centre * unit + origin
    refuse_far_origin("scores", np.array([centre]), np.array([slope]))
    model = Platt(slope=slope, intercept=line.level - slope * centre)
    if keeps_its_digits(model.intercept) and (slope == 0 or _FAINT < abs(slope) < 1 / _FAINT):
        return to_device(jax.tree.map(lambda part: np.asarray(part, dtype), model))
    return model


def _in_jax_floats(scores: Array, live: Array) -> tuple[Array, np.float64, float]:
    """`(scores - origin) / unit` and those two. Host scores move before they lose bits."""
    narrow = is_float(scores) and scores.dtype.itemsize <= 4
    dtype, origin, unit = np.dtype(np.float32) if narrow else default_float(), np.float64(0), 1.0
    if isinstance(scores, np.ndarray):
        kept = scores[np.isfinite(scores) if is_traced(live) else np.asarray(live)]
        if not np.can_cast(scores.dtype, dtype) and len(kept):
            origin = np.float64(np.median(kept[:: len(kept) // 1000 + 1]))
            scores = scores - origin
        if 0 < (reach := float(np.abs(kept - origin).max(initial=0))) < _FAINT:
            scores, unit = as_float(scores) / reach, reach
    with np.errstate(over="ignore"):
        return scores.astype(dtype), origin, unit


@program("differentiable")
def _fit_line(*arrays: Any, differentiable: bool) -> tuple[Line, Array, Array, Array]:
    """The line, why the fit stopped, its steps and its loss. A weight counts `scale` rows."""
    x, targets, weights, scale, valid = hide_constants(arrays)
    xp, heaviest = namespace(x), weights.argmax()
    unit, centre = stop_gradient((weights[heaviest], x[heaviest]))
    weights, targets = (weights / unit).astype(x.dtype), targets.astype(x.dtype)
    negatives, positives = dot(xp.stack([1 - targets, targets]), weights)
    # Weights too small to be counts stand for Kish's effective number of rows.
    unit, total = unit.astype(x.dtype), positives + negatives
    rows = xp.maximum(scale.astype(x.dtype) * unit, kish(weights, total).astype(x.dtype) / total)
    pulled = targets / (rows * positives + 2) - (1 - targets) / (rows * negatives + 2)
    loss = LogLoss.of(targets, weights)
    loss = loss._replace(doubt=loss.doubt + loss.sign * pulled)

    # Measured from one of their own, equal scores are exactly 0, and get no slope.
    problem = LineProblem(loss, xp.where(weights > 0, x, centre))
    prior = xp.log((positives + 1) / (negatives + 1))
    problem, start = stop_gradient((problem, Line(xp.zeros_like(prior), centre, prior)))
    end, steps = problem.minimise(start, valid)
    finite = xp.isfinite(end.turn)
    end = end._replace(turn=xp.where(finite, end.turn, 0), converged=end.converged & finite & valid)
    line, objective = end.taken(), end.objective
    if differentiable:  # A row of weight 0 has a derivative too.
        every_row = LineProblem(loss, xp.where(abs(x) < _LARGEST, x, centre))
        line, objective = every_row.follow_inputs(end)
    line = jax.tree.map(lambda part: nan_unless(part, valid), line)
    reason = first_reason(valid, (~end.converged, Reason.ROUNDING))
    return line, reason, steps, nan_unless(objective * unit, valid)
