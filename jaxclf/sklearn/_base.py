"""What the estimators share: reading scikit-learn's input, and giving its output."""

import abc
import warnings
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxclf._core.base import Features, Fit, Ids, PerRow, SciPySparse, warnings_held
from jaxclf._core.frames import as_frame
from jaxclf._core.inputs import (
    as_array,
    missing_extra,
    paired,
    refuse_wide_integers,
)

try:
    from sklearn import exceptions
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        validate_data,
    )
except ImportError as error:
    raise missing_extra("sklearn", error) from error


def _refuse_rounded_integers(given: Any, validated: Any) -> None:
    """scikit-learn's validation turns all into floats."""
    if (
        isinstance(validated, np.ndarray)
        and max(np.fmax.reduce(validated, None), -np.fmin.reduce(validated, None)) >= 2**53
    ):
        refuse_wide_integers("X", as_array("X", given))


class Classifier(ClassifierMixin, BaseEstimator, abc.ABC):
    """These work in float64 unless the data are float32."""

    _reading: dict[str, Any] = {"dtype": [np.float64, np.float32]}  # noqa: RUF012
    _reads_frames = False
    _balances_weights = False
    """scikit-learn's "balanced" evens out weights in a linear model, but row counts in a tree."""

    @abc.abstractmethod
    def _fit(self, x: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> Fit: ...

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = "ensure_all_finite" in self._reading
        tags.input_tags.sparse = "accept_sparse" in self._reading
        return tags

    @paired
    def fit(self, X: Features | SciPySparse, y: Ids, sample_weight: PerRow | None = None) -> Self:
        """Fit to any two class values. The greater, `classes_[1]`, is the positive one.

        It works in float64 unless the data are float32. Later frames must have the same columns.

        Args:
            X: `(n, d)` features, as an array or a frame of numbers. `LogisticRegression` also takes
                a sparse matrix, and trees NaN. Ensembles also take a frame's categories.
            y: `(n,)`, with exactly two distinct values.
            sample_weight: `(n,)`. Weight 2 equals a repeated row, but for a forest and boosting
                only the ratios matter. None gives each row weight 1.

        Returns:
            The estimator itself, with `classes_`, `n_iter_` and the jaxclf model `model_` set.

        Raises:
            ValueError: if `y` does not hold two classes, a parameter or weight is invalid, or `X`
                holds a value that the model cannot take.

        >>> from jaxclf.sklearn import LogisticRegression
        >>> print(LogisticRegression().fit([[-1.0], [1.0]], ["no", "yes"]).classes_)
        ['no' 'yes']
        """
        if self._reads_frames and as_frame(X) is not None:
            targets, x = validate_data(self, y=y), validate_data(self, X, skip_check_array=True)
            check_consistent_length(x, targets)
        else:
            x, targets = validate_data(self, X, y, **self._reading)
            _refuse_rounded_integers(X, x)
        check_classification_targets(targets)
        classes, labels = np.unique(targets, return_inverse=True)
        if len(classes) != 2:
            found = "1 class" if len(classes) == 1 else f"{len(classes)} classes"
            raise ValueError(f"Only binary classification is supported, but `y` holds {found}.")
        weights = np.ones(len(targets))
        if sample_weight is not None:
            given = np.asarray(sample_weight)
            given = weights * given if given.ndim == 0 else given
            weights = check_array(given, ensure_2d=False, input_name="sample_weight")
            if weights.shape != targets.shape:
                raise ValueError(
                    f"`sample_weight` must have shape {targets.shape}, not {weights.shape}."
                )
        weights = weights * self._class_weights(classes, labels, weights)[labels]
        positive = labels == 1
        if not (weights[positive].any() and weights[~positive].any()):
            raise ValueError("Two classes are needed, but the weights leave one a total of zero.")
        with jax.enable_x64(True), warnings_held() as messages:
            fit = jax.device_get(self._fit(x, positive, weights))
        for message in messages:
            warnings.warn(message, exceptions.ConvergenceWarning, stacklevel=2)
        self.classes_, self.model_, self.n_iter_ = classes, fit.model, np.array([fit.steps])
        return self

    def _class_weights(self, classes: np.ndarray, labels: np.ndarray, weights: Any) -> np.ndarray:
        chosen, names = getattr(self, "class_weight", None), classes.tolist()
        if chosen == "balanced":
            totals = np.bincount(labels, weights if self._balances_weights else None)
            return totals.sum() / 2 / np.where(totals > 0, totals, 1)
        chosen = chosen or {}
        if not isinstance(chosen, Mapping) or (
            set(chosen) - set(names) and set(names) - set(chosen)
        ):
            raise ValueError(
                f"`class_weight` must be 'balanced', or a dict whose keys are among the classes "
                f"{names}, not {chosen!r}."
            )
        return np.array([chosen.get(name, 1) for name in names], float)

    def _apply(self, method: str, X: Features | SciPySparse) -> np.ndarray:
        check_is_fitted(self, "model_")
        by_name = self.model_.encoder is not None and as_frame(X) is not None
        x = validate_data(self, X, reset=False, skip_check_array=by_name, **self._reading)
        if not by_name:
            _refuse_rounded_integers(X, x)
        with jax.enable_x64(True):
            return np.array(getattr(self.model_, method)(x))

    def predict_proba(self, X: Features | SciPySparse) -> np.ndarray:
        """The probability of each class, for each row.

        Args:
            X: `(n, d)` features, as an array or a frame of numbers. `LogisticRegression` also takes
                a sparse matrix, and trees NaN.

        Returns:
            Shape `(n, 2)`, in the order of `classes_`.

        Raises:
            ValueError: if `X` has other columns than in the fit, or a value that the model cannot
                take.
            NotFittedError: before `fit`.

        >>> from jaxclf.sklearn import LogisticRegression
        >>> model = LogisticRegression().fit([[-1.0], [1.0]], ["no", "yes"])
        >>> print(model.predict_proba([[1.0]]).round(2))
        [[0.34 0.66]]
        """
        positive = self._apply("predict_proba", X)
        return np.column_stack([1 - positive, positive])

    def predict_log_proba(self, X: Features | SciPySparse) -> np.ndarray:
        """The logarithm of each class's probability, which is -inf for a share of 0.

        Args:
            X: `(n, d)` features, as an array or a frame of numbers. `LogisticRegression` also takes
                a sparse matrix, and trees NaN.

        Returns:
            Shape `(n, 2)`, in the order of `classes_`.

        Raises:
            ValueError: if `X` has other columns than in the fit, or a value that the model cannot
                take.
            NotFittedError: before `fit`.

        >>> from jaxclf.sklearn import KNeighborsClassifier
        >>> model = KNeighborsClassifier(1).fit([[-1.0], [1.0]], ["no", "yes"])
        >>> print(model.predict_log_proba([[1.0]]))
        [[-inf   0.]]
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Features | SciPySparse) -> np.ndarray:
        """The more probable class; in a tie, `classes_[0]`.

        Args:
            X: `(n, d)` features, as an array or a frame of numbers. `LogisticRegression` also takes
                a sparse matrix, and trees NaN.

        Returns:
            Shape `(n,)`, with values from `classes_`.

        Raises:
            ValueError: if `X` has other columns than in the fit, or a value that the model cannot
                take.
            NotFittedError: before `fit`.

        >>> from jaxclf.sklearn import LogisticRegression
        >>> model = LogisticRegression().fit([[-1.0], [1.0]], ["no", "yes"])
        >>> print(model.predict([[-2.0], [2.0]]))
        ['no' 'yes']
        """
        positive = self._decisions(X)
        return self.classes_[positive.astype(int)]

    def _decisions(self, X: Features | SciPySparse) -> np.ndarray:
        return self._apply("__call__", X) > 0
