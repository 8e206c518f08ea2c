"""Measuring a run on held-out rows, and stopping it early."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import (
    TileCells,
    default_float,
    fetch,
    is_traced,
    lies_on_cpu,
    namespace,
    select,
    to_device,
)
from jaxclf._core.base import Array, Metric
from jaxclf._core.inputs import StaticLoss, require
from jaxclf._core.loop import Rows, cells_per_row
from jaxclf.training._judging import judged, on_trial, try_soft_labels
from jaxclf.training._models import scores_rows_alone
from jaxclf.training._scoring import rows_at_once, score_rows
from jaxclf.training._step import Best, State


@dataclasses.dataclass(eq=False)
class Validation:
    """The loop's `Review`, once it holds rows."""

    training_loss: StaticLoss
    own_loss: StaticLoss | None
    metrics: dict[str, StaticLoss]
    patience: Array | None
    log_odds: Callable[[Any, Array], Array]
    """Of a network and its scores."""
    rows: Rows = dataclasses.field(init=False)

    @property
    def judges(self) -> dict[str, StaticLoss]:
        return {"validation_loss": self.own_loss or self.training_loss} | self.metrics

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.judges)

    def hold(self, rows: Rows) -> Any:
        """Take these rows, and say whether the judges suit them."""
        self.rows = to_device(rows._replace(x=None))._replace(x=rows.x)
        if (
            not lies_on_cpu(self.rows)
            and len(rows.labels) * cells_per_row(rows.x) <= TileCells.TRANSFER
        ):
            self.rows = to_device(self.rows)  # Once, and not for each validation.
        for judge in self.judges.values():
            try_soft_labels(judge, self._rows_for(judge))
        if self.patience is None or self.own_loss is None:
            return True
        return _require_lower_is_better(self.own_loss, self._rows_for(self.own_loss))

    def require_per_row(self, names: Iterable[str]) -> None:
        """Without what it gets in training, the loss would silently be another."""
        if self.own_loss is None and (absent := {*names} - {"weights", *self.rows.per_row}):
            raise ValueError(
                f"`loss` gets `per_row[{absent.pop()!r}]` in training, but `validation` has none. "
                'Pass `validation={"x": x, "labels": labels, "per_row": {...}}`, or a '
                "`validation_loss` that does without."
            )

    def __call__(self, state: State) -> tuple[State, dict[str, Any]]:
        network, x = state.learner.evaluated(), self.rows.x
        # Each tile costs an accelerator its launches, but only plain layers are known to be small.
        most = rows_at_once(x) * (
            16 if scores_rows_alone(network) and not lies_on_cpu(network) else 1
        )
        scores = to_device(score_rows(network, x, self.rows.labels.shape[1:], most))
        log_odds = functools.cache(lambda: self.log_odds(network, scores))
        record: dict[str, Any] = {}
        for name, judge in self.judges.items():
            given = (
                judge,
                log_odds() if judge.takes_probabilities else scores,
                self._rows_for(judge),
            )
            record[name] = _measure(name, *given) if name in self.metrics else fetch(_loss(*given))
        if state.best is None:
            return state, record
        loss, (least, waited) = record["validation_loss"], fetch(state.best[1:])
        better, worse = Best(network, loss, 0 * waited), state.best._replace(waited=waited + 1)
        return state._replace(best=to_device(select(loss < least, better, worse))), record

    def is_over(self, state: State) -> Any:
        if state.best is None or self.patience is None:
            return False
        return fetch(state.best.waited) >= self.patience

    def _rows_for(self, judge: StaticLoss) -> Rows:
        """The training loss gets all of `per_row`, and any other judge what it names."""
        is_loss, per_row = judge == self.training_loss, self.rows.per_row
        own = {name: per_row[name] for name in per_row if is_loss or name in judge.defaults}
        return self.rows._replace(x=None, per_row=own)


def check_metrics(metrics: Mapping[str, Metric] | None) -> dict[str, StaticLoss]:
    metrics = {} if metrics is None else metrics
    if not isinstance(metrics, Mapping) or not all(
        isinstance(name, str) and callable(metric) for name, metric in metrics.items()
    ):
        raise ValueError('`metrics` must name each function, as in `{"auc": metrics.roc_auc}`.')
    if taken := metrics.keys() & {"loss", "validation_loss"}:
        raise ValueError(f"`history` already has the name {taken.pop()!r}. Rename that metric.")
    return {name: StaticLoss(f"metrics[{name!r}]", metric) for name, metric in metrics.items()}


def _require_lower_is_better(loss: StaticLoss, rows: Rows) -> Any:
    """Try it on scores that are all wrong, all equal and all right."""
    with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
        log_odds = loss.takes_probabilities
        value, sign = on_trial(loss, rows.labels.shape, rows.per_row, log_odds=log_odds)
        wrong, level, right = (value(margin * sign) for margin in (-3, 0, 3))
        rises = (wrong < right) & (wrong <= level) & (level <= right)
    return require(
        ~rises,
        "Early stopping seeks the least `validation_loss`, but this metric is better when higher. "
        "Negate it, or use `metrics.pairwise_disagreement`.",
    )


@jax.jit(static_argnums=0)
def _loss(loss: StaticLoss, scores: Array, rows: Rows) -> Array:
    return _mean(judged(loss, scores, rows, log_odds=loss.takes_probabilities))


def _measure(name: str, metric: StaticLoss, scores: Array, rows: Rows) -> Array:
    # Untraced, a metric can refuse its input with a cause, and compiles nothing.
    if not is_traced(scores) and np.isnan(fetch(scores)).any():
        return _mean(np.nan)
    try:
        return _mean(fetch(judged(metric, scores, rows, log_odds=metric.takes_probabilities)))
    except ValueError as error:
        raise ValueError(f"In `metrics[{name!r}]`: {error}") from None


def _mean(values: Any) -> Array:
    """Over the labels for which a measure is defined."""
    xp = namespace(values)
    values = xp.asarray(values, default_float())
    known = values == values
    with np.errstate(invalid="ignore"):
        return xp.where(known, values, 0).sum() / known.sum(dtype=values.dtype)
