"""Trees beside LightGBM, CatBoost and scikit-learn, binning included, to the same test AUC."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from experiments.benchmarks.harness import Job, Peer, on_device
from jaxclf.metrics import roc_auc
from jaxclf.scorers import fit_boosting, fit_forest, fit_tree

ROWS, TEST_ROWS, COLUMNS = 500_000, 100_000, 32

Scorer = Callable[[np.ndarray], np.ndarray]


def interacting_rows(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal float32 columns, and labels whose log-odds bend and multiply some of them."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns), np.float32)
    log_odds = x[:, 0] + x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.3 * x[:, 3:8].sum(axis=1)
    return x, rng.logistic(size=rows) < log_odds


def task(rows: int, columns: int = COLUMNS) -> tuple[np.ndarray, np.ndarray, Callable]:
    """Training rows, their labels, and the function that gives a scorer's test AUC."""
    (x, test_x), (labels, test_labels) = (
        np.split(array, [rows]) for array in interacting_rows(rows + TEST_ROWS, columns)
    )
    return x, labels, lambda scorer: roc_auc(scorer(test_x), test_labels)


def tree(depth: int, rows: int = ROWS, columns: int = COLUMNS) -> Job:
    x, labels, test_auc = task(rows, columns)
    data = on_device(x, labels)

    def ours() -> Scorer:
        return jax.block_until_ready(fit_tree(*data, max_depth=depth).model)

    def lightgbm() -> Scorer:
        from lightgbm import Dataset, train

        options = {"max_depth": depth, "num_leaves": 2**depth, "min_data_in_leaf": 1}
        options |= {"objective": "binary", "verbose": -1}
        return train(options, Dataset(x, labels), num_boost_round=1).predict

    def sklearn() -> Scorer:
        from sklearn.tree import DecisionTreeClassifier

        fit = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(x, labels)
        return lambda rows: fit.predict_proba(rows)[:, 1]

    peers = (Peer("LightGBM", "lightgbm", lightgbm), Peer("scikit-learn", "sklearn", sklearn))
    return Job(ours, peers if depth <= 8 and rows <= ROWS else (), test_auc, tolerance=0.003)


def boosting(rows: int) -> Job:
    x, labels, test_auc = task(rows)
    data = on_device(x, labels)

    def ours() -> Scorer:
        fit = fit_boosting(jax.random.key(0), *data, trees=160, depth=4, rate=0.13, columns=1)
        return jax.block_until_ready(fit.model)

    def lightgbm() -> Scorer:
        from lightgbm import Dataset, train

        return train({"objective": "binary", "verbose": -1}, Dataset(x, labels)).predict

    return Job(ours, (Peer("LightGBM", "lightgbm", lightgbm),), test_auc, tolerance=0.003)


def settings() -> Job:
    x, labels, test_auc = task(10_000, 20)
    rates, penalties = (a.ravel() for a in np.meshgrid([0.03, 0.05, 0.07, 0.1], [1.0, 3, 10, 30]))

    @jax.jit
    @jax.vmap
    def models(rate: float, l2: float) -> Scorer:
        return fit_boosting(jax.random.key(0), x, labels, trees=200, rate=rate, l2=l2).model

    def catboost() -> Scorer:
        from catboost import CatBoostClassifier

        fixed = {"iterations": 200, "verbose": False, "allow_writing_files": False}
        fits = [
            CatBoostClassifier(learning_rate=rate, l2_leaf_reg=l2, **fixed).fit(x, labels)
            for rate, l2 in zip(rates, penalties, strict=True)
        ]
        return lambda rows: np.stack([fit.predict(rows, "RawFormulaVal") for fit in fits])

    peer = Peer("CatBoost", "catboost", catboost)
    return Job(partial(models, rates, penalties), (peer,), lambda s: test_auc(s).mean(), 0.01)


def forest() -> Job:
    x, labels, test_auc = task(30_000, 20)

    def sklearn() -> Scorer:
        from sklearn.ensemble import RandomForestClassifier

        fit = RandomForestClassifier(n_jobs=-1, random_state=0).fit(x, labels)
        return lambda rows: fit.predict_proba(rows)[:, 1]

    def ours() -> Scorer:
        return fit_forest(jax.random.key(0), x, labels).model

    return Job(ours, (Peer("scikit-learn", "sklearn", sklearn),), test_auc, tolerance=0.006)


JOBS = {
    "boosting, 160 trees, 1e6 x 32": partial(boosting, 10**6),
    "boosting, 16 settings of 200 trees, 1e4 x 20": settings,
    "forest, 100 trees, 3e4 x 20": forest,
    "depth-8 tree, 4e5 x 24": partial(tree, 8, 400_000, 24),
    "depth-8 tree, 5e5 x 32": partial(tree, 8),
    "depth-8 tree, 5e6 x 32": partial(tree, 8, 10 * ROWS),
    "depth-20 tree, 5e5 x 32": partial(tree, 20),
}
