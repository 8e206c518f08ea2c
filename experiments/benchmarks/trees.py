"""One tree beside LightGBM and scikit-learn, binning included, to the same test AUC."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from experiments.benchmarks.harness import Job, Peer
from jaxclf.metrics import roc_auc
from jaxclf.scorers import fit_tree

ROWS, TEST_ROWS, COLUMNS = 500_000, 100_000, 32

Scorer = Callable[[np.ndarray], np.ndarray]


def interacting_rows(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal float32 columns, and labels whose log-odds bend and multiply some of them."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, COLUMNS), np.float32)
    log_odds = x[:, 0] + x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.3 * x[:, 3:8].sum(axis=1)
    return x, rng.logistic(size=rows) < log_odds


def tree(depth: int, rows: int = ROWS) -> Job:
    (x, test_x), (labels, test_labels) = (
        np.split(array, [rows]) for array in interacting_rows(rows + TEST_ROWS)
    )

    def ours() -> Scorer:
        return jax.block_until_ready(fit_tree(x, labels, max_depth=depth).model)

    def lightgbm() -> Scorer:
        from lightgbm import Dataset, train

        options = {"max_depth": depth, "num_leaves": 2**depth, "min_data_in_leaf": 1}
        options |= {"objective": "binary", "verbose": -1}
        return train(options, Dataset(x, labels), num_boost_round=1).predict

    def sklearn() -> Scorer:
        from sklearn.tree import DecisionTreeClassifier

        fit = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(x, labels)
        return lambda rows: fit.predict_proba(rows)[:, 1]

    def test_auc(scorer: Scorer) -> float:
        return float(roc_auc(scorer(test_x), test_labels))

    peers = (Peer("LightGBM", "lightgbm", lightgbm), Peer("scikit-learn", "sklearn", sklearn))
    return Job(ours, peers if depth <= 8 and rows <= ROWS else (), test_auc, tolerance=0.003)


JOBS = {
    "depth-8 tree, 5e5 x 32": partial(tree, 8),
    "depth-8 tree, 5e6 x 32": partial(tree, 8, 10 * ROWS),
    "depth-20 tree, 5e5 x 32": partial(tree, 20),
}
