"""The three faces of a model: its scores give its probabilities, and those its decisions."""

import abc

import jax
import jax.numpy as jnp

from jaxclf._core._arrays import ArrayLike
from jaxclf._core._checks import check_option

_LEAST_SHARE = 2.0**-24
"""The gap between 1 and the float32 below it."""


class LogOddsModel(abc.ABC):
    """A scorer whose scores are log-odds."""

    @abc.abstractmethod
    def __call__(self, x: ArrayLike) -> jax.Array: ...

    def predict_proba(self, x: ArrayLike) -> jax.Array:
        """P(y = 1) for each row of `x`."""
        return jax.nn.sigmoid(self(x))

    def predict(self, x: ArrayLike, *, threshold: ArrayLike = 0.5) -> jax.Array:
        """Whether `predict_proba(x) > threshold`, for each row of `x`."""
        expected = "a probability (compare a threshold on scores with `model(x)`)"
        threshold, _ = check_option(
            "threshold", threshold, lambda t: ((t >= 0) & (t <= 1)) | (t == -float("inf")), expected
        )
        probabilities = self.predict_proba(x)
        return probabilities > threshold.astype(probabilities.dtype)


class ShareModel(LogOddsModel):
    """A model whose probabilities come first, and may be exactly 0 or 1."""

    @abc.abstractmethod
    def predict_proba(self, x: ArrayLike) -> jax.Array: ...

    def __call__(self, x: ArrayLike) -> jax.Array:
        """The log-odds of `predict_proba(x)`, kept finite: shares of 0 and 1 give ±16.6."""
        share = self.predict_proba(x).clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
        return jnp.log(share / (1 - share))
