"""Platt scaling."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core import (
    Array,
    ArrayLike,
    Curvature,
    Expansion,
    Fit,
    LogOddsModel,
    Problem,
    Status,
    as_array,
    as_float,
    check_table,
    is_traced,
    minimise,
    namespace,
    on_mesh,
    poison,
    require_rows,
    standardise,
    to_device,
    warn_unconverged,
)
from jaxclf.decisions._scores import check_one_scorer, read_scores

_MAX_STEPS = 200


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Platt(LogOddsModel):
    """The log-odds `slope * scores + intercept`. An untraced fit holds both as NumPy float64."""

    slope: Array
    intercept: Array

    def __call__(self, x: ArrayLike) -> jax.Array:
        scores, largest = as_float(read_scores(x, "x")), np.finfo(np.float32).max.item()
        axes = (..., *[None] * scores.ndim)
        slope, intercept = (as_array("model", part)[axes] for part in (self.slope, self.intercept))
        scores = scores.clip(-largest, largest)[(None,) * (slope.ndim - scores.ndim)]
        return jnp.asarray((slope * scores + intercept).clip(-largest, largest), float)


@on_mesh
def fit_platt(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Fit[Platt]:
    """Fit a sigmoid to scores that the scorer was not trained on.

    It minimises the log loss against Platt's targets, `(P + 1) / (P + 2)` for each of P positives
    and `1 / (N + 2)` for each of N negatives, so it is finite even if the scores part the classes.
    The arguments are those of `metrics.roc_auc`, with shape `(n,)` and finite scores.

    >>> from jaxclf.decisions import fit_platt
    >>> model = fit_platt([-5.0, 5.0], [0, 1]).model
    >>> print(*(f"{p:.2f}" for p in model.predict_proba([-5.0, 0.0, 5.0])))
    0.33 0.50 0.67
    """
    examples = check_one_scorer(scores, labels, weights, where)
    scores, advice = examples.scores, "Clip infinite scores, or use `fit_isotonic`."
    finite = require_rows("scores", scores, abs(scores) < 1e30, examples.where, advice)
    table = check_table(scores, examples.positive, examples.weights, examples.where)
    x, origin = to_device(table, shift=True)
    fit, centre = _solve(x, table.positive, table.weights, examples.valid & finite)
    line = fit.model.slope, fit.model.intercept, centre
    if not is_traced(fit):
        line = jax.tree.map(np.float64, line)
        if not fit.converged:
            message = "fit_platt did not converge: rounding errors stopped it. Clip the outliers."
            warn_unconverged(message)
    slope, at_centre, centre = line
    intercept = at_centre - slope * (centre + namespace(centre).asarray(origin[0], centre.dtype))
    return dataclasses.replace(fit, model=Platt(slope=slope, intercept=intercept))


@jax.jit
def _solve(
    x: jax.Array, positive: jax.Array, weights: jax.Array, valid: jax.Array
) -> tuple[Fit[Platt], jax.Array]:
    """The line's intercept is its value at the centre, which is returned too."""
    x, weights = jax.lax.stop_gradient((x, weights.astype(x.dtype)))
    positives, negatives = weights.sum(where=positive), weights.sum(where=~positive)
    doubt, sign = 1 / (jnp.where(positive, positives, negatives) + 2), jnp.where(positive, 1, -1)
    unit, sign = weights.max(), sign.astype(x.dtype)
    weights, design = weights / unit, standardise(x, weights > 0, intercept=True)

    def loss(scores: jax.Array) -> Expansion:
        margin = sign * scores
        value = jnp.sum(weights * (jax.nn.softplus(-margin) + doubt * margin))
        return Expansion(value, weights * sign * (doubt - jax.nn.sigmoid(-margin)))

    def curvature(scores: jax.Array) -> Curvature:
        return Curvature(weights * jax.nn.sigmoid(scores) * jax.nn.sigmoid(-scores))

    zeros = jnp.zeros(2, x.dtype)
    problem = Problem(design, loss, curvature, l2=zeros, l1=None, unbounded=None)
    status = jnp.where(valid, Status.RUNNING, Status.INVALID).astype(jnp.int32)
    end = minimise(problem, zeros, jnp.zeros_like(weights), status, jnp.int32(_MAX_STEPS))
    slope, intercept = poison(end.theta, valid)
    return Fit(
        model=Platt(slope=slope / design.scale[0], intercept=intercept),
        converged=end.status == Status.CONVERGED,
        steps=end.steps,
        objective=poison(end.loss.value * unit, valid),
    ), design.centre[0]
