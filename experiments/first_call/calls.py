"""The calls that are timed. Each takes `(x, labels)`, and ends with its predictions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from sklearn import calibration, isotonic, linear_model, model_selection, neighbors, tree

import jaxclf
import jaxclf.sklearn
from jaxclf import decisions, factorisation, losses, scorers, training

Call = Callable[[np.ndarray, np.ndarray], Any]
PENALTIES = np.array([0.1, 1.0, 10.0, 100.0])
QUERIES = 1000


class Race(NamedTuple):
    ours: Call
    peer: Call | None = None


def table(name: str, rows: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Standardised Caravan; 20 normal columns; or 5 skewed columns and 45 indicators."""
    rng = np.random.default_rng(0)
    if name == "caravan":
        x, labels = jaxclf.datasets.caravan()
        return ((x - x.mean(axis=0)) / x.std(axis=0))[:rows], labels[:rows]
    x = rng.normal(size=(rows or 10_000, 20 if name == "normal" else 50))
    if name == "mixed":
        x[:, :5], x[:, 5:] = np.exp(x[:, :5] / 2), x[:, 5:] > rng.uniform(0, 2, 45)
    return x, rng.logistic(size=len(x)) < (x - x.mean(axis=0)) @ rng.normal(0, 0.4, x.shape[1])


def fitted(fit: Callable[..., jaxclf.Fit], queries: int | None = None, **options: Any) -> Call:
    return lambda x, labels: fit(x, labels, **options).model.predict_proba(x[:queries])


def estimated(kind: type, queries: int | None = None, **options: Any) -> Call:
    return lambda x, labels: kind(**options).fit(x, labels).predict_proba(x[:queries])[:, 1]


def of_scores(call: Call) -> Call:
    return lambda x, labels: call(x[:, :20].sum(axis=1) + labels, labels)


def platt(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    # What `CalibratedClassifierCV` fits, without its folds.
    return calibration._SigmoidCalibration().fit(scores, labels).predict(scores)


def pooled(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return isotonic.IsotonicRegression().fit(scores, labels).predict(scores)


def grid(x: np.ndarray, labels: np.ndarray) -> jax.Array:
    folds = training.stratified_folds(jax.random.key(0), labels)
    options = {"folds": folds, "grid": {"l2": PENALTIES}}
    return training.cross_validate(scorers.fit_logistic, x, labels, **options).metrics


def grid_search(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    model, values = linear_model.LogisticRegression(max_iter=1000), {"C": 1 / PENALTIES}
    search = model_selection.GridSearchCV(model, values, scoring="roc_auc", refit=False)
    return search.fit(x, labels).cv_results_["mean_test_score"]


def responses(labels: np.ndarray) -> tuple[tuple, tuple[int, int]]:
    """As many responses as rows: simulated students, who each answer 10 items."""
    rng, shape = np.random.default_rng(0), (len(labels) // 10, 10)
    log_odds = 1.5 * rng.normal(size=(shape[0], 1)) - np.linspace(-1, 1, 10)[None]
    return factorisation.to_triples(rng.logistic(size=shape) < log_odds), shape


def item_response(x: np.ndarray, labels: np.ndarray) -> jax.Array:
    triples, shape = responses(labels)
    return factorisation.fit_item_response(*triples, shape=shape).model.predict_proba(*triples[:2])


def low_rank(x: np.ndarray, labels: np.ndarray) -> jax.Array:
    triples, shape = responses(labels)
    fit = factorisation.fit_low_rank(jax.random.key(0), *triples, shape=shape, rank=2)
    return fit.model.predict_proba(*triples[:2])


ADAM = optax.adam(1e-3)


def train(x: np.ndarray, labels: np.ndarray) -> jax.Array:
    key, options = jax.random.key(0), {"steps": 200, "batch_size": 128, "optimizer": ADAM}
    start = scorers.init_mlp(key, inputs=x.shape[1])
    run = training.train(key, start, x, labels, loss=losses.logistic_loss, **options)
    return run.model.predict_proba(x)


def report(scores: np.ndarray, labels: np.ndarray) -> float:
    return jaxclf.report(scores, labels, scale="log_odds")["model"]["roc_auc"].low


LOGISTIC = estimated(linear_model.LogisticRegression, max_iter=1000)
LASSO = estimated(linear_model.LogisticRegression, l1_ratio=1, solver="liblinear")
TREE = estimated(tree.DecisionTreeClassifier, max_depth=8)
NEIGHBOURS = estimated(neighbors.KNeighborsClassifier, QUERIES, n_neighbors=5)
RACES = {
    "fit_logistic": Race(fitted(scorers.fit_logistic), LOGISTIC),
    "fit_logistic, L1": Race(fitted(scorers.fit_logistic, l1=1.0, l2=0.0), LASSO),
    "fit_tree, depth 8": Race(fitted(scorers.fit_tree, max_depth=8), TREE),
    "fit_tree, any depth": Race(
        fitted(scorers.fit_tree, max_depth=None), estimated(tree.DecisionTreeClassifier)
    ),
    "fit_knn": Race(fitted(scorers.fit_knn, QUERIES, k=5), NEIGHBOURS),
    "fit_platt": Race(of_scores(fitted(decisions.fit_platt)), of_scores(platt)),
    "fit_isotonic": Race(of_scores(fitted(decisions.fit_isotonic)), of_scores(pooled)),
    "cross_validate": Race(grid, grid_search),
    "LogisticRegression": Race(estimated(jaxclf.sklearn.LogisticRegression), LOGISTIC),
    "DecisionTreeClassifier": Race(
        estimated(jaxclf.sklearn.DecisionTreeClassifier, max_depth=8), TREE
    ),
    "KNeighborsClassifier": Race(
        estimated(jaxclf.sklearn.KNeighborsClassifier, QUERIES), NEIGHBOURS
    ),
    "fit_linear, hinge": Race(fitted(scorers.fit_linear, loss=losses.hinge_loss)),
    "fit_linear, AUC": Race(fitted(scorers.fit_linear, loss=losses.auc_loss)),
    "fit_item_response": Race(item_response),
    "fit_low_rank": Race(low_rank),
    "train": Race(train),
    "report": Race(of_scores(report)),
}
