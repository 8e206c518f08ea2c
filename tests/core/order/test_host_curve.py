"""NumPy builds the curve a tile at a time, and ties may cross from one tile into the next."""

from functools import partial

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from jaxclf import metrics
from jaxclf._core.backend import host_tiles
from jaxclf._core.order import _curve
from tests.support import assert_close


@pytest.mark.parametrize("tile", [1, 2, 3, 7])
@pytest.mark.parametrize("dtype", [None, np.float32, np.float64])
def test_any_size_of_tile_gives_scikit_learns_areas(monkeypatch, tile, dtype):
    monkeypatch.setattr(_curve, "host_tiles", partial(host_tiles, cells=tile))
    rng = np.random.default_rng(tile)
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
