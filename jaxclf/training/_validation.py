"""Measuring a run on held-out rows, and stopping it early."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import (
    default_float,
    fetch,
    is_traced,
    namespace,
    select,
    to_device,
)
from jaxclf._core.base import Array, Metric
from jaxclf._core.inputs import StaticLoss, check_option
from jaxclf._core.loop import Rows
from jaxclf.metrics import average_precision, grouped_auc, partial_auc, roc_auc
from jaxclf.training._step import Best, State, rows_at_once, score_rows

_HIGHER_IS_BETTER = roc_auc, partial_auc, average_precision, grouped_auc


@dataclasses.dataclass(eq=False)
class Validation:
    """The loop's `Review`."""

    rows: Rows
    loss: StaticLoss
    metrics: dict[str, StaticLoss]
    patience: Array | None
    log_odds: Callable[[Any, State, Array], Array]
    """Of a network, the state that it comes from, and its scores."""

    @property
    def names(self) -> tuple[str, ...]:
        return "validation_loss", *self.metrics

    def __call__(self, state: State) -> tuple[State, dict[str, Any]]:
        network, (x, labels, weights) = state.learner.evaluated(), self.rows
        scores = to_device(score_rows(network, x, labels.shape[1:], rows_at_once(x)))
        log_odds = functools.cache(lambda: self.log_odds(network, state, scores))

        def given(judge: StaticLoss) -> Array:
            return log_odds() if judge.takes_probabilities else scores

        loss = fetch(_compiled_mean(self.loss, given(self.loss), labels, weights))
        record = {"validation_loss": loss}
        for name, metric in self.metrics.items():
            record[name] = _measure(name, metric, given(metric), self.rows)
        if state.best is None:
            return state, record
        least, waited = fetch(state.best[1:])
        better, worse = Best(network, loss, 0 * waited), state.best._replace(waited=waited + 1)
        return state._replace(best=to_device(select(loss < least, better, worse))), record

    def is_over(self, state: State) -> Any:
        if state.best is None or self.patience is None:
            return False
        return fetch(state.best.waited) >= self.patience


def check_metrics(metrics: Mapping[str, Metric] | None) -> dict[str, StaticLoss]:
    metrics = {} if metrics is None else metrics
    if not isinstance(metrics, Mapping) or not all(
        isinstance(name, str) and callable(metric) for name, metric in metrics.items()
    ):
        raise ValueError('`metrics` must name each function, as in `{"auc": metrics.roc_auc}`.')
    if taken := metrics.keys() & {"loss", "validation_loss"}:
        raise ValueError(f"`history` already has the name {taken.pop()!r}. Rename that metric.")
    return {name: StaticLoss(f"metrics[{name!r}]", metric) for name, metric in metrics.items()}


def check_patience(patience: Any, loss: StaticLoss) -> tuple[Array | None, Any]:
    if patience is None:
        return None, True
    if getattr(loss.function, "func", loss.function) in _HIGHER_IS_BETTER:
        raise ValueError(
            "Early stopping seeks the least `validation_loss`, but this metric is better when "
            "higher. Negate it, or use `metrics.pairwise_disagreement`."
        )
    patience, valid = check_option("patience", patience, lambda p: p >= 1, "at least 1")
    return patience.clip(max=2**30).astype(np.int32), valid


@jax.jit(static_argnums=0)
def _compiled_mean(loss: StaticLoss, scores: Array, labels: Array, weights: Array | None) -> Array:
    return _mean(loss.of_each_label(scores, labels, weights, log_odds=loss.takes_probabilities))


def _measure(name: str, metric: StaticLoss, scores: Array, rows: Rows) -> Array:
    # Untraced, a metric can refuse its input with a cause, and compiles nothing.
    if not is_traced(scores) and np.isnan(fetch(scores)).any():
        return _mean(np.nan)
    try:
        values = metric.of_each_label(scores, *rows[1:], log_odds=metric.takes_probabilities)
        return _mean(fetch(values))
    except ValueError as error:
        raise ValueError(f"In `metrics[{name!r}]`: {error}") from None


def _mean(values: Any) -> Array:
    """Over the labels for which a measure is defined."""
    xp = namespace(values)
    values = xp.asarray(values, default_float())
    known = values == values
    with np.errstate(invalid="ignore"):
        return xp.where(known, values, 0).sum() / known.sum(dtype=values.dtype)
