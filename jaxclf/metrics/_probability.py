"""How well probabilities estimate P(y = 1)."""

import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import as_float, namespace, on_mesh, softplus
from jaxclf._core.base import Array, PerExample, keeps_conventions
from jaxclf._core.inputs import LAST, Examples, check_examples, nan_unless, paired


@keeps_conventions
@paired
@on_mesh
def log_loss(
    probabilities: PerExample,
    labels: PerExample,
    *,
    log_odds: bool = False,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[Array, "*batch"]:
    """The mean of `-log(p)` over positives and `-log(1 - p)` over negatives, in nats.

    Nothing is clipped: a row that was given probability 0 of its own label makes the result
    infinite.

    Args:
        probabilities: `(..., n)`, P(y = 1), in [0, 1].
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        log_odds: True if the first argument holds log-odds, which keep the digits that a float32
            probability loses near 1. `cross_validate` and `train` pass them so.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`; NaN if no row is left.

    Raises:
        ValueError: if the shapes do not match, a probability is outside [0, 1], a label is not
            binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN
            instead.

    >>> from jaxclf.metrics import log_loss
    >>> print(f"{log_loss([0.5, 0.5], [0, 1]):.4f}")
    0.6931
    """
    examples = check_examples(
        probabilities, labels, weights, where, axis=axis, probabilities=not log_odds
    )
    if log_odds:
        return examples.evaluate_mean(_log_loss_of_log_odds)
    # The complement is taken first, while host probabilities are still float64.
    return examples.evaluate_mean(_log_loss, 1 - examples.scores)


@keeps_conventions
@paired
@on_mesh
def brier_score(
    probabilities: PerExample,
    labels: PerExample,
    *,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[Array, "*batch"]:
    """The mean squared error of probabilities, `mean((p - y) ** 2)` for y in {0, 1}.

    Args:
        probabilities: `(..., n)`, P(y = 1), in [0, 1].
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`, from 0 at best to 1; NaN if no row is left.

    Raises:
        ValueError: if the shapes do not match, a probability is outside [0, 1], a label is not
            binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN
            instead.

    References:
        Brier (1950), "Verification of forecasts expressed in terms of probability".

    >>> from jaxclf.metrics import brier_score
    >>> print(brier_score([0.5, 1.0], [0, 1]))
    0.125
    """
    examples = check_examples(probabilities, labels, weights, where, axis=axis, probabilities=True)
    return examples.evaluate_mean(_brier_score)


def _log_loss(examples: Examples, complement: Array) -> Array:
    xp, p, positive = namespace(examples), examples.scores, examples.positive
    right = examples.fill_masked(xp.where(positive, p, complement), 1)
    wrong = examples.fill_masked(xp.where(positive, complement, p), 0)
    if examples.weights is not None:
        # An infinite loss with no weight must not leave NaN in the gradient.
        right = xp.where((right == 0) & (examples.weights == 0), 1, right)
    with np.errstate(divide="ignore"):
        losses = xp.where(wrong < 0.5, -xp.log1p(-xp.minimum(wrong, 0.5)), -xp.log(right))
    return nan_unless(examples.mean(losses), examples.valid)


def _log_loss_of_log_odds(examples: Examples) -> Array:
    log_odds = as_float(examples.fill_masked(examples.scores, 0))
    losses = softplus(namespace(examples).where(examples.positive, -log_odds, log_odds))
    return nan_unless(examples.mean(losses), examples.valid)


def _brier_score(examples: Examples) -> Array:
    errors = examples.scores - examples.positive.astype(examples.scores.dtype)
    return nan_unless(examples.mean(examples.fill_masked(errors, 0) ** 2), examples.valid)
