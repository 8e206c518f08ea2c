"""One step of supervised training, and the state that it carries."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxclf._core.backend import select
from jaxclf._core.base import Array
from jaxclf._core.inputs import StaticLoss, nan_unless
from jaxclf._core.loop import Cursor, Learner, Outcome, Rows, Sampler, all_finite


class Best(NamedTuple):
    """The model with the least validation loss, and how many validations have not beaten it."""

    model: Any
    loss: jax.Array
    waited: jax.Array


class State(NamedTuple):
    learner: Learner
    cursors: tuple[Cursor, ...]
    steps: jax.Array
    best: Best | None


class Data(NamedTuple):
    rows: Rows
    sampler: Sampler | None
    validation: Rows | None
    patience: Array | None
    valid: jax.Array


@dataclasses.dataclass(frozen=True)
class TrainingStep:
    loss: StaticLoss
    validation_loss: StaticLoss
    optimizer: optax.GradientTransformation
    batch_size: int
    """0 for all the rows."""
    validate_every: int

    def __call__(self, state: State, data: Data, time: jax.Array) -> Outcome:
        rows, cursors = data.rows, state.cursors
        if data.sampler is not None:
            index, cursors = data.sampler.draw(cursors, self.batch_size)
            rows = rows.take(index)
        learner, value, _ = state.learner.descend(
            self.optimizer, lambda model: (_measure(self.loss, model, rows), None)
        )
        record, best, idle = {"loss": nan_unless(value, data.valid)}, state.best, jnp.array(False)
        if (held_out := data.validation) is not None:
            due = (time + 1) % self.validate_every == 0
            measured = record["validation_loss"] = lax.cond(
                due,
                lambda: _measure(self.validation_loss, learner.network, held_out).astype(float),
                lambda: jnp.array(jnp.nan, float),
            )
            if best is not None and data.patience is not None:
                idle = jnp.asarray(best.waited >= data.patience)
                worse = best._replace(waited=best.waited + due.astype(jnp.int32))
                best = select(
                    measured < best.loss, Best(learner.network, measured, jnp.int32(0)), worse
                )
        finite = all_finite(record["loss"], learner.network)
        return Outcome(State(learner, cursors, state.steps + 1, best), record, finite, idle)


def _measure(loss: StaticLoss, model: Any, rows: Rows) -> jax.Array:
    scores = model(rows.x)
    scores = scores[None] if rows.x.shape == (1,) and not jnp.ndim(scores) else scores
    if jnp.shape(scores) != rows.labels.shape:
        raise ValueError(
            f"`model` must give one score for each row, shape {rows.labels.shape}, but gave "
            f"{jnp.shape(scores)}. Flatten a column with `[:, 0]`."
        )
    return loss(scores, rows.labels, rows.weights)
