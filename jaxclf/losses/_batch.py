"""From a user's arguments to a loss's arithmetic, which sees one clean vector of each."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import default_float, is_float, is_traced, to_device, totals
from jaxclf._core.base import Array, ArrayLike, Scalar
from jaxclf._core.inputs import Examples, check_option, difference, nan_unless, refuse_beyond_jax
from jaxclf._core.order import Segments, changes, sort_by_key

_FAR = 1e18
"""Its square is finite, so a weight of 0 can still cancel it."""
_NEAR = 100
"""Up to here, float32 holds a score to 1e-5, and groups are not worth a sort to centre."""


class Batch(NamedTuple):
    """Vectors of one length. A masked row has no mass, and a score of 0."""

    scores: jax.Array
    positive: jax.Array
    mass: jax.Array
    targets: jax.Array | None = None
    groups: jax.Array | None = None
    segments: Segments | None = None
    """Once the rows are sorted by group. Totals are then those of each row's own group."""

    def class_masses(self) -> list[jax.Array]:
        """The positives' mass, and then the negatives'."""
        masses = self.by_class(self.mass)
        if self.segments is None:
            return list(map(jnp.asarray, totals(*masses)))
        return list(jax.vmap(self.sum)(jnp.stack(masses)))

    def class_shares(self) -> jax.Array:
        """Each row's share of its class's mass."""
        positives, negatives = self.class_masses()
        total = jnp.where(self.positive, positives, negatives)
        return self.mass / jnp.where(total > 0, total, 1)

    def by_group(self) -> "Batch":
        assert self.groups is not None
        groups, order = sort_by_key(self.groups)
        in_order = jax.tree.map(lambda rows: rows[order], self)
        return in_order._replace(segments=Segments(changes(groups)))

    def shares_of_pairs(self) -> jax.Array:
        """For each row, its group's share of all the pairs that lie within a group."""
        assert self.segments is not None
        shares = self._replace(segments=None).class_shares()
        pairs = self.total(shares, True) * self.total(shares, False)
        total = pairs.sum(where=self.segments.first)
        return pairs / jnp.where(total > 0, total, 1)

    def by_class(self, values: jax.Array) -> list[jax.Array]:
        """The positives' values with 0 elsewhere, and then the negatives'."""
        return [jnp.where(self.positive, values, 0), jnp.where(self.positive, 0, values)]

    def total(self, values: jax.Array, positive: bool) -> jax.Array:
        """The sum over one class."""
        return self.sum(jnp.where(self.positive == positive, values, 0))

    def sum(self, values: jax.Array) -> jax.Array:
        return values.sum() if self.segments is None else jnp.asarray(self.segments.totals(values))

    def greatest(self, values: jax.Array, positive: bool) -> jax.Array:
        """The maximum over the rows of one class that have mass."""
        counted = (self.positive == positive) & (self.mass > 0)
        values = jnp.where(counted, values, jnp.finfo(values.dtype).min)
        if self.segments is None:
            return values.max()
        return jnp.asarray(self.segments.totals(values, "maximum"))

    def has_pairs(self) -> jax.Array:
        return jnp.minimum(*self.class_masses()) > 0


