"""jaxclf's three classic models as scikit-learn estimators, for two classes."""

import abc
import math
import warnings
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxclf import scorers
from jaxclf._core.base import Features, Fit, Ids, PerRow, SciPySparse, warnings_held
from jaxclf._core.inputs import (
    as_array,
    check_dense_table,
    check_option,
    missing_extra,
    paired,
    refuse_wide_integers,
)
from jaxclf.scorers._trees import fit_checked_tree

try:
    from sklearn import exceptions
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise missing_extra("sklearn", error) from error

__all__ = ["DecisionTreeClassifier", "KNeighborsClassifier", "LogisticRegression"]


def _refuse_rounded_integers(given: Any, validated: Any) -> None:
    """scikit-learn's validation turns all into floats."""
    if (
        isinstance(validated, np.ndarray)
        and max(np.fmax.reduce(validated, None), -np.fmin.reduce(validated, None)) >= 2**53
    ):
        refuse_wide_integers("X", as_array("X", given))


class _Classifier(ClassifierMixin, BaseEstimator, abc.ABC):
    """These work in float64 unless the data are float32."""

    _reading: dict[str, Any] = {"dtype": [np.float64, np.float32]}  # noqa: RUF012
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

        Args:
            X: `(n, d)` features, as an array or a frame of numbers. `LogisticRegression` also takes
                a sparse matrix, and `DecisionTreeClassifier` NaN.
            y: `(n,)`, with exactly two distinct values.
            sample_weight: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.

        Returns:
            The estimator itself, with `classes_`, `n_iter_` and the jaxclf model `model_` set.

        Raises:
            ValueError: if `y` does not hold two classes, a parameter or weight is invalid, or `X`
                holds a value that the model cannot take.

        >>> from jaxclf.sklearn import LogisticRegression
        >>> print(LogisticRegression().fit([[-1.0], [1.0]], ["no", "yes"]).classes_)
        ['no' 'yes']
        """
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
        x = validate_data(self, X, reset=False, **self._reading)
        _refuse_rounded_integers(X, x)
        with jax.enable_x64(True):
            return np.array(getattr(self.model_, method)(x))

    def predict_proba(self, X: Features | SciPySparse) -> np.ndarray:
        """The probability of each class, for each row.

        Args:
            X: `(n, d)` features, as an array or a frame of numbers. `LogisticRegression` also takes
                a sparse matrix, and `DecisionTreeClassifier` NaN.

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
                a sparse matrix, and `DecisionTreeClassifier` NaN.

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
                a sparse matrix, and `DecisionTreeClassifier` NaN.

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
        positive = self._apply("__call__", X) > 0
        return self.classes_[positive.astype(int)]


