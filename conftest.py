"""Every test and doctest runs with JAX at its strictest."""

from collections.abc import Iterator

import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")


@pytest.fixture(params=[False, True], ids=["host", "traced"])
def traced(request: pytest.FixtureRequest) -> bool:
    return request.param


@pytest.fixture(scope="module")
def quick_compile() -> Iterator[None]:
    """For tests whose programs take far longer to optimise than to run. Doctests do not use it."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
