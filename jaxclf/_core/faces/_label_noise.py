"""How the given labels stand to the true ones, as a loss declares by the names of its options."""

import inspect
from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import default_float, fetch, namespace
from jaxclf._core.base import Array
from jaxclf._core.inputs import StaticFunction, check_option, check_share, require

RAN_AWAY = (
    "the loss falls to 0 or below, so the model is fitting the labels' noise. Check that the flip "
    "rates or the prior are not too high."
)
_NEVER = 1e-30
"""A chance whose logarithm is finite."""


class LabelNoise(NamedTuple):
    flip_positive: Any = 0.0
    flip_negative: Any = 0.0
    unlabelled_prior: Any = None
    """If there is one, nothing is flipped, and the rows labelled 0 are a sample of all."""

    @classmethod
    def declared_by(cls, loss: StaticFunction) -> "LabelNoise | None":
        """None if it takes the labels for the truth. Invalid traced values become NaN."""
        given = {name: loss.defaults.get(name) for name in cls._fields}
        given = {
            k: v for k, v in given.items() if v is not None and v is not inspect.Parameter.empty
        }
        return cls.checked(**given) if given else None

    @classmethod
    def checked(cls, **given: Any) -> "LabelNoise":
        def number(value: Array, valid: Any) -> Array:
            return namespace(value, valid).where(valid, value, np.nan).astype(default_float())

        if "unlabelled_prior" in given:
            require(len(given) == 1, "A loss cannot have both `unlabelled_prior` and flip rates.")
            prior = number(*check_share("unlabelled_prior", given["unlabelled_prior"]))
            return cls(0 * prior, 0 * prior, prior)
        (positive, valid_positive), (negative, valid_negative) = (
            check_option(name, given.get(name, 0), lambda rate: rate >= 0, "a chance, from 0 up")
            for name in cls._fields[:2]
        )
        informative = require(
            positive + negative < 1 - 1e-6,
            "`flip_positive` and `flip_negative` must add up to less than 1. At 1 the labels say "
            "nothing of the truth. Above it they say the opposite, so swap them, and take each "
            "rate from 1.",
        )
        valid = valid_positive & valid_negative & informative
        return cls(number(positive, valid), number(negative, valid))

    def true_share(self, share: Array) -> Array:
        """Of positives, where this `share` of the rows is labelled 1."""
        if self.unlabelled_prior is not None:
            return self.unlabelled_prior
        return (share - self.flip_negative) / (1 - self.flip_positive - self.flip_negative)

    def require_possible(self, labels: Array, weights: Array) -> Any:
        """Otherwise even a constant score runs away. Masked rows may hold any label."""
        labels, weights = fetch((labels, weights))
        xp, dtype = namespace(labels, weights), default_float()
        weights = (weights / weights.max()).astype(dtype)
        share = (xp.where(weights > 0, labels.astype(dtype), 0) * weights).sum() / weights.sum()
        true = self.true_share(share)
        return require(
            (true > 0) & (true < 1),
            lambda: (
                f"With `flip_positive={self.flip_positive:g}` and `flip_negative="
                f"{self.flip_negative:g}`, between {self.flip_negative:.1%} and "
                f"{1 - self.flip_positive:.1%} of the labels would be 1, but {share:.1%} are. "
                "Lower the rates. Each is a share of a true class, and not of a label's rows."
            ),
        )

    def chances(self, odds: Array) -> tuple[tuple[Array, Array], ...]:
        """Of label 1 and then 0: in proportion, the chance that a positive has it, and a negative.

        The `odds` are those of label 1 over all rows.
        """
        one = 1 - self.flip_positive
        if self.unlabelled_prior is not None:
            one = odds / self.unlabelled_prior
            return (one, 0 * one + _NEVER), (0 * one + 1, 0 * one + 1)
        zero = 1 - self.flip_negative
        return (one, self.flip_negative + _NEVER), (self.flip_positive + _NEVER, zero)
