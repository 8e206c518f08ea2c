"""Logistic regression beside glum and scikit-learn, to the same objective."""

from functools import partial
from typing import Any

import numpy as np

from experiments.benchmarks.harness import Job, Peer, on_device
from jaxclf.scorers import fit_logistic


def correlated_rows(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal float32 columns, each correlated 0.9 with the one before, and logistic labels."""
    rng = np.random.default_rng(0)
    coef = 0.2 * rng.standard_normal(columns, np.float32)
    x = rng.standard_normal((rows, columns), np.float32)
    for block in np.array_split(x, rows // 5000):
        for column in range(1, columns):
            block[:, column] = 0.9 * block[:, column - 1] + 0.19**0.5 * block[:, column]
    return x, rng.logistic(size=rows) < x @ coef


def logistic(rows: int) -> Job:
    x, labels = correlated_rows(rows, 100)
    data = on_device(x, labels)

    def ours() -> tuple:
        model = fit_logistic(*data, l2=1.0).model
        return model.coef, model.intercept

    def glum() -> tuple:
        from glum import GeneralizedLinearRegressor

        fit = GeneralizedLinearRegressor(family="binomial", alpha=1 / rows, l1_ratio=0)
        return fit.fit(x, labels).coef_, fit.intercept_

    def sklearn() -> tuple:
        from sklearn.linear_model import LogisticRegression

        # Its fastest solver here: lbfgs and newton-cg take about four times as long.
        fit = LogisticRegression(solver="newton-cholesky").fit(x, labels)
        return fit.coef_[0], fit.intercept_[0]

    def objective(answer: Any) -> float:
        coef, intercept = (np.asarray(part, float) for part in answer)
        scores = np.einsum("nd,d->n", x, coef, dtype=float) + intercept
        return np.logaddexp(0, np.where(labels, -scores, scores)).sum() + coef @ coef / 2

    peers = (Peer("glum", "glum", glum), Peer("scikit-learn", "sklearn", sklearn))
    return Job(ours, peers if rows <= 500_000 else (), objective, input_bytes=x.nbytes)


JOBS = {
    "logistic regression, 5e5 x 100": partial(logistic, 500_000),
    "logistic regression, 5e6 x 100": partial(logistic, 5_000_000),
}
