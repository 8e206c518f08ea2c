"""How often do 95% intervals hold the true AUC? 1,000 simulations with 100 positives."""

from functools import partial

import jax
import numpy as np
from scipy.stats import norm

from experiments.display import print_table
from jaxclf import Interval, metrics, uncertainty

LABELS = np.arange(1000) < 100


def resampled(method: str, scores: np.ndarray) -> Interval:
    def one(pair: tuple) -> Interval:
        return uncertainty.bootstrap(pair[0], metrics.roc_auc, pair[1], LABELS, method=method)

    return jax.lax.map(one, (jax.random.split(jax.random.key(0), len(scores)), scores))


METHODS = {
    "DeLong": partial(uncertainty.delong, labels=LABELS),
    "DeLong, logit": partial(uncertainty.delong, labels=LABELS, logit=True),
    "Percentile": partial(resampled, "percentile"),
    "BCa": partial(resampled, "bca"),
}


def coverage(auc: float) -> list[str]:
    means = 2**0.5 * norm.ppf(auc) * LABELS
    scores = np.random.default_rng(0).normal(means, size=(1000, len(LABELS)))
    intervals = [method(np.float32(scores)) for method in METHODS.values()]
    return [f"{auc}", *(f"{np.mean((i.low <= auc) & (auc <= i.high)):.1%}" for i in intervals)]


def clustered_coverage(auc: float) -> list[str]:
    """200 patients with 5 images each, a tenth ill. Half of a score's variance is its patient's."""
    rng, patients = np.random.default_rng(0), np.arange(len(LABELS)) // 5
    noise = rng.normal(size=(1000, 200))[:, patients] + rng.normal(size=(1000, len(LABELS)))
    scores = 2**0.5 * norm.ppf(auc) * LABELS + noise / 2**0.5
    options = [{}, {"groups": patients}, {"groups": patients, "logit": True}]
    intervals = [uncertainty.delong(scores, LABELS, **each) for each in options]
    return [f"{auc}", *(f"{np.mean((i.low <= auc) & (auc <= i.high)):.1%}" for i in intervals)]


if __name__ == "__main__":
    print_table(["True AUC", *METHODS], map(coverage, (0.75, 0.95)))
    titles = ["True AUC, in clusters", "DeLong", "With groups", "With groups, logit"]
    print_table(titles, map(clustered_coverage, (0.75, 0.95)))
