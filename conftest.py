"""Every test and doctest runs with JAX at its strictest."""

import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")


@pytest.fixture(params=[False, True], ids=["host", "traced"])
def traced(request: pytest.FixtureRequest) -> bool:
    return request.param
