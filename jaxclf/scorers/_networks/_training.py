"""Members that train side by side, each on batches of its own and judged by rows of its own."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxclf._core.backend import (
    divided,
    fetch,
    indexed,
    join_tiles,
    map_in_turn,
    namespace,
    select,
    to_device,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import StaticLoss
from jaxclf._core.loop import Cursor, Network, Outcome, Sampler, hash_bits
from jaxclf._core.order import cumulative
from jaxclf.scorers._networks._members import Dropout, Shapes, member_scores
from jaxclf.training import State, Trainer, trainer

RATE = 3e-3
_PATIENCE = 4
_PROGRESS = 3e-4
"""At that `RATE`, a fall of the held-out loss counts if it is this share of it."""
_PLATEAU, _PLATEAU_STEPS = 0.02, 512
"""A fit that has gained less than this share is given so many steps to find an interaction."""
_ROWS_AT_ONCE = 256
_ADAM = optax.inject_hyperparams(optax.adam, static_args=("b1", "b2", "eps", "eps_root"))(0.0)
"""Its rate lives in its state, so that any rate shares one program."""


class Table(NamedTuple):
    positions: Array
    own_positions: Array
    """`(members, n, features)`: of those that a member has learnt from its own rows' labels."""
    slots: Array
    labels: Array

    def take(self, index: Array) -> tuple[tuple[Array, Array], Array]:
        """The members' inputs and labels, for rows `(size, members)`."""
        own = self.own_positions[np.arange(index.shape[1], dtype=np.int32)[None], index]
        positions = namespace(self, index).concatenate([self.positions[index], own], axis=-1)
        return (positions, self.slots[index]), self.labels[index]


class Progress(NamedTuple):
    """The loop's state."""

    training: State
    cursors: Cursor
    average: Array
    """`(members, parameters)`, over the recent steps. It is what is judged and returned."""
    best: Array
    best_step: Any
    first: Any
    """The held-out loss before any step."""
    least: Any
    waited: Any

    @property
    def steps(self) -> jax.Array:
        return self.training.steps


