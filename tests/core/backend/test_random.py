"""NumPy draws what `jax.random` draws."""

import jax
import numpy as np
import pytest

from jaxclf._core.backend import in_host_memory, move, random_bits, random_normal, split_key

KEYS = [0, 2**31 - 1, 123_456_789]


@pytest.mark.parametrize(
    "draw",
    [
        lambda key: split_key(key, 5),
        lambda key: random_bits(key, ()),
        lambda key: random_bits(key, (3, 7)),
    ],
)
def test_integers_are_equal(draw):
    for seed in KEYS:
        key = jax.random.split(jax.random.key(seed))[1]
        np.testing.assert_array_equal(draw(move(key, np)), move(draw(key), np), strict=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_normal_numbers_differ_by_rounding(dtype, tolerance):
    with jax.enable_x64(dtype is np.float64):
        key = jax.random.key(7)
        actual = random_normal(move(key, np), (100, 50), dtype)
        expected = np.asarray(jax.random.normal(key, (100, 50), dtype))
    np.testing.assert_allclose(actual, expected, rtol=tolerance, strict=True)


def test_other_generators_stay_in_jax():
    assert in_host_memory(jax.random.key(0))
    assert not in_host_memory(jax.random.key(0, impl="rbg"))
    with jax.threefry_partitionable(False):
        assert not in_host_memory(jax.random.key(0))
