"""A user's loss, as a static argument of `jit`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxclf._core.base import Array
from jaxclf._core.inputs._checks import binds_only_scalars, is_ours, takes_argument


class StaticLoss:
    """Compares partials by their contents, so that making one afresh does not compile afresh."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ValueError(f"`{name}` must be such as `losses.hinge_loss`, not {function!r}.")
        self._name, self._function = name, function
        self._identity: Any = id(function)
        if (
            type(function) is functools.partial
            and not function.args
            and all(isinstance(v, str | int | float | None) for v in function.keywords.values())
        ):
            self._identity = id(function.func), tuple(function.keywords.items())

    @property
    def ignores_padding(self) -> bool:
        """Whether rows of weight 0 are sure to change nothing."""
        return is_ours(self._function) and binds_only_scalars(self._function)

    def binds(self, option: str) -> bool:
        return getattr(self._function, "keywords", {}).get(option) is not None

    def __call__(
        self, scores: Array, labels: Array, weights: Array | None, **options: Any
    ) -> jax.Array:
        if weights is not None:
            if not takes_argument(self._function, "weights"):
                raise ValueError(f"`{self._name}` must take `weights=`, which also carries a mask.")
            options["weights"] = weights
        mean = jnp.asarray(self._function(scores, labels, **options))
        if mean.ndim:
            raise ValueError(f"`{self._name}` must return one mean, not shape {mean.shape}.")
        return mean

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StaticLoss) and self._identity == other._identity
