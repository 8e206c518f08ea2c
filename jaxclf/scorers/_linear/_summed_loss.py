"""A user's loss, summed over the rows, with the derivatives that Newton's method needs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import fetch, to_device, with_zero_rows
from jaxclf._core.base import Array
from jaxclf._core.design import Scaled
from jaxclf._core.inputs import StaticLoss
from jaxclf._core.solver import Expansion

_FEWEST_PADDED_ROWS = 512


class Linearised(NamedTuple):
    """A gradient, and the Hessian's product with one direction and with any other."""

    slope: Array
    product: Array
    times: Callable[[Array], Array]


@dataclasses.dataclass(frozen=True)
class SummedLoss:
    """For a traced solver. Options, such as `smoothing`, go to the loss."""

    loss: StaticLoss
    labels: Array
    weights: Array | None
    total: Array

    @classmethod
    def of(cls, loss: StaticLoss, data: Scaled, weights: Array | None) -> "SummedLoss":
        weights = None if weights is None else weights.astype(data.sign.dtype)
        return cls(loss, (data.sign + 1) / 2, weights, data.weights.sum())

    def takes_smoothing(self) -> bool:
        if self.loss.binds("smoothing"):
            return False
        width = jax.ShapeDtypeStruct((), self.labels.dtype)
        try:
            jax.eval_shape(self.loss, self.labels, self.labels, self.weights, smoothing=width)
        except TypeError:
            return False
        return True

    def value(self, scores: Array, **options: Array) -> Array:
        mean = self.loss(scores, self.labels, self.weights, **options)
        return self.total * mean.astype(scores.dtype)

    def expand(self, scores: Array, **options: Array) -> Expansion:
        return Expansion(*jax.value_and_grad(self.value)(scores, **options))

    def linearise(self, scores: Array, direction: Array, **options: Array) -> Linearised:
        slope, times = jax.linearize(jax.grad(functools.partial(self.value, **options)), scores)
        return Linearised(slope, times(direction), times)


class CompiledLoss(SummedLoss):
    """For a solver in NumPy. The loss alone is compiled, because it needs autodiff."""

    @classmethod
    def of(cls, loss: StaticLoss, data: Scaled, weights: Array | None) -> "CompiledLoss":
        plain, rows = SummedLoss.of(loss, data, weights), len(data.sign)
        labels, weights = plain.labels, plain.weights
        if loss.ignores_padding:  # Similar sizes then share a program.
            size = max(_FEWEST_PADDED_ROWS, 2 ** (rows - 1).bit_length())
            weights = np.ones_like(labels) if weights is None else weights
            labels, weights = with_zero_rows(labels, size), with_zero_rows(weights, size)
        return cls(loss, *to_device((labels, weights, plain.total)))

    def value(self, scores: Array, **options: Array) -> Array:
        return np.asarray(self._run(_value, options, scores))

    def expand(self, scores: Array, **options: Array) -> Expansion:
        value, slope, _ = fetch(self._run(_derivatives, options, scores, scores))
        return Expansion(value, slope[: len(scores)])

    def linearise(self, scores: Array, direction: Array, **options: Array) -> Linearised:
        def derivatives(direction: Array) -> list[Array]:
            _, *vectors = self._run(_derivatives, options, scores, direction)
            return [np.asarray(vector)[: len(scores)] for vector in vectors]

        slope, product = derivatives(direction)
        return Linearised(slope, product, lambda direction: derivatives(direction)[1])

    def _run(self, compiled: Callable[..., Any], options: dict, *vectors: Array) -> Any:
        padded = (with_zero_rows(vector, len(self.labels)) for vector in vectors)
        return compiled(self.loss, (self.labels, self.weights, self.total), options, *padded)


@jax.jit(static_argnums=0)
def _value(loss: StaticLoss, rows: tuple, options: dict, scores: Array) -> Array:
    return SummedLoss(loss, *rows).value(scores, **options)


@jax.jit(static_argnums=0)
def _derivatives(
    loss: StaticLoss, rows: tuple, options: dict, scores: Array, direction: Array
) -> tuple[Array, Array, Array]:
    """One program gives the value, the gradient and a Hessian product: two would take longer."""
    expand = functools.partial(SummedLoss(loss, *rows).expand, **options)
    (value, slope), (_, product) = jax.jvp(expand, (scores,), (direction,))
    return value, slope, product
