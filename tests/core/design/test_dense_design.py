import jax
import numpy as np

from jaxclf._core.backend import TileCells
from jaxclf._core.backend._tiles import Budget
from jaxclf._core.design import DenseDesign
from tests.support import assert_close


def test_products_count_each_row_once_where_tiles_overlap(monkeypatch):
    monkeypatch.setattr(TileCells, "DESIGN", Budget(128, 128))
    rng = np.random.default_rng(0)
    x, live = rng.standard_normal((101, 3), np.float32), rng.random(101) < 0.9
    values, theta = rng.random(101, np.float32), np.float32([1, -2, 3, 0.5])

    @jax.jit
    def products(x, live):
        design = DenseDesign.of(x, live, np.zeros(3, np.float32), np.float32(1))
        return design.scale, design.scores(theta), design.transposed_times(values)

    scale, *found = products(x, live)
    matrix = np.column_stack([x / np.asarray(scale), np.ones(101)]) * live[:, None]
    assert_close(found, (matrix @ theta, values @ matrix), 1e-5)
