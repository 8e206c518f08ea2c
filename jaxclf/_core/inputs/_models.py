"""Base classes that give a model its other two faces, and check what users pass to them."""

import abc

import jax
from jaxtyping import Bool, Float

from jaxclf._core.backend import without_compiling
from jaxclf._core.base import Array, Queries, Scalar, sigmoid, to_decisions, to_log_odds
from jaxclf._core.inputs._checks import check_option


class LogOddsModel(abc.ABC):
    """A scorer whose scores are log-odds."""

    @abc.abstractmethod
    def __call__(self, x: Queries) -> Float[jax.Array, "..."]: ...

    def predict_proba(self, x: Queries) -> Float[jax.Array, "..."]:
        """P(y = 1) for each row of `x`."""
        return without_compiling(sigmoid, self(x))

    def predict(self, x: Queries, *, threshold: Scalar = 0.5) -> Bool[jax.Array, "..."]:
        """Whether `predict_proba(x) > threshold`, for each row of `x`."""
        threshold = check_threshold(threshold)
        return without_compiling(to_decisions, self.predict_proba(x), threshold)


class ShareModel(LogOddsModel):
    """A model whose probabilities come first, and may be exactly 0 or 1."""

    @abc.abstractmethod
    def predict_proba(self, x: Queries) -> Float[jax.Array, "..."]: ...

    def __call__(self, x: Queries) -> Float[jax.Array, "..."]:
        """The log-odds of `predict_proba(x)`, kept finite: shares of 0 and 1 give ±16.6."""
        return without_compiling(to_log_odds, self.predict_proba(x))


def check_threshold(threshold: Scalar) -> Array:
    expected = "a probability (compare a threshold on scores with `model(x)`)"
    return check_option(
        "threshold", threshold, lambda t: ((t >= 0) & (t <= 1)) | (t == -float("inf")), expected
    )[0]
