"""One step of supervised training, and the state that it carries."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxclf._core.backend import is_float
from jaxclf._core.inputs import StaticFunction, StaticLoss, nan_unless
from jaxclf._core.loop import (
    NETWORK_RECIPE,
    Cursor,
    Learner,
    Network,
    Outcome,
    Rows,
    Sampler,
    all_finite,
    apply_network,
    count_rows,
    flatten_column,
    hash_bits,
    trained_part,
)


class Best(NamedTuple):
    """The model with the least validation loss, and how many validations have not beaten it."""

    model: Any
    loss: jax.Array
    waited: jax.Array


class State(NamedTuple):
    learner: Learner
    cursors: tuple[Cursor, ...]
    """They also seed each step's key."""
    steps: jax.Array
    best: Best | None


class Data(NamedTuple):
    rows: Rows | None
    """None for a batch that has none."""
    sampler: Sampler | None = None
    valid: Any = None
    usual_rows: Any = None
    """For the state of a stream to keep."""


@dataclasses.dataclass(frozen=True)
class TrainingStep:
    loss: StaticLoss
    optimizer: optax.GradientTransformation
    augment: StaticFunction | None
    batch_size: int = 0
    """What a sampler draws."""

    def __call__(self, state: Any, data: Data, time: jax.Array) -> Outcome:
        rows, cursors = data.rows, state.cursors
        if rows is None:
            skipped = {"loss": jnp.array(np.nan, np.float32)}
            return Outcome(state._replace(steps=state.steps + 1), skipped, jnp.array(True))
        for_model, for_augment = _keys(state, time, needed=self.augment is not None)
        if data.sampler is not None:
            index, cursors = data.sampler.draw(cursors, self.batch_size)
            rows = rows.take(index)
        x = rows.x if self.augment is None else _augmented(self.augment, for_augment, rows)

        def loss(network: Any) -> tuple[jax.Array, Any]:
            scores, after = score(network, x, rows.labels.shape[1:], for_model)
            return jnp.mean(self.loss.of_each_label(scores, rows.labels, rows.weights)), after

        learner, value, after = state.learner.descend(self.optimizer, loss)
        value = nan_unless(value, True if data.valid is None else data.valid)
        if isinstance(learner.network, Network):
            learner = learner._replace(network=dataclasses.replace(learner.network, state=after))
        # A network's state may hold an infinity on purpose, such as an attention mask.
        known = [jnp.where(jnp.isinf(a), 0, a) for a in jax.tree.leaves(after) if is_float(a)]
        finite = all_finite(value, trained_part(learner.network), known)
        state = state._replace(learner=learner, cursors=cursors, steps=state.steps + 1)
        if data.usual_rows is not None:
            state = state._replace(usual_rows=data.usual_rows)
        return Outcome(state, {"loss": value}, finite)


def score(
    network: Any, x: Any, row: tuple[int, ...], key: chex.PRNGKey | None = None
) -> tuple[jax.Array, Any]:
    """Scores of shape `(n, *row)` in float32 or wider, and the next state. No key: infer."""
    shape, state = (count_rows(x), *row), None
    if isinstance(network, Network):
        given = jax.random.key(0) if key is None else key
        scores, state = apply_network(network, x, given, training=key is not None)
    else:
        scores = _call(network, x)
    if isinstance(network, Network):
        scores = flatten_column(scores)
    if not isinstance(scores, jax.Array | np.ndarray):
        raise ValueError(f"`model` must give an array, not a {type(scores)}. {NETWORK_RECIPE}")
    if (shape == (1,) and not scores.ndim) or shape == (*scores.shape, 1):
        scores = scores.reshape(shape)
    if scores.shape != shape:
        raise ValueError(
            f"`model` must give one score for each {'label' if row else 'row'}, shape {shape}, but "
            f"gave {scores.shape}. Flatten a column with `[:, 0]`."
        )
    return jnp.asarray(scores, np.float32 if scores.itemsize < 4 else None), state


def _call(model: Any, x: Any) -> Any:
    try:
        return model(x)
    except Exception as error:
        if type(error).__module__ == "flax.errors" or "requires a key" in str(error):
            raise ValueError(f"`model` failed: {error}\n{NETWORK_RECIPE}") from error
        raise


def _keys(state: State, time: jax.Array, *, needed: bool) -> tuple[Any, Any]:
    if not (needed or isinstance(state.learner.network, Network)):
        return None, None
    first, second = (cursor.seed for cursor in state.cursors)
    return tuple(
        jax.random.split(jax.random.fold_in(jax.random.key(first ^ hash_bits(second)), time))
    )


def _augmented(augment: StaticFunction, key: chex.PRNGKey, rows: Rows) -> Any:
    x = augment.function(key, rows.x)
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(x)]
    if {shape[:1] for shape in shapes} != {rows.labels.shape[:1]}:
        raise ValueError(
            f"`augment(key, x)` must return {len(rows.labels)} rows, not the shapes {shapes}."
        )
    return x