class LogisticRegression(_Classifier):
    """Binary logistic regression as a scikit-learn estimator, fitted by `scorers.fit_logistic`.

    It minimises `C * summed log loss + l1_ratio |coef|_1 + (1 - l1_ratio)/2 |coef|^2`. The
    parameters are checked by `fit`, which raises `ValueError` for an invalid one.

    Args:
        C: the inverse of the penalty, above 0. `np.inf` gives no penalty.
        l1_ratio: from 0, ridge, to 1, the lasso.
        fit_intercept: if False, the intercept is 0. It is never penalised.
        class_weight: a dict of weights by class, "balanced" to even the classes out, or None for 1
            each.
        max_iter: the most Newton steps to take.

    >>> from jaxclf.sklearn import LogisticRegression
    >>> model = LogisticRegression().fit([[-1.0], [1.0]], ["ok", "ill"])
    >>> print(model.predict([[2.0]]), model.coef_.round(4))
    ['ill'] [[-0.6748]]
    """

    _reading = _Classifier._reading | {"accept_sparse": "csr"}
    _balances_weights = True

    def __init__(
        self,
        *,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: dict | str | None = None,
        max_iter: int = 100,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_iter = max_iter

    def _fit(self, x: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> Fit:
        C, _ = check_option("C", self.C, lambda c: c > 0, "above 0")
        l1, _ = check_option("l1_ratio", self.l1_ratio, lambda r: (r >= 0) & (r <= 1), "in [0, 1]")
        return scorers.fit_logistic(
            x,
            positive,
            l2=(1 - l1) / C,
            l1=l1 / C,
            fit_intercept=self.fit_intercept,
            max_steps=self.max_iter,
            weights=weights,
        )

    def decision_function(self, X: Features | SciPySparse) -> np.ndarray:
        """The log-odds of `classes_[1]`.

        Args:
            X: `(n, d)` features, as an array, a frame of numbers or a sparse matrix.

        Returns:
            Shape `(n,)`.

        Raises:
            ValueError: if `X` has other columns than in the fit, or is not finite.
            NotFittedError: before `fit`.

        >>> from jaxclf.sklearn import LogisticRegression
        >>> model = LogisticRegression().fit([[-1.0], [1.0]], ["no", "yes"])
        >>> print(model.decision_function([[1.0]]).round(3))
        [0.675]
        """
        return self._apply("__call__", X)

    def predict_log_proba(self, X: Features | SciPySparse) -> np.ndarray:
        """The logarithm of each class's probability, taken from the log-odds to stay finite.

        Args:
            X: `(n, d)` features, as an array, a frame of numbers or a sparse matrix.

        Returns:
            Shape `(n, 2)`, in the order of `classes_`.

        Raises:
            ValueError: if `X` has other columns than in the fit, or is not finite.
            NotFittedError: before `fit`.

        >>> from jaxclf.sklearn import LogisticRegression
        >>> model = LogisticRegression().fit([[-1.0], [1.0]], ["no", "yes"])
        >>> print(model.predict_log_proba([[0.0]]).round(3))
        [[-0.693 -0.693]]
        """
        scores = self.decision_function(X)
        return -np.logaddexp(0, np.column_stack([scores, -scores]))

    @property
    def coef_(self) -> np.ndarray:
        """The fitted coefficients, of shape `(1, d)`."""
        return self.model_.coef[None]

    @property
    def intercept_(self) -> np.ndarray:
        """The fitted intercept, of shape `(1,)`."""
        return np.reshape(self.model_.intercept, 1)


class KNeighborsClassifier(_Classifier):
    """Binary k nearest neighbours as a scikit-learn estimator, fitted by `scorers.fit_knn`.

    A probability is the share of the neighbours' votes. Unlike scikit-learn's, its `fit` takes
    sample weights. The parameters are checked by `fit`, which raises `ValueError` for an invalid
    one.

    Args:
        n_neighbors: how many neighbours vote.
        weights: "uniform", or "distance" to divide each vote by its distance.
        metric: "euclidean", "manhattan" or "cosine".

    >>> from jaxclf.sklearn import KNeighborsClassifier
    >>> model = KNeighborsClassifier(2).fit([[0.0], [4.0], [7.0]], ["no", "yes", "yes"])
    >>> print(model.predict_proba([[1.0]]), model.predict([[6.0]]))
    [[0.5 0.5]] ['yes']
    """

    def __init__(
        self, n_neighbors: int = 5, *, weights: str = "uniform", metric: str = "euclidean"
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric

    def _fit(self, x: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> Fit:
        return scorers.fit_knn(
            x, positive, k=self.n_neighbors, metric=self.metric, vote=self.weights, weights=weights
        )


class DecisionTreeClassifier(_Classifier):
    """A binary decision tree as a scikit-learn estimator, fitted by `scorers.fit_tree`.

    Each node is split where its children's `weight * impurity` is least, and NaN is a missing
    value. The parameters are checked by `fit`, which raises `ValueError` for an invalid one.

    Args:
        criterion: the impurity, "gini", "entropy" (also named "log_loss") or "misclassification".
        max_depth: the most splits above a leaf, or None for no limit.
        min_samples_leaf: the fewest rows in a leaf; below 1, a share of all rows.
        min_weight_fraction_leaf: a leaf's least share of the total weight, from 0 to 0.5.
        max_bins: a column with no more distinct values than this is split exactly, and any other at
            this many weighted quantiles.
        class_weight: a dict of weights by class, "balanced" to even the classes out, or None for 1
            each.

    >>> from jaxclf.sklearn import DecisionTreeClassifier
    >>> model = DecisionTreeClassifier().fit([[5, 1], [5, 2], [5, 3]], ["no", "no", "yes"])
    >>> print(model.predict([[5, 9]]), model.feature_importances_)
    ['yes'] [0. 1.]
    """

    _reading = _Classifier._reading | {"ensure_all_finite": "allow-nan"}

    def __init__(
        self,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_bins: int = 255,
        class_weight: dict | str | None = None,
    ) -> None:
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_bins = max_bins
        self.class_weight = class_weight

    def _fit(self, x: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> Fit:
        leaf, _ = check_option(
            "min_samples_leaf", self.min_samples_leaf, lambda n: n > 0, "above 0"
        )
        share, _ = check_option(
            "min_weight_fraction_leaf",
            self.min_weight_fraction_leaf,
            lambda share: (share >= 0) & (share <= 0.5),
            "in [0, 0.5]",
        )
        rows, whole = math.ceil(leaf * len(x) if leaf < 1 else leaf), (weights == 1).all()
        return fit_checked_tree(
            check_dense_table(x, positive, None if whole else weights, None),
            max_depth=self.max_depth,
            criterion="entropy" if self.criterion == "log_loss" else self.criterion,
            min_leaf=max(rows * whole, share * weights.sum()),
            min_rows=1 if whole else rows,
            bins=self.max_bins,
            whole=bool(whole),
        )

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the fall in impurity, of shape `(d,)`."""
        return self.model_.importances
