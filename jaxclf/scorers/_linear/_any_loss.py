"""A linear scorer fitted under any loss."""

from jaxclf._core.backend import (
    is_traced,
    is_transformed,
    known_or,
    namespace,
    on_mesh,
    to_device,
    without_derivative,
)
from jaxclf._core.base import Features, Fit, Loss, PerRow, Scalar, SciPySparse
from jaxclf._core.design import scale_table
from jaxclf._core.faces import LabelNoise
from jaxclf._core.frames import Encoder, encode_for_fit, with_encoder
from jaxclf._core.inputs import StaticLoss, check_table, paired
from jaxclf.scorers._linear._checks import (
    check_classes,
    check_columns,
    check_max_steps,
    check_scaled_penalty,
    dense_terms,
    split_soft_labels,
)
from jaxclf.scorers._linear._loss_optimum import solve_any_loss
from jaxclf.scorers._linear._model import Linear
from jaxclf.scorers._linear._solution import as_fit, with_fields
from jaxclf.scorers._linear._summed_loss import summed_loss, takes_smoothing

_KINKED = (
    "`fit_linear` has no derivative under a `loss` with a kink, such as the hinge. Round the kink, "
    "as with `functools.partial(loss, smoothing=0.1)`, or stop the gradient of the fit's inputs."
)


@paired
@on_mesh
def fit_linear(
    x: Features | SciPySparse,
    labels: PerRow,
    *,
    loss: Loss,
    l2: Scalar = 1.0,
    fit_intercept: bool = True,
    max_steps: Scalar = 500,
    encoder: Encoder | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Linear]:
    """Fit a linear scorer under any loss, by Newton's method.

    It minimises `sum(weights) * loss(scores, labels) + l2/2 |coef|^2`. A loss is a mean, so the
    first term is the summed loss. A loss that is not convex gets a local minimum. A ranking loss
    cannot choose an intercept, so that is set to give the training rows a mean score of 0.

    Whatever the loss, the model's `predict_proba` is calibrated on these rows, by their weights.
    Under a smooth loss, the model, its probabilities and the objective can be differentiated in
    `x`, `l2`, `weights`, soft labels and whatever the loss closes over. Under a loss with a kink
    that raises a `ValueError`, or for a ranking loss under `jit`, gives NaN.

    Args:
        x: `(n, d)` features: an array, a frame or a SciPy sparse matrix; or `(n,)` for one column.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}; or from 0 to 1, if the loss takes soft labels.
        loss: any of `jaxclf.losses`, with its options bound by `functools.partial`, or your own
            `loss(scores, labels)`. If there are weights or a mask it is also given `weights=`. A
            loss with kinks must take `smoothing=`, which is narrowed until it no longer matters.
            One from `losses.pointwise` compiles soonest.
        l2: the ridge penalty, which is scikit-learn's `1 / C`. The intercept is not penalised.
        fit_intercept: if False, the intercept is 0.
        max_steps: the most Newton steps to take.
        encoder: for a frame, an `Encoder` with the options to use. None takes its defaults.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of a `Linear`.

    Raises:
        ValueError: if an option is invalid, a class is missing, no row is left, the shapes do not
            match, `x` is not finite, a label is not binary, or a weight is negative or not finite.
            Under `jit`, invalid values give NaN and `Reason.INVALID_INPUT` instead.

    Warns:
        ConvergenceWarning: if an untraced fit does not reach its optimum. `Fit.reason` says why.

    A linear support vector machine:

    >>> from jaxclf.losses import hinge_loss
    >>> from jaxclf.scorers import fit_linear
    >>> fit = fit_linear([[-2.0], [-1.0], [3.0]], [0, 0, 1], loss=hinge_loss)
    >>> print(fit.converged, f"{fit.model.coef[0]:.3f} {fit.model.intercept:.3f}")
    True 0.500 -0.500
    """
    x, encoder = encode_for_fit(x, encoder, weights, where, sparse_above=dense_terms(l2=l2))
    judge = StaticLoss("loss", loss)
    labels, targets = split_soft_labels(labels, judge)
    table, scale = check_table(x, labels, weights, where, sparse=True).rescaled()
    if targets is not None and table.where is not None:  # A masked row may hold anything.
        targets = namespace(targets, table.where).where(table.where, targets, 0)
    l2, valid_l2 = check_scaled_penalty("l2", l2, scale)
    max_steps, valid_steps = check_max_steps(max_steps)
    valid = table.valid & valid_l2 & valid_steps & check_classes(table, targets, judge)
    data = scale_table(table, l2, max_steps, targets, intercept=bool(fit_intercept), every_row=True)
    summed = summed_loss(judge, data, targets, table.weights if table.weighted else None)
    smoothed = takes_smoothing(judge, summed)
    solution, calibration, smooth = solve_any_loss(
        data,
        summed,
        l2,
        max_steps,
        valid & check_columns(table, data, l2),
        LabelNoise.declared_by(judge),
        fit_intercept=bool(fit_intercept),
        penalised=bool(not is_traced(l2) and l2 > 0),
        smoothed=smoothed,
        soft=targets is not None,
        differentiable=is_transformed(),
    )
    # A pointwise loss takes `smoothing` only if it needs it, so that is known even under `jit`.
    if smoothed and (summed.pointwise or not known_or(smooth, True)):
        solution, calibration = without_derivative((solution, calibration), _KINKED)
    fit = as_fit("fit_linear", solution, data.origin, scale)
    return with_encoder(with_fields(fit, calibration=to_device(calibration)), encoder)
