"""Intervals and a cross-validated grid, beside the loops that they replace."""

import importlib
import warnings
from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from experiments.benchmarks.harness import Job, Peer, on_device
from experiments.benchmarks.metrics import scored_rows
from jaxclf import datasets, metrics, scorers, training, uncertainty


def bootstrap(rows: int, resamples: int = 1000) -> Job:
    """The draws differ, so the bounds agree only to within their own noise."""
    scores, labels, _ = scored_rows(rows)
    data = on_device(scores, labels)

    def ours() -> tuple:
        key, metric = jax.random.key(0), metrics.roc_auc
        options = {"resamples": resamples, "stratified": True}
        interval = uncertainty.bootstrap(key, metric, *data, **options)
        return interval.low, interval.high

    def loop(module: str, name: str) -> np.ndarray:
        metric, rng = getattr(importlib.import_module(module), name), np.random.default_rng(0)
        classes = scores[labels], scores[~labels]
        truth = np.arange(rows) < len(classes[0])
        values = [
            metric(truth, np.concatenate([rng.choice(own, len(own)) for own in classes]))
            for _ in range(resamples)
        ]
        return np.quantile(values, [0.025, 0.975])

    peers = (
        Peer("scors", "scors", partial(loop, "scors", "roc_auc")),
        Peer("scikit-learn", "sklearn", partial(loop, "sklearn.metrics", "roc_auc_score")),
    )
    return Job(ours, peers if rows <= 10**5 else (), tolerance=1e-3)


def delong(rows: int, wrap: Callable = lambda function: function) -> Job:
    arrays = scored_rows(rows)[:2]
    arrays = jax.device_put(arrays) if wrap is jax.jit else arrays
    interval, auc = wrap(uncertainty.delong), wrap(metrics.roc_auc)
    return Job(
        lambda: jax.block_until_ready(interval(*arrays)).estimate,
        (Peer("`roc_auc`", "jaxclf", partial(auc, *arrays)),),
    )


def grid() -> Job:
    """Every held-out AUC must agree, so the peers use their fastest solver that gets there."""
    x, labels = datasets.caravan()
    x = np.float32((x - x.mean(axis=0)) / x.std(axis=0))
    penalties = np.geomspace(1e4, 0.1, 20)
    folds = np.asarray(training.stratified_folds(jax.random.key(0), labels))
    splits = [(np.flatnonzero(~fold), np.flatnonzero(fold)) for fold in folds]
    solver = {"solver": "newton-cholesky", "tol": 1e-5}

    def ours() -> jax.Array:
        options = {"folds": folds, "grid": {"l2": penalties}}
        return training.cross_validate(scorers.fit_logistic, x, labels, **options).metrics

    def grid_search() -> np.ndarray:
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import GridSearchCV

        model = LogisticRegression(**solver)
        values = {"alpha": penalties} if "alpha" in model.get_params() else {"C": 1 / penalties}
        search = GridSearchCV(model, values, scoring="roc_auc", cv=splits, refit=False)
        results = search.fit(x, labels).cv_results_
        return np.transpose([results[f"split{fold}_test_score"] for fold in range(len(folds))])

    def path() -> np.ndarray:
        from sklearn.linear_model import LogisticRegressionCV

        model = LogisticRegressionCV(cv=splits, scoring="roc_auc", refit=False, **solver)
        values = {"alphas": penalties} if "alphas" in model.get_params() else {"Cs": 1 / penalties}
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            model.set_params(use_legacy_attributes=False, **values).fit(x, labels)
        return model.scores_[:, 0].T

    peers = (
        Peer("GridSearchCV", "sklearn", grid_search),
        Peer("LogisticRegressionCV", "sklearn", path),
    )
    return Job(ours, peers, tolerance=2e-3)


JOBS = {
    "bootstrap of AUC, 500 x 5e4": partial(bootstrap, 50_000, 500),
    "bootstrap of AUC, 1,000 x 1e5": partial(bootstrap, 10**5),
    "bootstrap of AUC, 1,000 x 1e6": partial(bootstrap, 10**6),
    "DeLong, 1e6, NumPy": partial(delong, 10**6),
    "DeLong, 1e6, jit": partial(delong, 10**6, jax.jit),
    "5 folds x 20 penalties, Caravan": grid,
}