def evaluate(
    arithmetic: Callable[..., jax.Array],
    examples: Examples,
    *options: tuple[Any, Any],
    of_pairs: bool = False,
    **static: Any,
) -> jax.Array:
    """Compile `arithmetic(batch, *options, **static)` over leading axes. Options come checked."""
    for _, valid in options:
        examples = examples.also_valid(valid)
    scores = examples.scores
    if isinstance(scores, np.ndarray) or not is_float(scores):
        with np.errstate(over="ignore"):
            scores = scores.astype(default_float() if scores.itemsize > 4 else np.float32)
    examples = dataclasses.replace(examples, scores=scores)
    if not static.get("reduce", True):
        refuse_beyond_jax(examples.weights)
    elif isinstance(examples.weights, np.ndarray):
        examples = examples.rescaled(by_class=of_pairs)
    values = [value for value, _ in options]
    return _evaluate(arithmetic, tuple(static.items()), examples, values)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _evaluate(
    arithmetic: Callable[..., jax.Array], static: tuple, examples: Examples, options: list
) -> jax.Array:
    examples = examples.rescaled() if dict(static).get("reduce", True) else examples
    scores, mass = jnp.asarray(examples.scores), examples.mass()
    if mass is None:
        mass = jnp.ones_like(scores)
    else:
        mass = mass.astype(scores.dtype)
        scores = jnp.where((mass > 0) | (jnp.abs(scores) < _FAR), scores, 0)
    options = jax.tree.map(lambda v: v.astype(scores.dtype) if is_float(v) else v, options)

    def one(batch: Batch) -> jax.Array:
        # A row without mass lets an empty batch be one like any other.
        batch = batch if len(batch.mass) else jax.tree.map(lambda v: jnp.pad(v, (0, 1)), batch)
        return arithmetic(batch, *options, **dict(static))

    targets = examples.targets
    targets = None if targets is None else examples.fill_masked(targets, 0).astype(scores.dtype)
    for _ in scores.shape[:-1]:
        one = jax.vmap(one)
    rows = examples.fill_masked(scores, 0), examples.positive, mass, targets, examples.groups
    value = one(Batch(*to_device(rows)))
    if value.ndim == scores.ndim:
        return nan_unless(value[..., : scores.shape[-1]], examples.valid)
    return _plus_nothing(value, nan_unless(jnp.zeros_like(value), examples.valid), scores)


@jax.custom_jvp
def _plus_nothing(value: jax.Array, nothing: Any, scores: jax.Array) -> jax.Array:
    """`nothing` is 0 or NaN. The NaN reaches every row's gradient, even where the loss is flat."""
    return value + nothing


@_plus_nothing.defjvp
def _plus_nothing_jvp(primals: tuple, tangents: tuple) -> tuple:
    return _plus_nothing(*primals), tangents[0] + primals[1] * tangents[2].sum(axis=-1)


def each_of(function: Callable[[jax.Array], Any], given: jax.Array, demand: str) -> jax.Array:
    """What a user's elementwise function makes of `given`, in its dtype."""
    try:
        values = function(given)
    except jax.errors.TracerArrayConversionError as error:
        raise ValueError(
            f"{demand} with `jax.numpy`. It is compiled, and NumPy cannot be."
        ) from error
    if not hasattr(values, "shape") or values.shape != given.shape:
        found = f"shape {values.shape}" if hasattr(values, "shape") else repr(type(values))
        raise ValueError(f"{demand}, shape {given.shape}, not {found}. Take no sum or mean.")
    return jnp.asarray(values).astype(given.dtype)


def centred(examples: Examples) -> Examples:
    """For a loss of differences: move 64-bit host scores near 0 before they lose bits."""
    scores = examples.scores
    if not isinstance(scores, np.ndarray) or scores.itemsize < 8 or not scores.size:
        return examples
    kept = np.isfinite(scores)
    if (mass := examples.mass()) is not None and not is_traced(mass):
        kept &= np.asarray(mass) > 0
    middle = np.ma.median(np.ma.masked_array(scores, ~kept), axis=-1, keepdims=True)
    near = difference(scores, np.ma.filled(middle, 0.0))
    groups = examples.groups
    if groups is not None and not is_traced(groups) and (np.abs(near[kept]) > _NEAR).any():
        near = difference(scores, _group_medians(scores, np.asarray(groups), kept))
    return dataclasses.replace(examples, scores=near)


def _group_medians(scores: np.ndarray, groups: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The middle kept score of each row's group, or 0 for a row that is not kept."""
    vectors = np.arange(scores.size) // scores.shape[-1]
    keys = np.stack([np.broadcast_to(groups, scores.shape).ravel(), kept.ravel(), vectors])
    order = np.lexsort((scores.ravel(), *keys))
    starts = np.flatnonzero(np.r_[True, np.diff(keys[:, order]).any(axis=0)])
    sizes, medians = np.diff(starts, append=scores.size), np.empty(scores.size, scores.dtype)
    medians[order] = np.repeat(scores.ravel()[order[starts + sizes // 2]], sizes)
    return np.where(kept, medians.reshape(scores.shape), 0)


def check_smoothing(smoothing: Scalar | None) -> tuple[Array | None, Any]:
    return (None, True) if smoothing is None else check_positive("smoothing", smoothing)


def check_positive(name: str, value: ArrayLike) -> tuple[Array, Any]:
    return check_option(name, value, lambda v: (v > 0) & (v < np.inf), "finite and above 0")
