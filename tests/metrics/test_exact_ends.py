"""A perfect result is exactly 1 or 0, though XLA divides by multiplying with a reciprocal."""

import jax
import numpy as np
import pytest

from jaxclf import metrics, uncertainty

SCORES = np.linspace(0.99, 0.01, 100, dtype=np.float32)
LABELS = np.arange(100) < np.arange(1, 100)[:, None]


def ones(labels, weights):
    rows, decided = {"weights": weights}, labels.astype(np.float32)
    counts = metrics.confusion(decided, labels, threshold=0.5, **rows)
    curve = metrics.confusion_curve(SCORES, labels, **rows)
    return {
        "roc_auc": metrics.roc_auc(SCORES, labels, **rows),
        "disagreement": metrics.pairwise_disagreement(-SCORES, labels, **rows),
        "average_precision": metrics.average_precision(SCORES, labels, **rows),
        "mcclish": metrics.partial_auc(SCORES, labels, max_fpr=0.3, mcclish=True, **rows),
        "grouped_auc": metrics.grouped_auc(SCORES, labels, groups=np.zeros(100, int), **rows),
        "delong": uncertainty.delong(SCORES, labels, **rows).estimate,
        "brier_score": 1 - metrics.brier_score(decided, labels, **rows),
        "ks": curve.ks,
        "last_fpr": curve.confusion.fpr[..., -1],
        "histogram": metrics.score_histogram(decided, labels, bits=6, **rows).roc_auc().high,
    } | {rate: getattr(counts, rate) for rate in ("accuracy", "tpr", "ppv", "f1", "mcc")}


@pytest.mark.parametrize("weights", [None, np.float32(np.random.default_rng(0).random(100))])
@pytest.mark.parametrize(
    "transform",
    [
        lambda function: function,
        pytest.param(lambda f: jax.jit(jax.vmap(f, (0, None))), marks=pytest.mark.release),
    ],
)
def test_perfect_results_are_exact(transform, weights):
    found = transform(ones)(LABELS, weights)
    assert [name for name, values in found.items() if np.any(np.asarray(values) != 1)] == []


def test_the_compiled_auc_of_a_perfect_ranking_is_1():
    compiled = jax.jit(metrics.roc_auc)
    assert {float(compiled(SCORES, labels)) for labels in LABELS} == {1}
    assert {float(compiled(-SCORES, labels)) for labels in LABELS} == {0}
