"""A function that is passed in: what it declares, and how it can be static in `jit`."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import as_float, fetch
from jaxclf._core.base import Array, has_declared, to_probabilities


class StaticFunction:
    """Compares partials by their contents, so that making one afresh does not compile afresh."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.bound: Mapping[str, Any] = getattr(function, "keywords", {})
        self._identity: Any = id(function)
        if (
            type(function) is functools.partial
            and not function.args
            and all(isinstance(v, str | int | float | None) for v in self.bound.values())
        ):
            self._identity = id(function.func), tuple(self.bound.items())

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StaticFunction) and self._identity == other._identity

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """The parameters that it names, each with its bound or default value."""
        parameters = inspect.signature(self.function).parameters
        return {name: parameter.default for name, parameter in parameters.items()}

    @functools.cached_property
    def takes_weights(self) -> bool:
        try:
            inspect.signature(self.function).bind_partial(weights=None)
        except TypeError:
            return False
        return True

    @property
    def takes_probabilities(self) -> bool:
        return "probabilities" in self.defaults

    def as_probabilities(self, log_odds: Array) -> tuple[Array, dict[str, Any]]:
        """What a function that `takes_probabilities` is given, with any options that say so.

        Log-odds lose no digits near 1. Failing those, host probabilities are float64.
        """
        if "log_odds" in self.defaults:
            return log_odds, {"log_odds": True}
        return to_probabilities(as_float(fetch(log_odds))), {}

    @property
    def keeps_conventions(self) -> bool:
        """Whether it has declared so. A bound array or axis would not line up with the rows."""
        function, bound = self.function, self.bound
        if type(function) is functools.partial and not function.args:
            function = function.func
        scalar = all(option is None or np.isscalar(option) for option in bound.values())
        plain = scalar and bound.get("axis", -1) == -1 and self.takes_weights
        return plain and (has_declared(function) or has_declared(self.function))

    def binds(self, option: str) -> bool:
        return self.bound.get(option) is not None

    def refuse_overridden(self, name: str, **given: Any) -> None:
        """Passing these options to a `partial` would silently drop any others that it has bound."""
        for option, value in given.items():
            if self.binds(option) and self.bound[option] is not value:
                raise ValueError(
                    f"`{name}` has `{option}` bound to it, which this call would replace. Pass "
                    f"`{option}=` beside the data instead."
                )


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
        reduces = bool(self.defaults.get("reduce", True))
        return self.keeps_conventions and reduces and not any(map(self.binds, ["weights", "axis"]))

    @functools.cached_property
    def invites_weights(self) -> bool:
        """Whether it may get weights that the user never gave. `**options` might ignore them."""
        return self.takes_weights and "weights" in self.defaults and not self.binds("weights")

    @property
    def may_take_soft_labels(self) -> bool:
        return bool(self.defaults.get("soft", True))

    def __call__(
        self, scores: Array, labels: Array, weights: Array | None, **options: Any
    ) -> jax.Array:
        return jnp.asarray(self._evaluate(scores, labels, weights, (), options))

    def of_each_label(
        self, scores: Array, labels: Array, weights: Array | None, *, log_odds: bool = False
    ) -> Array:
        """One value, or for labels `(n, labels)` perhaps one for each.

        With `log_odds`, the scores stand for the probabilities that the function takes.
        """
        by_label = labels.ndim > 1 and "axis" in self.defaults and "axis" not in self.bound
        scores, options = self.as_probabilities(scores) if log_odds else (scores, {})
        options |= {"axis": 0} if by_label else {}
        return self._evaluate(scores, labels, weights, labels.shape[1:], options)

    def _evaluate(
        self, scores: Array, labels: Array, weights: Array | None, row: tuple, options: dict
    ) -> Array:
        if weights is not None:
            if not self.takes_weights:
                raise ValueError(f"`{self._name}` must take `weights=`, which also carries a mask.")
            self.refuse_overridden(self._name, weights=weights)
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
