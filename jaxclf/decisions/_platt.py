"""Platt scaling."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import (
    as_float,
    default_float,
    fetch,
    hide_constants,
    is_traced,
    namespace,
    on_input_device,
    on_mesh,
    program,
    stop_gradient,
    to_device,
)
from jaxclf._core.base import Array, ArrayLike, Fit, PerRow, warn_unconverged
from jaxclf._core.inputs import (
    LogOddsModel,
    as_array,
    check_table,
    nan_unless,
    refuse_far_origin,
    refuse_wide_integers,
    require_rows,
    times_scale,
    warn_unless_counts,
)
from jaxclf._core.solver import (
    RUNNING,
    Curvature,
    Expansion,
    Problem,
    Scaled,
    first_reason,
    logistic_curvature,
    logistic_terms,
    make_fit,
    minimise,
    scale_table,
)
from jaxclf.decisions._scores import check_one_scorer, read_scores

_MAX_STEPS = 200


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Platt(LogOddsModel):
    """A calibrator whose log-odds are `slope * scores + intercept`, from `fit_platt`.

    Calling it gives log-odds, `predict_proba` probabilities, and `predict` decisions. An untraced
    fit holds both fields as NumPy float64.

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
            ValueError: if a score is NaN. Under `jit`, invalid values give NaN instead.

        >>> from jaxclf.decisions import Platt
        >>> print(Platt(slope=2.0, intercept=-1.0)([0.0, 2.0]))
        [-1.  3.]
        """
        scores, largest = as_float(read_scores(x, "x")), np.finfo(np.float32).max.item()
        axes = (..., *[None] * scores.ndim)
        slope, intercept = (
            as_float(as_array("model", fetch(part)))[axes] for part in (self.slope, self.intercept)
        )
        scores = scores.clip(-largest, largest)[(None,) * (slope.ndim - scores.ndim)]
        log_odds = (slope * scores + intercept).clip(-largest, largest)
        return to_device(log_odds.astype(default_float()))


@on_mesh
def fit_platt(
    scores: PerRow,
    labels: PerRow,
    *,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Platt]:
    """Calibrate scores by fitting `P(y = 1) = sigmoid(slope * score + intercept)`.

    It minimises the log loss against Platt's targets, `(P + 1) / (P + 2)` for each of P positives
    and `1 / (N + 2)` for each of N negatives, so it is finite even if the scores part the classes.

    Args:
        scores: `(n,)`, finite, of rows that the scorer was not trained on.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of a `Platt`, whose `objective` is that summed log loss.

    Raises:
        ValueError: if no row is left, the shapes do not match, a score is not finite, a label is
            not binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN
            and `Reason.INVALID_INPUT` instead.

    Warns:
        UserWarning: if `weights` cannot be counts of rows, as when they sum to 1.

    References:
        Platt (1999), "Probabilistic outputs for support vector machines and comparisons to
        regularized likelihood methods".

    >>> from jaxclf.decisions import fit_platt
    >>> model = fit_platt([-5.0, 5.0], [0, 1]).model
    >>> print(*(f"{p:.2f}" for p in model.predict_proba([-5.0, 0.0, 5.0])))
    0.33 0.50 0.67
    """
    examples = check_one_scorer(scores, labels, weights, where)
    scores, advice = examples.scores, "Clip infinite scores, or use `fit_isotonic`."
    finite = require_rows(
        "scores", scores, namespace(scores).abs(scores) < 1e30, examples.where, advice
    )
    if weights is not None:
        harm = "That pulls the probabilities towards 0.5."
        warn_unless_counts(examples.mass(), examples.positive, "Scale them to a mean of 1.", harm)
    refuse_wide_integers("scores", scores)
    table, scale = check_table(
        scores, examples.positive, examples.weights, examples.where
    ).rescaled()
    data = scale_table(table, intercept=True)
    fit = _solve(data, examples.valid & finite, np.clip(scale, 1e-30, 1e30))
    line = fit.model.slope, fit.model.intercept, data.design.centre[0]
    if not is_traced(fit):
        line = jax.tree.map(np.float64, line)
        if not fit.converged:
            message = "fit_platt did not converge: rounding errors stopped it. Clip the outliers."
            warn_unconverged(message)
    slope, at_centre, centre = line
    origin = namespace(centre).asarray(data.origin[0], centre.dtype)
    model = Platt(slope=slope, intercept=at_centre - slope * (centre + origin))
    if not is_traced(fit):
        refuse_far_origin("scores", np.array([origin + centre]), np.array([slope]))
    objective = to_device(times_scale(fit.objective, scale))
    return dataclasses.replace(fit, model=model, objective=objective)


@program()
def _solve(data: Scaled, valid: Array, scale: Array) -> Fit[Platt]:
    """The line's intercept is its value at the design's centre."""
    xp = namespace(valid)
    data = hide_constants(stop_gradient(data))
    design, _, sign, weights, unit = data
    unit = unit.astype(sign.dtype)
    smoothing = 1 / (
        scale.astype(unit.dtype) * unit * xp.where(sign > 0, *data.class_weights()) + 2
    )
    pull = weights * sign * smoothing

    def loss(scores: Array) -> Expansion:
        value, slope, _ = logistic_terms(scores, sign, weights)
        return Expansion(xp.sum(value + pull * scores), slope + pull)

    def curvature(scores: Array) -> Curvature:
        return Curvature(logistic_curvature(scores, weights))

    zeros = xp.zeros(2, sign.dtype)
    problem = Problem(design, loss, curvature, l2=zeros, l1=None, unbounded=None)
    status = first_reason(valid, otherwise=RUNNING)
    end = minimise(problem, zeros, xp.zeros_like(weights), status, xp.int32(_MAX_STEPS))
    slope, intercept = nan_unless(end.theta, valid)
    model = Platt(slope=slope / design.scale[0], intercept=intercept)
    return make_fit(model, end.status, end.steps, nan_unless(end.loss.value * unit, valid))
