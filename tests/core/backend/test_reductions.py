"""Reductions that compile to one kernel."""

import jax
import numpy as np
import pytest

from jaxclf._core.backend import all_of, any_of, totals


@pytest.mark.parametrize("width", [0, 1, 100])
def test_any_and_all_are_numpys(width):
    first = np.arange(width) == 0
    masks = np.stack([first, first[::-1], ~first, first & ~first, first | ~first])
    some, every = jax.jit(lambda masks: (any_of(masks), all_of(masks)))(masks)
    np.testing.assert_array_equal(some, masks.any(axis=1))
    np.testing.assert_array_equal(every, masks.all(axis=1))


@pytest.mark.parametrize("length", [1024, 10**6])
def test_totals_do_not_drift(length):
    terms = np.full(length, 0.1, np.float32), np.arange(length, dtype=np.float32)
    expected = [term.sum(dtype=float) for term in terms]
    np.testing.assert_allclose(jax.jit(totals)(*terms), expected, rtol=2e-5)
