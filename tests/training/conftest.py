import jax
import pytest


@pytest.fixture
def lenient():
    """Flax and Equinox mix ranks and dtypes in their own layers."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
