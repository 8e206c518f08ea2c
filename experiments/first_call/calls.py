"""The calls that are timed, each with its peers. A fit ends with its predictions."""

import importlib
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from scipy.sparse import csr_matrix
from scipy.special import expit
from sklearn import calibration, isotonic, linear_model, model_selection
from threadpoolctl import ThreadpoolController

import jaxclf
from jaxclf import decisions, factorisation, losses, metrics, scorers, training, uncertainty

Call = Callable[..., Any]
PENALTIES = np.array([0.1, 1.0, 10.0, 100.0])
QUERIES, RESAMPLES, ITEMS, RANK, SWEEPS = 1000, 200, 20, 8, 10
CARAVAN_ROWS = 5822
ADAM = optax.adam(1e-3)
BLAS = ThreadpoolController().select(user_api="blas")


def table(name: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Standardised Caravan; 20 normal columns; or 5 skewed columns and 45 indicators."""
    rng = np.random.default_rng(0)
    if name == "caravan":
        x, labels = jaxclf.datasets.caravan()
        return ((x - x.mean(axis=0)) / x.std(axis=0))[:rows], labels[:rows]
    x = rng.normal(size=(rows, 20 if name == "normal" else 50))
    if name == "mixed":
        x[:, :5], x[:, 5:] = np.exp(x[:, :5] / 2), x[:, 5:] > rng.uniform(0, 2, 45)
    return x, rng.logistic(size=len(x)) < (x - x.mean(axis=0)) @ rng.normal(0, 0.4, x.shape[1])


def scored(x: np.ndarray, labels: np.ndarray) -> tuple:
    """Probabilities, which serve as scores too."""
    return expit(x[:, :20].sum(axis=1) / 4 + labels - 1), labels


def answered(_: np.ndarray, labels: np.ndarray) -> tuple:
    """As many responses as rows, from simulated students who each answer all the items."""
    rng, students = np.random.default_rng(0), len(labels) // ITEMS
    log_odds = 1.5 * rng.normal(size=(students, 1)) - np.linspace(-1, 1, ITEMS)[None]
    return factorisation.to_triples(rng.logistic(size=log_odds.shape) < log_odds)


def rated(_: np.ndarray, labels: np.ndarray) -> tuple:
    """As many responses as rows, scattered over a table of rank 4."""
    rng, shape = np.random.default_rng(0), rating_shape(labels)
    cells = [rng.integers(size, size=len(labels)) for size in shape]
    u, v = (rng.normal(size=(size, 4))[own] for size, own in zip(shape, cells, strict=True))
    return *cells, rng.logistic(size=len(labels)) < (u * v).sum(axis=1)


def rating_shape(labels: np.ndarray) -> tuple[int, int]:
    return len(labels) // 40 + 10, len(labels) // 150 + 50


class Race(NamedTuple):
    ours: Call
    peers: tuple[tuple[str, Call], ...] = ()
    """Each with the module that it needs."""
    prepare: Call = lambda x, labels: (x, labels)
    """From a table to the arguments of every call. It is not timed."""
    estimator: Call | None = None
    traceable: bool = True
    penalties: Mapping[str, float] = MappingProxyType({})
    """Options of `ours`, which `jit` traces."""


def keyed(function: Call) -> Call:
    """Give it a key. `jax.random.key` would compile, and so count as the function's doing."""
    key = partial(jax.random.wrap_key_data, np.zeros(2, np.uint32))
    return lambda *arguments, **options: function(key(), *arguments, **options)


def fitted(fit: Call, queries: int | None = None, **options: Any) -> Call:
    def call(x: np.ndarray, labels: np.ndarray, **penalties: float) -> jax.Array:
        return fit(x, labels, **options, **penalties).model.predict_proba(x[:queries])

    return call


def estimated(path: str, queries: int | None = None, **options: Any) -> tuple[str, Call]:
    module, name = path.rsplit(".", 1)

    def call(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
        estimator = getattr(importlib.import_module(module), name)(**options)
        return estimator.fit(x, labels).predict_proba(x[:queries])

    return module, call


def either_way(module: str, call: Call) -> tuple[tuple[str, Call], ...]:
    """Also with one BLAS thread. L-BFGS uses both NumPy's and SciPy's, whose threads can fight."""

    def alone(*arguments: np.ndarray) -> Any:
        with BLAS.limit(limits=1):
            return call(*arguments)

    return (module, call), (module, alone)


def model(ours: Call, twin: str, *others: tuple[str, Call], **options: Any) -> Race:
    """`twin` is the estimator that scikit-learn and jaxclf both have."""
    own = estimated(f"jaxclf.sklearn.{twin.split('.')[1]}", **options)[1]
    return Race(ours, (estimated(f"sklearn.{twin}", **options), *others), estimator=own)


def peer(path: str, **options: Any) -> tuple[str, Call]:
    """A metric that takes the labels first."""
    module, name = path.rsplit(".", 1)
    return module, lambda s, y: getattr(importlib.import_module(module), name)(y, s, **options)


def resampled(module: str, metric: Call) -> tuple[str, Call]:
    def loop(scores: np.ndarray, labels: np.ndarray) -> list:
        draw = partial(np.random.default_rng(0).integers, len(labels), size=len(labels))
        return [metric(scores[rows := draw()], labels[rows]) for _ in range(RESAMPLES)]

    return module, loop


def of_scores(ours: Call, *peers: tuple[str, Call], **options: Any) -> Race:
    return Race(partial(ours, **options), peers, scored)


def in_groups(function: Call, size: int, **options: Any) -> Call:
    return lambda s, y: function(s, y, groups=np.arange(len(y)) % max(2, len(y) // size), **options)


def balanced_error(counts: metrics.Confusion) -> jax.Array:
    return counts.balanced_error


def platt(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    # What `CalibratedClassifierCV` fits, without its folds.
    return calibration._SigmoidCalibration().fit(scores, labels).predict(scores)


def pooled(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return isotonic.IsotonicRegression().fit(scores, labels).predict(scores)


def grid(x: np.ndarray, labels: np.ndarray) -> jax.Array:
    options = {"folds": keyed(training.stratified_folds)(labels), "grid": {"l2": PENALTIES}}
    return training.cross_validate(scorers.fit_logistic, x, labels, **options).metrics


def grid_search(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    model, values = linear_model.LogisticRegression(max_iter=1000), {"C": 1 / PENALTIES}
    search = model_selection.GridSearchCV(model, values, scoring="roc_auc", refit=False)
    return search.fit(x, labels).cv_results_["mean_test_score"]


def item_response(*triples: np.ndarray) -> jaxclf.Fit:
    return factorisation.fit_item_response(*triples, shape=(len(triples[2]) // ITEMS, ITEMS))


def mirt(*triples: np.ndarray) -> Any:
    from mirt import fit_mirt

    table = np.reshape(triples[2], (-1, ITEMS)).astype(int)
    return fit_mirt(table, "2PL", compute_standard_errors=False, accelerate="squarem")


def low_rank(*triples: np.ndarray, **options: Any) -> jaxclf.Fit:
    shape = rating_shape(triples[2])
    return keyed(factorisation.fit_low_rank)(*triples, shape=shape, rank=RANK, **options)


def implicit(rows: np.ndarray, columns: np.ndarray, labels: np.ndarray) -> None:
    from implicit.cpu.als import AlternatingLeastSquares

    cells = csr_matrix((np.full(len(rows), 2, np.float32), (rows, columns)), rating_shape(labels))
    with BLAS.limit(limits=1):  # As it asks. Its own threads use every core.
        AlternatingLeastSquares(RANK, 4.0, iterations=SWEEPS).fit(cells, show_progress=False)


def train(x: np.ndarray, labels: np.ndarray) -> jax.Array:
    options = {"loss": losses.logistic_loss, "steps": 200, "batch_size": 128, "optimizer": ADAM}
    start = keyed(scorers.init_mlp)(inputs=x.shape[1])
    return keyed(training.train)(start, x, labels, **options).model.predict_proba(x)


LIGHTGBM = partial(estimated, "lightgbm.LGBMClassifier", verbose=-1)
AUC = peer("scors.roc_auc"), peer("sklearn.metrics.roc_auc_score")
CURVE, BINS = peer("sklearn.metrics.roc_curve"), peer("sklearn.calibration.calibration_curve")
RACES = {
    "fit_logistic": model(
        fitted(scorers.fit_logistic),
        "linear_model.LogisticRegression",
        either_way(*estimated("sklearn.linear_model.LogisticRegression", max_iter=1000))[1],
        max_iter=1000,
    )._replace(penalties={"l2": 1.0}),
    "fit_logistic, L1": Race(
        fitted(scorers.fit_logistic, l2=0.0),
        (estimated("sklearn.linear_model.LogisticRegression", l1_ratio=1, solver="liblinear"),),
        penalties={"l1": 1.0},
    ),
    "logistic_path": Race(partial(scorers.logistic_path, count=10)),
    "fit_linear, hinge": Race(
        fitted(scorers.fit_linear, loss=losses.hinge_loss), penalties={"l2": 1.0}
    ),
    "fit_linear, AUC": Race(
        fitted(scorers.fit_linear, loss=losses.auc_loss), penalties={"l2": 1.0}
    ),
    "fit_tree, depth 8": model(
        fitted(scorers.fit_tree, max_depth=8),
        "tree.DecisionTreeClassifier",
        LIGHTGBM(n_estimators=1, max_depth=8, num_leaves=256, min_child_samples=1),
        max_depth=8,
    ),
    "fit_tree, any depth": model(
        fitted(scorers.fit_tree, max_depth=None), "tree.DecisionTreeClassifier", max_depth=None
    ),
    "fit_forest": model(
        fitted(keyed(scorers.fit_forest), trees=20),
        "ensemble.RandomForestClassifier",
        estimated("sklearn.ensemble.RandomForestClassifier", n_estimators=20, n_jobs=-1),
        n_estimators=20,
    ),
    "fit_boosting": Race(
        fitted(keyed(scorers.fit_boosting), trees=100),
        (LIGHTGBM(), estimated("sklearn.ensemble.HistGradientBoostingClassifier")),
        estimator=estimated("jaxclf.sklearn.GradientBoostingClassifier", n_estimators=100)[1],
    ),
    "fit_knn": model(
        fitted(scorers.fit_knn, QUERIES, k=5), "neighbors.KNeighborsClassifier", queries=QUERIES
    ),
    "fit_network": Race(fitted(keyed(scorers.fit_network), max_steps=200)),
    "train": Race(train),
    "cross_validate": Race(grid, either_way("sklearn", grid_search)),
    "fit_item_response": Race(item_response, (("mirt", mirt),), answered),
    "fit_low_rank": Race(low_rank, (), rated),
    "fit_low_rank, 10 sweeps": Race(
        partial(low_rank, max_steps=SWEEPS, tol=0),
        (("implicit", implicit),),
        rated,
        penalties={"l2": 4.0},
    ),
    "fit_platt": of_scores(fitted(decisions.fit_platt), *either_way("sklearn", platt)),
    "fit_isotonic": of_scores(fitted(decisions.fit_isotonic), ("sklearn", pooled)),
    "best_threshold": of_scores(decisions.best_threshold, CURVE, cost=balanced_error),
    "guaranteed_threshold": of_scores(decisions.guaranteed_threshold, fpr=0.1),
    "roc_auc": of_scores(metrics.roc_auc, *AUC),
    "pairwise_disagreement": of_scores(metrics.pairwise_disagreement, *AUC),
    "partial_auc": of_scores(
        metrics.partial_auc, peer("sklearn.metrics.roc_auc_score", max_fpr=0.1), max_fpr=0.1
    ),
    "grouped_auc": of_scores(in_groups(metrics.grouped_auc, 30)),
    "average_precision": of_scores(
        metrics.average_precision,
        peer("scors.average_precision"),
        peer("sklearn.metrics.average_precision_score"),
    ),
    "confusion": of_scores(metrics.confusion, threshold=0.5),
    "confusion_curve": of_scores(metrics.confusion_curve, CURVE),
    "score_histogram": of_scores(metrics.score_histogram),
    "log_loss": of_scores(metrics.log_loss, peer("sklearn.metrics.log_loss")),
    "brier_score": of_scores(metrics.brier_score, peer("sklearn.metrics.brier_score_loss")),
    "calibration_error": of_scores(metrics.calibration_error, BINS),
    "reliability_curve": of_scores(metrics.reliability_curve, BINS),
    "decompose": of_scores(metrics.decompose, ("sklearn", pooled)),
    "calibration_line": of_scores(uncertainty.calibration_line, *either_way("sklearn", platt)),
    "delong": of_scores(uncertainty.delong),
    "delong_test": of_scores(lambda s, y: uncertainty.delong_test(s, s[::-1], y)),
    "delong_covariance": of_scores(lambda s, y: uncertainty.delong_covariance(s[None], y)),
    "bootstrap": of_scores(
        partial(keyed(uncertainty.bootstrap), metrics.roc_auc),
        *(resampled(*each) for each in AUC),
        resamples=RESAMPLES,
    ),
    "roc_band": of_scores(keyed(uncertainty.roc_band), resampled(*CURVE), resamples=RESAMPLES),
    "report": of_scores(jaxclf.report, scale="probabilities")._replace(traceable=False),
}
