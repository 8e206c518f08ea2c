"""NumPy's kernels beside JAX's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclf._core.backend import ascending, indexed, round_mantissa, searchsorted, smallest

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
ROWS, SORTED = np.int32([3, -1, 9, 0]), np.int32([0, 0, 2, 7])


@pytest.mark.parametrize(
    "use",
    [
        lambda at: at[ROWS].get(),
        lambda at: at[ROWS, SORTED].get(),
        lambda at: at[ROWS, SORTED].get(mode="fill", fill_value=-5),
        lambda at: at[ROWS[1:]].set(-TABLE[1:], mode="drop"),
        lambda at: at[ROWS].add(TABLE, mode="drop"),
        lambda at: at[ROWS[:, None], SORTED[None]].add(1, mode="drop"),
        lambda at: at[SORTED].add(TABLE, mode="drop", indices_are_sorted=True),
        lambda at: at[SORTED + 9].add(TABLE, mode="drop", indices_are_sorted=True),
        lambda at: at[SORTED[:3]].max(TABLE[:0:-1]),
    ],
)
def test_an_index_does_what_it_does_in_jax_and_spares_the_array(use):
    table = TABLE.copy()
    np.testing.assert_array_equal(use(indexed(table)), use(jnp.asarray(TABLE).at))
    np.testing.assert_array_equal(table, TABLE)


@pytest.mark.parametrize("distinct", [3, 10**6])
def test_the_smallest_come_as_from_a_stable_sort(distinct):
    values = np.float32(np.random.default_rng(0).integers(distinct, size=(9, 40)))
    values[0, 2:] = np.inf if distinct == 3 else values[0, 2:]
    for count in 1, 7, 40:
        order = np.argsort(values, kind="stable")[:, :count]
        np.testing.assert_equal(smallest(values, count), (np.sort(values)[:, :count], order))


@pytest.mark.parametrize("width", [32, 33, 65])
def test_xla_orders_rows_of_any_width(width):
    values = np.random.default_rng(0).integers(9, size=(5, width), dtype=np.int32)
    least, places = jax.jit(smallest, static_argnums=1)(np.float32(values), 7)
    np.testing.assert_array_equal(places, np.argsort(values, kind="stable")[:, :7])
    np.testing.assert_array_equal(least, np.sort(values)[:, :7])
    np.testing.assert_array_equal(jax.jit(ascending)(values), np.sort(values))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [0, 1, 7, 8, 9])
def test_a_search_finds_what_numpy_does(side, length):
    values = np.sort(np.random.default_rng(length).integers(5, size=length, dtype=np.int32))
    targets = np.arange(-1, 7, dtype=np.int32).reshape(2, 4)
    found = searchsorted(jnp.asarray(values), targets, side)
    np.testing.assert_array_equal(found, np.searchsorted(values, targets, side))


@pytest.mark.parametrize("bits", [0, 40])
def test_mantissas_round_as_in_xla(bits):
    values = np.append(
        np.random.default_rng(0).random(99), [0, np.inf, 1.5, 3, 1 + 2**-41, 1 + 3 * 2**-41]
    )
    with jax.enable_x64(True):
        np.testing.assert_array_equal(
            round_mantissa(values, bits), jax.lax.reduce_precision(values, 11, bits)
        )
