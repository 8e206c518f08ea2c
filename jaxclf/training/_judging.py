"""Calling a loss or a metric on rows, and trying one out to learn how it behaves."""

from collections.abc import Callable

import jax
import numpy as np

from jaxclf._core.backend import default_float, fetch, is_traced, namespace, to_device
from jaxclf._core.base import Array
from jaxclf._core.inputs import StaticLoss
from jaxclf._core.loop import Rows
from jaxclf.training._dataset import for_each_label

_FEWEST_STEPS, _RECENT_STEPS = 10, 50


def judged(judge: StaticLoss, scores: Array, rows: Rows, *, log_odds: bool = False) -> Array:
    """One value, or for many labels perhaps one for each."""
    options, weights = dict(rows.per_row), rows.weights
    judge.refuse_overridden("loss", **options)
    if "weights" in options:
        own = for_each_label(options.pop("weights"), rows.labels).astype(rows.labels.dtype)
        weights = own if weights is None else weights * own
    return judge.of_each_label(scores, rows.labels, weights, log_odds=log_odds, **options)


def try_soft_labels(judge: StaticLoss, rows: Rows) -> bool:
    """Whether a label is soft. If so, the judge runs untraced, where a hard loss can raise."""
    if is_traced(rows.labels, rows.weights):
        return False
    labels, weights = fetch((rows.labels, rows.weights))
    soft = ((labels > 0) & (labels < 1) & (True if weights is None else weights > 0)).any()
    if soft:
        judged(judge, *to_device((np.full_like(labels, 0.5), rows._replace(x=None))))
    return bool(soft)


def on_trial(
    judge: StaticLoss, shape: tuple[int, ...], per_row: dict[str, Array], *, log_odds: bool = False
) -> tuple[Callable[[Array], Array], np.ndarray]:
    """The judge's mean as a function of flat scores, and the signs of the labels it is tried on.

    They alternate, in the `shape` to which the judge may have bound arrays.
    """
    labels = np.zeros(shape, default_float())
    labels[::2] = 1
    # One that keeps the conventions can do without weights, and then compiles in half the time.
    weights = np.ones_like(labels) if judge.invites_weights and not judge.ignores_padding else None
    per_row = jax.tree.map(lambda array: array[np.arange(shape[0]) % len(array)], per_row)
    rows = to_device(Rows(None, labels, weights, per_row))

    def value(scores: Array) -> Array:
        try:
            values = judged(judge, to_device(scores.reshape(labels.shape)), rows, log_odds=log_odds)
        except ValueError:  # Such scores may be none that the model gives.
            values = np.array(np.nan)
        return fetch(values).mean().astype(labels.dtype)

    return value, 2 * labels.ravel() - 1


def ends_below_zero(losses: Array) -> Array:
    """Whether the last steps' losses do, beyond their batches' chance. NaN follows the end."""
    xp, taken = namespace(losses), losses == losses
    recent = taken & (xp.cumsum(taken[::-1])[::-1] <= _RECENT_STEPS)
    count = xp.maximum(recent.sum(), 1).astype(losses.dtype)
    with np.errstate(all="ignore"):
        losses = xp.where(recent, losses, 0) / abs(xp.where(recent, losses, 0)).max(initial=1)
        mean = losses.sum() / count
        error = xp.sqrt(xp.where(recent, (losses - mean) ** 2, 0).sum()) / count
    return (count >= _FEWEST_STEPS) & (mean + 2 * error < 0)
