"""NumPy keeps only the corners of the curve, for one vector of weights or for a stack."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from jaxclf import metrics
from tests.support import assert_close


@pytest.mark.parametrize("dtype", [None, np.float32, np.float64])
def test_the_corners_give_scikit_learns_areas(dtype):
    rng = np.random.default_rng(0)
    for distinct in 1, 3, 20, 40, 1000:
        scores, labels = np.float32(rng.integers(distinct, size=60) - 9), np.arange(60) % 4 == 0
        weights = dtype and dtype(rng.random(60) * (rng.random(60) > 0.2))
        pairs = (
            (metrics.roc_auc, roc_auc_score),
            (metrics.average_precision, average_precision_score),
        )
        for ours, peer in pairs:
            expected = peer(labels, np.float64(scores), sample_weight=dtype and np.float64(weights))
            assert_close(ours(scores, labels, weights=weights), expected, 1e-12)
            stack = np.ones((2, 60)) if dtype is None else np.stack([weights, 2 * weights])
            assert_close(ours(scores, labels, weights=stack), np.full(2, expected), 1e-12)
