import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclf._core.backend import fold_tiles, host_tiles, map_rows, map_tiles
from jaxclf._core.backend._tiles import Budget

VALUES = np.random.default_rng(0).integers(100, size=(23, 2), dtype=np.int32)


@pytest.mark.parametrize("most", [1, 5, 22, 23, 99])
def test_tiles_count_each_row_once_and_keep_their_order(most):
    def run(values):
        def visit(tile):
            own = tile.own(jnp.ones(tile.size, bool))
            return tile.of(values).sum(axis=0, where=own[:, None]), 2 * tile.of(values)

        return *map_tiles(visit, len(values), most), map_rows(
            jnp.sum, values, Budget(most, most), 1
        )

    expected = VALUES.sum(axis=0), 2 * VALUES, VALUES.sum(axis=1)
    np.testing.assert_equal(jax.device_get(jax.jit(run)(VALUES)), expected)
    joined = np.concatenate([VALUES[tile] for tile in host_tiles(23, 2, 2 * most)])
    np.testing.assert_equal(joined, VALUES)


def test_a_fold_takes_traced_bounds():
    def total(start, stop):
        def add(tile, total):
            return total + tile.rows().sum(where=tile.rows() < stop)

        return fold_tiles(add, jnp.int32(0), stop, 4, start)

    for start, stop in (0, 0), (3, 4), (2, 19):
        assert jax.jit(total)(start, stop) == sum(range(start, stop))


@pytest.mark.parametrize(("platform", "size"), [("cpu", 17), ("cuda", 1234), ("tpu", 1234)])
def test_a_tile_is_sized_for_the_platform_that_it_is_lowered_for(platform, size):
    def program(x):
        return Budget(17, 1234).tile(lambda cells: cells, lambda rows: jnp.full(rows, x).sum())

    text = jax.export.export(jax.jit(program), platforms=[platform])(1.0).mlir_module()
    assert [each for each in (17, 1234) if f"tensor<{each}xf32>" in text] == [size]
