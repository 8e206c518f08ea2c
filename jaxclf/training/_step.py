"""One step of supervised training, and the state that it carries."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxclf._core.backend import (
    TileCells,
    by_shard,
    is_float,
    is_transformed,
    join_tiles,
    row_axes,
    select,
    within_shard,
)
from jaxclf._core.base import Array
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
    cells_per_row,
    count_rows,
    flatten_column,
    hash_bits,
    trained_part,
)

_MOST_ROWS_AT_ONCE = 1024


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
    columns: Any = None
    """What reads frames by name, if the run has met any. The loop itself leaves it out."""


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
        # A network's state may hold an infinity on purpose, such as an attention mask.
        known = [jnp.where(jnp.isinf(a), 0, a) for a in jax.tree.leaves(after) if is_float(a)]
        finite = all_finite(value, known)
        if learner.skips_bad_steps:  # A bad batch must leave the statistics alone as well.
            after = select(finite, after, getattr(learner.network, "state", None))
            finite = jnp.asarray(True if data.valid is None else data.valid)
        if isinstance(learner.network, Network):
            learner = learner._replace(network=dataclasses.replace(learner.network, state=after))
        finite &= all_finite(trained_part(learner.network))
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


def rows_at_once(x: Any) -> int:
    return min(_MOST_ROWS_AT_ONCE, max(16, TileCells.VALIDATION // cells_per_row(x)))


def score_rows(
    network: Any, x: Any, row: tuple[int, ...], most: int, augment: StaticFunction | None = None
) -> Array:
    """Infer, `most` rows at a time. Host features stay on the host, and go over tile by tile."""
    count = count_rows(x)
    if is_transformed() or row_axes(count) or count <= most:
        return _score_all(network, x, row, most, augment)
    return join_tiles(
        lambda tile: _score_all(network, tile.of(x), row, most, augment), count, most, np
    )


@jax.jit(static_argnums=(2, 3, 4))
def _score_all(
    network: Any, x: Any, row: tuple[int, ...], most: int, augment: StaticFunction | None
) -> jax.Array:
    def infer(network: Any, x: Any) -> jax.Array:
        x = x if augment is None else augment.function(jax.random.key(0), x)
        return score(network, x, row)[0]

    def local(x: Any) -> tuple[tuple, jax.Array]:
        own = within_shard(network)
        return (), join_tiles(lambda tile: infer(own, tile.of(x)), count_rows(x), most)

    count = count_rows(x)
    return infer(network, x) if count <= most else by_shard(local, row_axes(count), x)[1]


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
