import jax
import numpy as np

from jaxclf._core.backend import ratio


def test_a_ratio_is_numpys_quotient_at_the_edges_and_has_its_derivative():
    values = np.float32([0, 1, -3, 41, 1e-30, 1e30, np.inf, np.nan])
    part, whole = np.meshgrid(values, values)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(jax.jit(ratio)(part, whole), part / whole)
    assert jax.jit(jax.grad(ratio, (0, 1)))(3.0, 4.0) == (1 / 4, -3 / 16)


def test_a_ratio_is_exact_over_a_constant():
    counts = np.arange(42, dtype=np.float32)
    np.testing.assert_array_equal(jax.jit(lambda a: ratio(a, 41))(counts), counts / 41)
