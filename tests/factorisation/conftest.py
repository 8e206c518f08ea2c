import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def _compile_quickly():
    """Compiling is nearly all of these tests' time. The doctests run the optimised code."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
