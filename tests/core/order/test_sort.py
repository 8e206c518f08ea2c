import re

import jax
import numpy as np
import pytest

from jaxclf._core.order import order_keys, sort_by_key

DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "constant": lambda rng, shape: np.ones(shape),
    "clustered": lambda rng, shape: (
        1 + rng.random(shape) * 1e-5 + (rng.random(shape) < 0.01) * 1e30
    ),
    "extreme": lambda rng, shape: rng.choice([-np.inf, -0.0, 0.0, np.inf], shape),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(501,), (70_001,), (2, 20_011)])
@pytest.mark.parametrize("route", ["host", "traced"])
def test_every_route_sorts(route, shape, dtype):
    def order_of(scores):
        return sort_by_key(order_keys(scores))[1]

    for draw in DISTRIBUTIONS.values():
        scores = draw(np.random.default_rng(0), shape).astype(dtype)
        with jax.enable_x64(dtype is np.float64):
            order = np.asarray((jax.jit(order_of) if route == "traced" else order_of)(scores))
        assert (np.sort(order) == np.arange(shape[-1])).all()
        np.testing.assert_array_equal(np.take_along_axis(scores, order, -1), np.sort(scores))


@pytest.mark.parametrize("draw", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_flags_travel_with_their_keys(draw):
    rng = np.random.default_rng(0)
    keys, flags = order_keys(draw(rng, 70_001).astype(np.float32)), rng.random(70_001) < 0.3
    order = np.lexsort([flags, keys])
    np.testing.assert_equal(sort_by_key(keys, flags), (keys[order], flags[order]))


def test_the_radix_sort_updates_its_counters_in_place():
    # A copy for each row would make it hundreds of times slower.
    program = jax.jit(sort_by_key).lower(np.zeros(70_001, np.int32)).compile().as_text()
    bodies = [
        part
        for part in program.split("\n\n")
        if re.search(rf"body={re.escape(part.split(' ')[0])}\b", program) and part.strip()
    ]
    assert any("s32[65536]" in body for body in bodies)
    assert not any(re.search(r"s32\[65536\]\S* copy\(", body) for body in bodies)
