"""A function that is passed in: what it declares, and how it can be static in `jit`."""

import functools
import inspect
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxclf._core.backend import as_float, fetch, is_float, namespace
from jaxclf._core.base import Array, has_declared, to_probabilities

_USAGE = "f(scores, labels, weights=None)"
_IMMUTABLE = str | int | float | FunctionType | None


class WrongSignature(ValueError, TypeError):
    """Bad input to jaxclf, and what Python itself would raise at the call."""


class StaticFunction:
    """Compares partials by their contents, so that making one afresh does not compile afresh."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.bound: Mapping[str, Any] = getattr(function, "keywords", {})
        self._identity: Any = id(function)
        if (
            type(function) is functools.partial
            and not function.args
            and all(isinstance(v, _IMMUTABLE) for v in self.bound.values())
        ):
            self._identity = id(function.func), tuple(self.bound.items())

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StaticFunction) and self._identity == other._identity

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self.function)
        except ValueError:  # Some functions written in C show none.
            return inspect.signature(lambda *arguments: None)

    def require_arguments(
        self, name: str, usage: str, positional: int, *keywords: str, partly: bool = False
    ) -> None:
        """Refuse a function that cannot be called so, or `partly` so, and show its `usage`."""
        if not callable(self.function):
            raise ValueError(f"`{name}` must be a function, `{usage}`, not {self.function!r}.")
        bind = self.signature.bind_partial if partly else self.signature.bind
        try:
            bind(*range(positional), **dict.fromkeys(keywords))
        except TypeError as error:
            given = f" It is given {', '.join(f'`{k}=`' for k in keywords)}." if keywords else ""
            raise WrongSignature(
                f"`{name}` must have the form `{usage}`, but its arguments are "
                f"({', '.join(self.defaults)}): {error}.{given} Bind any other arguments with "
                "`functools.partial`."
            ) from None

    def require_options(self, options: Mapping[str, Any], *others: str) -> None:
        """Of a formula of scores and labels, whose caller may never have seen it."""
        try:
            self.signature.bind(0, 1, **options)
        except TypeError as error:
            name = getattr(self.function, "__name__", "loss")
            known = ", ".join([*list(self.defaults)[2:], *others])
            raise WrongSignature(f"`{name}`: {error}. Its options are {known}.") from None

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """The parameters that it names, each with its bound or default value."""
        return {name: each.default for name, each in self.signature.parameters.items()}

    @functools.cached_property
    def takes_weights(self) -> bool:
        try:
            self.signature.bind_partial(weights=None)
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
        plain = (
            all(map(_suits_any_rows, bound.values()))
            and bound.get("axis", -1) == -1
            and self.takes_weights
        )
        return plain and (has_declared(function) or has_declared(self.function))

    def opened(self, *like: Any, **options: Any) -> Partial:
        """For such arguments, with all that it closes over as the leaves of a pytree.

        A compiled program or a rule of derivatives sees only what it is passed.
        """
        traced = jax.make_jaxpr(self.function)(*like, **options)
        program, dtypes = traced.jaxpr, [each.aval.dtype for each in traced.jaxpr.constvars]

        def function(held: list, *arguments: Any, **options: Any) -> Any:
            # Where it was traced with x64 on, a program without it may have narrowed them.
            held = [jnp.asarray(each, dtype) for each, dtype in zip(held, dtypes, strict=True)]
            return jax.core.eval_jaxpr(program, held, *jax.tree.leaves((arguments, options)))[0]

        return Partial(function, traced.consts)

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


def _suits_any_rows(option: Any) -> bool:
    scalar = np.isscalar(option) or getattr(option, "shape", None) == ()
    return option is None or scalar or has_declared(option)


class StaticLoss(StaticFunction):
    """A loss or a metric."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ValueError(f"`{name}` must be such as `losses.hinge_loss`, not {function!r}.")
        super().__init__(function)
        self._name = name
        self.require_arguments(name, _USAGE, 2, partly=True)

    @property
    def ignores_padding(self) -> bool:
        """Whether rows of weight 0 are sure to change nothing."""
        reduces = bool(self.defaults.get("reduce", True))
        return self.keeps_conventions and reduces and not any(map(self.binds, ["weights", "axis"]))

    @property
    def is_pointwise(self) -> bool:
        """A loss that offers `reduce=` is one of each row."""
        return (
            self.ignores_padding and {"reduce", "axis"} <= self.defaults.keys() - self.bound.keys()
        )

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
        return jnp.asarray(self._one_mean(self.measure(scores, labels, weights, **options), ()))

    def of_each_label(
        self,
        scores: Array,
        labels: Array,
        weights: Array | None,
        *,
        log_odds: bool = False,
        **options: Any,
    ) -> Array:
        """One value, or for labels `(n, labels)` perhaps one for each.

        With `log_odds`, the scores stand for the probabilities that the function takes.
        """
        by_label = labels.ndim > 1 and "axis" in self.defaults and "axis" not in self.bound
        scores, scale = self.as_probabilities(scores) if log_odds else (scores, {})
        options |= scale | ({"axis": 0} if by_label else {})
        return self._one_mean(self.measure(scores, labels, weights, **options), labels.shape[1:])

    def measure(self, scores: Array, labels: Array, weights: Array | None, **options: Any) -> Any:
        """The one way to call a user's loss or metric, whatever it returns.

        `labels` are bool, or floats from 0 to 1, and arrive as floats. `weights` carry any mask.
        """
        if labels.dtype == bool:
            labels = labels.astype(scores.dtype if is_float(scores) else float)
        if weights is None and self.defaults.get("weights") is inspect.Parameter.empty:
            weights = namespace(labels).ones_like(labels)
        if weights is not None:
            self.require_weights()
            self.refuse_overridden(self._name, weights=weights)
            options["weights"] = weights
        self.require_arguments(self._name, _USAGE, 2, *options)
        return self.function(scores, labels, **options)

    def accepts(self, rows: int) -> bool:
        column = jax.ShapeDtypeStruct((rows,), np.float32)
        try:
            jax.eval_shape(self, column, column, None)
        except (TypeError, ValueError):
            return False
        return True

    def require_scores(self) -> None:
        if self.takes_probabilities:
            raise ValueError(
                f"`{self._name}` must take scores, as `losses.logistic_loss` does, not "
                "probabilities."
            )

    def require_weights(self) -> None:
        if not self.takes_weights:
            raise ValueError(
                f"`{self._name}` must take `weights=`, which also carries a mask, as in `{_USAGE}`."
            )

    def _one_mean(self, value: Any, row: tuple[int, ...]) -> Array:
        if not jax.tree_util.all_leaves([value]):
            raise ValueError(f"`{self._name}` must return one mean, not a {type(value).__name__}.")
        if jnp.shape(value) not in ((), row):
            advice = " Or one for each label, as with `axis=0`." if row else ""
            raise ValueError(
                f"`{self._name}` must return one mean, not shape {jnp.shape(value)}.{advice}"
            )
        return value
