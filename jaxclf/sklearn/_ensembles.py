"""Gradient boosting and a random forest."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxclf import losses, scorers
from jaxclf._core.base import Features, Fit, Loss, warn_unconverged, warnings_held
from jaxclf._core.frames import as_frame, level_counts
from jaxclf._core.inputs import check_count
from jaxclf.sklearn._base import Classifier

_PARAMETERS = {
    "trees": "n_estimators",
    "rate": "learning_rate",
    "depth": "max_depth",
    "l2": "l2_regularization",
    "columns": "max_features",
    "bins": "max_bins",
    "monotone": "monotonic_cst",
}


def _in_their_words(message: str) -> str:
    return re.sub(r"`(\w+)`", lambda name: f"`{_PARAMETERS.get(name[1], name[1])}`", message)


class _Ensemble(Classifier):
    _reading = Classifier._reading | {"ensure_all_finite": "allow-nan"}
    _reads_frames = True
    random_state: Any

    def _fit_with(
        self, fit: Callable[..., Fit], x: Features, positive: Any, weights: Any, **options: Any
    ) -> Fit:
        weights = None if (weights == 1).all() else weights
        try:
            with warnings_held() as messages:
                result = fit(self._key(), x, positive, weights=weights, **options)
        except ValueError as error:
            error.args = (_in_their_words(str(error)),)
            raise
        for message in messages:
            warn_unconverged(_in_their_words(str(message)))
        return result

    def _apply(self, method: str, X: Any) -> np.ndarray:
        encoder = getattr(getattr(self, "model_", None), "encoder", None)
        has_levels = encoder is not None and any(n is not None for n in level_counts(encoder))
        if has_levels and as_frame(X) is None:
            raise ValueError("`X` must be a frame, since the fit was on one with categories.")
        return super()._apply(method, X)

    def _key(self) -> jax.Array:
        state = self.random_state
        seed = state.randint(2**31) if isinstance(state, np.random.RandomState) else state
        if seed is None:
            seed = np.random.default_rng().integers(2**31)
        seed = check_count("random_state", seed, least=0, most=2**32 - 1)
        words: Any = np.array([0, seed], np.uint32)
        return jax.random.wrap_key_data(words, impl="threefry2x32")  # `key` would compile.


class GradientBoostingClassifier(_Ensemble):
    """Gradient-boosted trees as a scikit-learn estimator, fitted by `scorers.fit_boosting`.

    A frame may hold text, categories and gaps. The parameters are checked by `fit`, which raises
    `ValueError` for an invalid one.

    Args:
        loss: any of `jaxclf.losses`, or your own.
        n_estimators: how many trees to grow. None lets held-out rows choose.
        learning_rate: the share of its Newton step that each tree takes. None chooses it from the
            numbers of rows and trees.
        max_depth: the most splits above a leaf, from 1 to 12.
        l2_regularization: what is added to a leaf's curvature.
        max_features: the share of the features that each tree sees. None chooses it.
        max_bins: a column of numbers is split only at this many quantiles.
        monotonic_cst: 1, -1 or 0 for each column, or a dict by name. None leaves all free.
        class_weight: a dict of weights by class, "balanced" to even the classes out, or None for 1
            each.
        random_state: a whole number or a `RandomState`. None gives another model in each fit.

    >>> from jaxclf.sklearn import GradientBoostingClassifier
    >>> x, labels = [[row] for row in range(40)], ["no"] * 20 + ["yes"] * 20
    >>> print(GradientBoostingClassifier(n_estimators=5).fit(x, labels).predict([[3], [33]]))
    ['no' 'yes']
    """

    def __init__(
        self,
        *,
        loss: Loss = losses.logistic_loss,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        max_depth: int = 6,
        l2_regularization: float = 3.0,
        max_features: float | None = None,
        max_bins: int = 255,
        monotonic_cst: Mapping[Any, int] | list[int] | None = None,
        class_weight: dict | str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.loss = loss
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.l2_regularization = l2_regularization
        self.max_features = max_features
        self.max_bins = max_bins
        self.monotonic_cst = monotonic_cst
        self.class_weight = class_weight
        self.random_state = random_state

    def _fit(self, x: Features, positive: np.ndarray, weights: np.ndarray) -> Fit:
        return self._fit_with(
            scorers.fit_boosting,
            x,
            positive,
            weights,
            loss=self.loss,
            trees=self.n_estimators,
            depth=self.max_depth,
            rate=self.learning_rate,
            l2=self.l2_regularization,
            columns=self.max_features,
            bins=self.max_bins,
            monotone=self.monotonic_cst,
        )

    def _decisions(self, X: Any) -> np.ndarray:
        return self._apply("predict_proba", X) > 0.5


class RandomForestClassifier(_Ensemble):
    """A random forest as a scikit-learn estimator, fitted by `scorers.fit_forest`.

    A frame may hold text, categories and gaps. Unlike scikit-learn's, its probabilities are
    calibrated out of the bag. The parameters are checked by `fit`, which raises `ValueError` for an
    invalid one.

    Args:
        n_estimators: how many trees to grow.
        max_depth: the most splits above a leaf, or None for no limit.
        min_samples_leaf: the fewest rows of its resample that a leaf may hold.
        max_features: how many features each split tries: "sqrt", "log2", a number of them, a
            share of them, or None for all.
        max_bins: a column of numbers is split only at this many quantiles.
        class_weight: a dict of weights by class, "balanced" to even the classes out, or None for 1
            each.
        random_state: a whole number or a `RandomState`. None gives another model in each fit.

    >>> from jaxclf.sklearn import RandomForestClassifier
    >>> x, labels = [[row] for row in range(40)], ["no"] * 20 + ["yes"] * 20
    >>> print(RandomForestClassifier(5).fit(x, labels).predict([[3], [33]]))
    ['no' 'yes']
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        max_features: str | float | None = "sqrt",
        max_bins: int = 255,
        class_weight: dict | str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_bins = max_bins
        self.class_weight = class_weight
        self.random_state = random_state

    def _fit(self, x: Features, positive: np.ndarray, weights: np.ndarray) -> Fit:
        columns = 1.0 if self.max_features is None else self.max_features
        if isinstance(columns, str) and columns == "log2":
            columns = max(int(math.log2(self.n_features_in_)), 1)
        if isinstance(columns, int | np.integer):
            columns = min((check_count("max_features", columns) - 0.5) / self.n_features_in_, 1)
        return self._fit_with(
            scorers.fit_forest,
            x,
            positive,
            weights,
            trees=self.n_estimators,
            max_depth=self.max_depth,
            min_leaf=check_count("min_samples_leaf", self.min_samples_leaf),
            columns=columns,
            bins=self.max_bins,
        )
