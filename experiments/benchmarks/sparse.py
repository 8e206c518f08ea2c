"""Wide, sparse logistic regression beside scikit-learn, to the same objective."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from experiments.benchmarks.harness import Job, Peer
from jaxclf.scorers import fit_logistic

ENTRIES = 20


def sparse_rows(rows: int, columns: int, skew: float) -> tuple[csr_array, np.ndarray]:
    """A row has one normal entry in each of 20 fields. With skew, a few columns get most."""
    rng, width = np.random.default_rng(0), columns // ENTRIES
    indices = (rng.random((rows, ENTRIES), np.float32) ** skew * width).astype(np.int32)
    indices += np.arange(ENTRIES, dtype=np.int32) * width
    values = rng.standard_normal(rows * ENTRIES, np.float32)
    starts = np.arange(rows + 1, dtype=np.int32) * ENTRIES
    x = csr_array((values, indices.ravel(), starts), (rows, columns))
    return x, rng.logistic(size=rows) < x @ rng.standard_normal(columns, np.float32) / 2


def logistic(rows: int, skew: float) -> Job:
    x, labels = sparse_rows(rows, 10**5, skew)

    def ours() -> tuple:
        model = fit_logistic(x, labels).model
        return model.coef, model.intercept

    def sklearn() -> tuple:
        from sklearn.linear_model import LogisticRegression

        # Its fastest way to within 1e-6: lbfgs and liblinear take twice as long or more.
        fit = LogisticRegression(solver="newton-cg", tol=1e-6).fit(x, labels)
        return fit.coef_[0], fit.intercept_[0]

    def objective(answer: Any) -> float:
        coef, intercept = (np.asarray(part, float) for part in answer)
        scores = x @ coef + intercept
        return np.logaddexp(0, np.where(labels, -scores, scores)).sum() + coef @ coef / 2

    peers = (Peer("scikit-learn", "sklearn", sklearn),)
    return Job(ours, peers if rows <= 10**6 else (), objective)


JOBS = {
    "sparse logistic, 1e6 x 1e5, even columns": partial(logistic, 10**6, 1),
    "sparse logistic, 1e6 x 1e5, skewed columns": partial(logistic, 10**6, 4),
    "sparse logistic, 1e7 x 1e5, even columns": partial(logistic, 10**7, 1),
}
