import jax
import pytest

# Collected for doctests, a module that skips would stay half imported for the tests that use it.
collect_ignore = ["nnx_modules.py"]


@pytest.fixture
def lenient():
    """Flax and Equinox mix ranks and dtypes in their own layers."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
