"""Checked scores and labels: what every metric and loss starts from."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    as_float,
    fetch,
    is_float,
    is_too_wide,
    namespace,
    narrow_upwards,
    ratio,
    to_device,
)
from jaxclf._core.base import Array, PerExample
from jaxclf._core.inputs._axes import LAST, align_examples, ambiguous_axis
from jaxclf._core.inputs._checks import check_rows, read_rows, require_rows
from jaxclf._core.inputs._digits import is_wide_integer
from jaxclf._core.inputs._reading import as_array
from jaxclf._core.inputs._weights import beyond_jax, refuse_beyond_jax, rescale

T = TypeVar("T")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Examples:
    """Arrays of one shape `(..., n)`. Masked rows may hold anything."""

    scores: Array
    positive: Array
    weights: Array | None
    where: Array | None
    valid: Any
    """True, or a traced verdict for each leading index."""
    ranks: Array | None = None
    """The order of host scores that lost bits on their way into JAX."""
    targets: Array | None = None
    """Soft labels in [0, 1], which then stand in for `positive`."""
    groups: Array | None = None
    """An integer for each row's group."""
    wants_jax: bool = dataclasses.field(metadata={"static": True})
    """Whether the caller's scores were a JAX array, so that results should be too."""

    def fill_masked(self, values: Array, fill: Any) -> Array:
        return values if self.where is None else namespace(self).where(self.where, values, fill)

    def mass(self) -> Array | None:
        """What each row counts for: its weight, else its mask, else None for one each."""
        if self.weights is None or self.where is None:
            return self.where if self.weights is None else self.weights
        return namespace(self.weights, self.where).where(self.where, self.weights, 0)

    def mean(self, values: Array) -> Array:
        """The weighted mean over the last axis. Rows without weight may be infinite."""
        mass = self.mass()
        if mass is None:
            return ratio(values.sum(axis=-1), values.shape[-1])
        xp = namespace(self)
        mass = mass.astype(values.dtype)
        values = xp.where((mass > 0) | xp.isfinite(values), values, 0)
        return ratio((mass * values).sum(axis=-1), mass.sum(axis=-1))

    def also_valid(self, valid: Any) -> "Examples":
        return dataclasses.replace(self, valid=self.valid & valid)

    def rescaled(self, *, by_class: bool = False) -> "Examples":
        """For a mean, with weights that float32 can hold. A mean over pairs may go `by_class`."""
        if self.weights is None:
            return self
        weights = rescale(self.weights, self.where, self.positive if by_class else None)
        return dataclasses.replace(self, weights=weights)

    def evaluate(self, arithmetic: Callable[..., T], *arguments: Any) -> T:
        """Run `arithmetic(self, *arguments)`: in NumPy if all is on the host, else compiled."""
        if namespace(self, arguments) is jnp:
            refuse_beyond_jax(self.weights)
            return _compiled(arithmetic)(self.narrowed(), *arguments)
        if 0 in self.scores.shape[:-1]:  # `np.vectorize` refuses a batch of none.
            result = fetch(_compiled(arithmetic)(self.narrowed(), *arguments))
        else:
            result = arithmetic(self, *arguments)
        return to_device(result) if self.wants_jax and not beyond_jax(self.weights) else result

    def evaluate_mean(
        self, arithmetic: Callable[..., T], *arguments: Any, by_class: bool = False
    ) -> T:
        """`evaluate`, for arithmetic that ignores the scale of the weights."""
        if isinstance(self.weights, jax.Array):
            return self.evaluate(_after_rescaling(arithmetic, by_class), *arguments)
        return self.rescaled(by_class=by_class).evaluate(arithmetic, *arguments)

    def needs_x64(self) -> bool:
        """Whether float32 would round the scores, or could not hold the totals of the weights."""
        return is_too_wide(self.scores) or beyond_jax(self.weights)

    def narrowed(self) -> "Examples":
        """The same, fit to enter JAX."""
        if not is_too_wide(self.scores):
            return self
        ranks = np.unique(self.scores, return_inverse=True)[1].astype(np.int32)
        return dataclasses.replace(self, scores=narrow_upwards(self.scores), ranks=ranks)


@functools.cache
def _after_rescaling(arithmetic: Callable[..., T], by_class: bool) -> Callable[..., T]:
    return lambda examples, *more: arithmetic(examples.rescaled(by_class=by_class), *more)


# Inlined, a metric shows the bootstrap which of its work needs no weights.
_INLINE: Any = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True
_compiled = functools.cache(functools.partial(jax.jit, inline=_INLINE))


def check_examples(
    scores: PerExample,
    labels: PerExample,
    weights: PerExample | None,
    where: PerExample | None,
    *,
    probabilities: bool = False,
    batch: tuple[int, ...] = (),
    axis: int | None = LAST,
    soft: bool = False,
    groups: Array | None = None,
) -> Examples:
    """Read, broadcast and check the usual arguments; `batch` is one more leading shape."""
    name = "probabilities" if probabilities else "scores"
    wants_jax = isinstance(scores, jax.Array)
    advice = f"Check that {name} are the first argument, and labels the second."
    kept = None if where is None else as_array("where", where)
    along = 0 if isinstance(axis, int) and axis == 0 else -1
    array = _widen(as_array(name, scores, advice=advice, kept=kept, axis=along), wants_jax)
    arrays = {name: array} | read_rows(labels, weights, kept)
    arrays |= {} if groups is None else {"groups": groups}
    if isinstance(array, np.ndarray):  # Or labels on an accelerator would have JAX narrow them.
        arrays = {key: fetch(each) for key, each in arrays.items()}
    arrays, shape = align_examples(arrays, batch, axis)
    if axis is LAST and hasattr(labels, "columns"):
        raise ambiguous_axis(as_array("labels", labels).shape)
    scores, groups, targets = arrays.pop(name), arrays.pop("groups", None), None
    if soft:
        targets = as_float(arrays["labels"])
        arrays["labels"] = targets > 0.5
    positive, weights, where, valid = check_rows(**arrays)
    if targets is not None:
        advice = "With `soft=True` they must lie in [0, 1]."
        valid &= require_rows("labels", targets, (targets >= 0) & (targets <= 1), where, advice)
    if probabilities:
        scores = as_float(scores)
        advice = "They must lie in [0, 1]; turn log-odds into them with `jax.nn.sigmoid`."
        valid &= require_rows(name, scores, (scores >= 0) & (scores <= 1), where, advice)
    elif is_float(scores):
        advice = "Mend such rows, or leave them out with `where=`."
        valid &= require_rows(name, scores, scores == scores, where, advice)

    def whole(array: Any, shape: tuple[int, ...] = shape) -> Any:
        return None if array is None else namespace(array).broadcast_to(array, shape)

    # Only now, so that what a stack of models or weights shares is checked once.
    return Examples(
        scores=whole(scores),
        positive=whole(positive),
        weights=weights if weights is None or weights.shape == shape else whole(weights),
        where=whole(where),
        valid=valid if valid is True else whole(valid, shape[:-1]),
        targets=whole(targets),
        groups=whole(groups),
        wants_jax=wants_jax,
    )


def _widen(scores: Array, wants_jax: bool) -> Array:
    """Scores as floats of 32 bits or more, where that is exact; other integers stay as they are."""
    if scores.dtype.itemsize < 4:
        return scores.astype(np.float32)
    if is_float(scores) or wants_jax or isinstance(scores, jax.Array):
        return scores
    return scores if is_wide_integer(scores) else scores.astype(float)
