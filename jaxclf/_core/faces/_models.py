"""Base classes that give a model its other two faces, and check what users pass to them."""

import abc
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxclf._core.backend import is_traced, narrow_upwards, without_compiling
from jaxclf._core.base import (
    Array,
    Queries,
    Scalar,
    to_decisions,
    to_log_odds,
    to_probabilities,
)
from jaxclf._core.faces._calibration import Calibration
from jaxclf._core.inputs import check_option

A_THRESHOLD = "a number (a search gives NaN if no threshold meets its goal: ask for less)"


class _Unstated(float):
    """The default `probability_threshold`, which a 0.5 that the caller gives can be told from."""


class Faces(abc.ABC):
    """A base class for a model: write `__call__`, and get `predict_proba` and `predict`.

    `__call__` must give log-odds, as it does after training by `logistic_loss`. After another loss,
    give the scores to `decisions.fit_platt`. To be trained, the class must also be a pytree.

    >>> import dataclasses, jax, jaxclf, numpy as np
    >>> @jax.tree_util.register_dataclass
    ... @dataclasses.dataclass
    ... class Ring(jaxclf.Faces):
    ...     radius: float
    ...     def __call__(self, x):
    ...         return self.radius**2 - (x**2).sum(axis=-1)
    >>> x = np.array([[0.0, 0.0], [0.0, 1.0]])
    >>> print(Ring(1.0).predict(x), Ring(1.0).predict_proba(x)[1])
    [ True False] 0.5
    """

    _HALF: float = _Unstated(0.5)

    @abc.abstractmethod
    def __call__(self, x: Queries) -> Float[jax.Array, "..."]:
        """The score of each row, which is the one method that a subclass must write.

        Args:
            x: `(..., d)` features, or whatever else the model scores.

        Returns:
            Log-odds of shape `(...)`, one for each row.

        Raises:
            ValueError: if the model refuses `x`.

        >>> import jaxclf, numpy as np
        >>> class FirstColumn(jaxclf.Faces):
        ...     def __call__(self, x):
        ...         return x[:, 0]
        >>> print(FirstColumn()(np.eye(2)))
        [1. 0.]
        """

    def predict_proba(self, x: Queries) -> Float[jax.Array, "..."]:
        """P(y = 1) for each row of `x`, which is the sigmoid of its log-odds.

        The log-odds are `model(x)`. After `fit_linear`, `train` or `train_stream` they are a rising
        line in `model(x)`, which makes the mean probability the share of positives.

        Args:
            x: what the model scores: `(..., d)` features, a frame if it was fitted on one, or for a
                calibrator, scores in any shape.

        Returns:
            Probabilities of shape `(...)`, one for each row.

        Raises:
            ValueError: if the model refuses `x`, such as one with the wrong columns, or was trained
                on one class. Under `jit`, invalid values give NaN instead.

        >>> from jaxclf.scorers import fit_logistic
        >>> model = fit_logistic([-1.0, 1.0], [0, 1]).model
        >>> print(*(f"{p:.2f}" for p in model.predict_proba([0.0, 1.0])))
        0.50 0.66
        """
        return self._probabilities(self(x))

    def _probabilities(self, scores: Array) -> Any:
        return without_compiling(to_probabilities, self._calibrated(scores))

    def _calibrated(self, scores: Array) -> Array:
        line = getattr(self, "calibration", None)
        return line.log_odds(scores) if isinstance(line, Calibration) else scores

    def predict(
        self,
        x: Queries,
        *,
        probability_threshold: Scalar = _HALF,
        score_threshold: Scalar | None = None,
    ) -> Bool[jax.Array, "..."]:
        """Whether each row of `x` is called positive.

        Args:
            x: what the model scores: `(..., d)` features, a frame if it was fitted on one, or for a
                calibrator, scores in any shape.
            probability_threshold: the result is `predict_proba(x) > probability_threshold`. If it
                is left out after a loss with a margin, such as the hinge, it is `model(x) > 0`.
            score_threshold: a score, to use instead. The result is `model(x) > score_threshold`.
                Pass here what `best_threshold(model(x), ...)` returns. None uses the
                probability.

        Returns:
            Booleans of shape `(...)`, one for each row.

        Raises:
            ValueError: if `probability_threshold` is outside [0, 1], both thresholds are given, or
                the model refuses `x`. Under `jit` values are not checked, and NaN gives False.

        >>> from jaxclf import decisions, scorers
        >>> x, labels = [1.0, 2.0, 3.0, 4.0], [0, 0, 0, 1]
        >>> model = scorers.fit_logistic(x, labels).model
        >>> best = decisions.best_threshold(model(x), labels, cost=lambda c: c.error)
        >>> print(model.predict(x, score_threshold=best))
        [False False False  True]
        """
        return decide(self, (x,), probability_threshold, score_threshold)


class ShareModel(Faces):
    """A model whose probabilities come first, and may be exactly 0 or 1."""

    @abc.abstractmethod
    def predict_proba(self, x: Queries) -> Float[jax.Array, "..."]: ...

    def __call__(self, x: Queries) -> Float[jax.Array, "..."]:
        """The log-odds `log(p / (1 - p))` of `p = predict_proba(x)`, kept finite.

        Args:
            x: what the model scores: `(..., d)` features, a frame if it was fitted on one, or for a
                calibrator, scores in any shape.

        Returns:
            Scores of shape `(...)`, one for each row. Probabilities of 0 and 1 give -16.6 and 16.6.

        Raises:
            ValueError: if the model refuses `x`, such as one with the wrong columns. Under `jit`,
                invalid values give NaN instead.

        >>> from jaxclf.decisions import fit_isotonic
        >>> model = fit_isotonic([0.0, 4.0], [0, 1]).model
        >>> print(*(f"{score:.1f}" for score in model([2.0, 6.0])))
        0.0 16.6
        """
        return without_compiling(to_log_odds, self.predict_proba(x))


def decide(
    model: Any, inputs: tuple, threshold: Scalar, score_threshold: Scalar | None, **options: Any
) -> Any:
    """Any model's `predict`."""
    line = getattr(model, "calibration", None)
    if (
        isinstance(line, Calibration)
        and isinstance(threshold, _Unstated)
        and score_threshold is None
    ):
        return line.decisions(model(*inputs, **options))
    expected = "a probability (pass a threshold on `model(x)` as `score_threshold=`)"
    threshold, _ = check_option(
        "probability_threshold",
        threshold,
        lambda t: ((t >= 0) & (t <= 1)) | (t == -np.inf),
        expected,
    )
    if score_threshold is None:
        return without_compiling(to_decisions, model.predict_proba(*inputs, **options), threshold)
    if not is_traced(threshold) and threshold != 0.5:
        raise ValueError("Pass `probability_threshold` or `score_threshold`, but not both.")
    cut, _ = check_option("score_threshold", score_threshold, lambda t: t == t, A_THRESHOLD)
    if isinstance(cut, np.ndarray) and type(score_threshold) is not float:
        cut = -narrow_upwards(-cut)  # As in `confusion`, only a Python float goes to the nearest.
    return without_compiling(to_decisions, model(*inputs, **options), cut)
