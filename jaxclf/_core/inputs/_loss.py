"""A user's loss or other function, as a static argument of `jit`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxclf._core.base import Array
from jaxclf._core.inputs._checks import (
    binds_only_scalars,
    bound_options,
    is_ours,
    refuse_overridden,
    takes_argument,
)


class StaticFunction:
    """Compares partials by their contents, so that making one afresh does not compile afresh."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._identity: Any = id(function)
        if (
            type(function) is functools.partial
            and not function.args
            and all(isinstance(v, str | int | float | None) for v in function.keywords.values())
        ):
            self._identity = id(function.func), tuple(function.keywords.items())

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StaticFunction) and self._identity == other._identity


class StaticLoss(StaticFunction):
    """A loss, or a metric that gives one number."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ValueError(f"`{name}` must be such as `losses.hinge_loss`, not {function!r}.")
        super().__init__(function)
        self._name = name

    @property
    def ignores_padding(self) -> bool:
        """Whether rows of weight 0 are sure to change nothing."""
        reduces = bound_options(self.function).get("reduce", True)
        plain = binds_only_scalars(self.function) and not any(map(self.binds, ["weights", "axis"]))
        return is_ours(self.function) and plain and bool(reduces)

    @functools.cached_property
    def invites_weights(self) -> bool:
        """Whether it may get weights that the user never gave. `**options` might ignore them."""
        named = self.takes_weights and "weights" in inspect.signature(self.function).parameters
        return named and not self.binds("weights")

    @property
    def may_take_soft_labels(self) -> bool:
        return not is_ours(self.function) or bool(bound_options(self.function).get("soft"))

    @functools.cached_property
    def takes_weights(self) -> bool:
        return takes_argument(self.function, "weights")

    @property
    def takes_probabilities(self) -> bool:
        return "probabilities" in inspect.signature(self.function).parameters

    def binds(self, option: str) -> bool:
        return bound_options(self.function).get(option) is not None

    def __call__(
        self, scores: Array, labels: Array, weights: Array | None, **options: Any
    ) -> jax.Array:
        return jnp.asarray(self._evaluate(scores, labels, weights, (), options))

    def of_each_label(self, scores: Array, labels: Array, weights: Array | None) -> Array:
        """One value, or for labels `(n, labels)` perhaps one for each."""
        options = {}
        if labels.ndim > 1 and "axis" not in bound_options(self.function):
            options = {"axis": 0} if "axis" in inspect.signature(self.function).parameters else {}
        return self._evaluate(scores, labels, weights, labels.shape[1:], options)

    def _evaluate(
        self, scores: Array, labels: Array, weights: Array | None, row: tuple, options: dict
    ) -> Array:
        if weights is not None:
            if not self.takes_weights:
                raise ValueError(f"`{self._name}` must take `weights=`, which also carries a mask.")
            refuse_overridden(self._name, self.function, weights=weights)
            options["weights"] = weights
        value = self.function(scores, labels, **options)
        if not jax.tree_util.all_leaves([value]):
            raise ValueError(f"`{self._name}` must return one mean, not a {type(value).__name__}.")
        if jnp.shape(value) not in ((), row):
            advice = " Or one for each label, as with `axis=0`." if row else ""
            raise ValueError(
                f"`{self._name}` must return one mean, not shape {jnp.shape(value)}.{advice}"
            )
        return value