def deal(seed: Array, positive: Array, live: Array, folds: int, used: int) -> tuple[Array, Array]:
    """Each row's fold, or -1; and the first folds' rows `(n // folds, used)`, or -1 where they end.

    Each run of `folds` rows of one class is dealt out from a random start, which needs no sort.
    A rare class is dealt first, since the last rows may be left over, and reaches the first fold.
    """
    xp, count = namespace(seed, positive, live), len(live)
    leads = positive ^ ((live & ~positive).sum() < (live & positive).sum() // 4)
    leading, others = cumulative(live & leads), cumulative(live & ~leads)
    turn, place = xp.divmod(xp.where(leads, leading, leading.max() + others) - 1, folds)
    start = (hash_bits(turn.astype(np.uint32) + seed) >> 1).astype(np.int32) % folds
    start = xp.where((turn == 0) & (leading.max() < folds), 0, start)
    fold = xp.where(live & (turn < count // folds), (start + place) % folds, -1)
    size = count // folds * used
    cell = xp.where((fold < 0) | (fold >= used), size, turn * used + fold)
    rows = indexed(xp.zeros(size + 1, np.int32))[cell].add(xp.arange(count, dtype=np.int32) + 1)
    return fold, rows[:-1].reshape(-1, used) - 1


@dataclasses.dataclass(frozen=True)
class _Apply:
    shapes: Shapes

    def __call__(
        self,
        flat: Array,
        settings: tuple,
        x: tuple[Array, Array],
        *,
        key: chex.PRNGKey,
        training: bool,
    ) -> tuple[Array, tuple]:
        means, share = settings
        seeds = jax.random.key_data(key)[-1] + np.arange(len(flat), dtype=np.uint32) * np.uint32(
            2**16
        )

        def one(flat: Array, x: tuple[Array, Array], seed: Array) -> Array:
            dropout = Dropout(share, seed) if training else None
            return member_scores(self.shapes.members(flat), means, *x, dropout)

        return jax.vmap(one, (0, 1, 0), 1)(flat, x, seeds), settings


def _trainer(loss: StaticLoss) -> Trainer:
    def mean_of_members(scores: Array, labels: Array) -> Array:
        return jax.vmap(loss, 1)(scores, labels, None).mean()

    return trainer(loss=mean_of_members, optimizer=_ADAM)


def begin(
    key: chex.PRNGKey, loss: StaticLoss, shapes: Shapes, flat: Array, seeds: Array, settings: tuple
) -> Progress:
    """`seeds` order each member's rows. `settings` are the ramps' means, dropout and the rate."""
    *settings, rate = to_device(settings)
    network = Network(apply=_Apply(shapes), params=flat, state=tuple(settings))
    state = _trainer(loss).init(key, network)
    state.learner.optimizer_state.hyperparams["learning_rate"] = rate
    cursors, zero = Cursor(seeds, np.zeros(seeds.shape, np.int32)), np.int32(0)
    none = np.float32(np.inf)
    return to_device(Progress(state, cursors, flat, flat, zero, none, none, zero))


class Step(NamedTuple):
    """The loop's `Step`."""

    loss: StaticLoss
    batch_size: int
    memory: int
    """About how many steps the average reaches back."""

    def __call__(self, state: Progress, data: tuple[Table, Sampler], time: jax.Array) -> Outcome:
        def draw(sampler: Sampler, cursor: Cursor) -> tuple[Array, Cursor]:
            index, (cursor, _) = sampler.draw((cursor, cursor), self.batch_size)
            return index, cursor

        table, samplers = data
        index, cursors = jax.vmap(draw)(samplers, state.cursors)
        training, info = _trainer(self.loss).step(state.training, *divided(table.take(index.T)))
        share = jnp.maximum(1 / self.memory, 4 / (4 + time.astype(info.loss.dtype)))
        average = optax.incremental_update(training.learner.network.params, state.average, share)
        state = state._replace(training=training, cursors=cursors, average=average)
        return Outcome(state, {}, ~info.diverged)


@dataclasses.dataclass(frozen=True, eq=False)
class Review:
    """The loop's `Review`. Rows have the shape `(size, members)`."""

    loss: StaticLoss
    x: tuple[Array, Array]
    labels: Array
    weights: Array | None
    floor: float
    """A loss below this has run away."""
    rate: Array
    names: tuple[str, ...] = ()

    def __call__(self, state: Progress) -> tuple[Progress, dict]:
        first, least, waited, steps = fetch((state.first, state.least, state.waited, state.steps))
        value = self._mean_loss(self.scores(state.average, state))
        first = select(first < np.inf, first, value)
        # Where the classes can be parted, the loss would fall by a share of itself for ever.
        xp = namespace(value, first, self.rate, steps)
        enough = _PROGRESS * xp.maximum(xp.abs(value), xp.abs(first) / 4)
        gains = value + enough * xp.minimum(self.rate / RATE, 1) < least
        starting = (first - least < _PLATEAU * xp.abs(first)) & (steps < _PLATEAU_STEPS)
        waited = select(gains | starting, 0 * waited, waited + 1)
        now, before = (state.average, state.steps, value), (state.best, state.best_step, least)
        best, step, least = select(value < least, now, before)
        found = {"best": best, "best_step": step, "first": first, "least": least, "waited": waited}
        return state._replace(**to_device(found)), {}

    def is_over(self, state: Progress) -> Array:
        return (fetch(state.waited) >= _PATIENCE) | (fetch(state.least) < self.floor)

    def has_stalled(self, state: Progress) -> Array:
        """Whether the best is as poor as the start. Longer steps gain more by mere chance."""
        pace = namespace(self.rate).maximum(self.rate / RATE, 1)
        return state.first - state.least <= _PROGRESS * pace * abs(state.first)

    @np.errstate(all="ignore")
    def _mean_loss(self, scores: Array) -> Array:
        rows = jax.tree.map(lambda array: array.T, (scores, self.labels, self.weights))
        each = map_in_turn(lambda own: fetch(self.loss.measure(*own)), rows).astype(np.float32)
        known = each == each  # A loss of pairs may be undefined in a small fold.
        return namespace(each).where(known, each, 0).sum() / known.sum(dtype=each.dtype)

    def scores(self, flat: Array, state: Progress) -> Array:
        network = dataclasses.replace(state.training.learner.network, params=flat)
        return fetch(_infer(network, self.x))


@jax.jit
def _infer(network: Network, x: tuple[Array, Array]) -> Array:
    return join_tiles(lambda tile: network(tile.of(x)), len(x[0]), _ROWS_AT_ONCE)
