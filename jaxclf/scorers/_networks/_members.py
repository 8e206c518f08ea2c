"""One member of a network for tables: vectors for the cells, and fully connected layers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import default_float, namespace, random_normal, split_key
from jaxclf._core.base import Array
from jaxclf._core.loop import hash_bits
from jaxclf.scorers._networks._vectors import embed


class Member(NamedTuple):
    slopes: Array
    vectors: Array
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    def flat(self) -> Array:
        """One vector, which an optimiser's step takes in one kernel and not one for each array."""
        return namespace(self).concatenate([leaf.ravel() for leaf in jax.tree.leaves(self)])


class Shapes(NamedTuple):
    """Of a member's arrays."""

    slopes: tuple[int, ...]
    vectors: tuple[int, ...]
    layers: tuple[tuple[int, ...], ...]

    @property
    def all(self) -> list[tuple[int, ...]]:
        return [self.slopes, self.vectors, *self.layers, *(shape[1:] for shape in self.layers)]

    def members(self, flat: Array) -> Member:
        """Undo `Member.flat`, along the last axis."""
        parts = namespace(flat).split(flat, np.cumsum([*map(math.prod, self.all)])[:-1], axis=-1)
        slopes, vectors, *layers = (
            part.reshape(flat.shape[:-1] + shape)
            for part, shape in zip(parts, self.all, strict=True)
        )
        count = len(self.layers)
        return Member(slopes, vectors, tuple(layers[:count]), tuple(layers[count:]))


class Dropout(NamedTuple):
    share: Array
    seed: Array
    """One uint32."""

    def __call__(self, units: Array, layer: int) -> Array:
        # A hash of each unit's place. On a CPU, `jax.random` would cost as much as the layer.
        xp = namespace(units)
        places = xp.arange(units.size, dtype=np.uint32).reshape(units.shape)
        bits = hash_bits(places + hash_bits(self.seed + np.uint32(layer)))
        kept = bits >= (self.share * 2.0**32).astype(np.uint32)
        return xp.where(kept, units / (1 - self.share), 0)


def first_layers(
    key: Array, shapes: Sequence[tuple[int, ...]], score: Array
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """Weights and biases that give every row nearly this `score`."""
    xp, dtype = namespace(key, score), default_float()
    *hidden, last = (
        random_normal(own, shape, dtype) / shape[0] ** 0.5
        for own, shape in zip(split_key(key, len(shapes)), shapes, strict=True)
    )
    biases = (xp.zeros(shape[1], dtype) for shape in shapes[:-1])
    return (*hidden, 0.1 * last), (*biases, xp.asarray(score, dtype))


def member_scores(
    member: Member, means: Array, positions: Array, slots: Array, dropout: Dropout | None = None
) -> Array:
    xp = namespace(member, positions)
    units = embed(member.slopes, member.vectors, means, positions, slots)
    units = units.reshape(units.shape[0], len(member.weights[0]))
    for layer, weights in enumerate(member.weights[:-1]):
        units = xp.maximum(units @ weights + member.biases[layer][None], 0)
        units = units if dropout is None else dropout(units, layer)
    return units @ member.weights[-1] + member.biases[-1]
