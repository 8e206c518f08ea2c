"""Logistic regression, k nearest neighbours and one tree."""

import math

import numpy as np

from jaxclf import scorers
from jaxclf._core.base import Features, Fit, SciPySparse
from jaxclf._core.inputs import (
    check_option,
    check_table,
)
from jaxclf.scorers._trees import fit_checked_tree
from jaxclf.sklearn._base import Classifier


class LogisticRegression(Classifier):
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

    _reading = Classifier._reading | {"accept_sparse": "csr"}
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


class KNeighborsClassifier(Classifier):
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


class DecisionTreeClassifier(Classifier):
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

    _reading = Classifier._reading | {"ensure_all_finite": "allow-nan"}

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
            check_table(x, positive, None if whole else weights, None),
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
