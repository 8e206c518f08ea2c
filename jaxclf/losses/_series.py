"""The tail of the softplus, `log(1 + exp(-|x|))`, and its derivatives, summed over many x.

Each is a short polynomial in `exp(-|x|)`. Every power of that is a running sum which decays across
the gaps between sorted points, so all pairs cost one pass.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from jaxclf._core.backend import loop_on_cpu

_TERMS = {4: 8, 8: 20}
"""By the float's bytes. The relative error falls by 5.8 with each term."""


@functools.cache
def _coefficients(derivative: int, terms: int) -> np.ndarray:
    """Those of `e, e**2, ...` in the tail's derivative at `x = -log(e) > 0`."""
    # These nodes include both ends, so ties and far pairs are exact.
    e = np.maximum((chebyshev.chebpts2(terms) + 1) / 2, 1e-300)
    in_sigmoid = Polynomial([0, -1])
    for _ in range(derivative - 1):
        in_sigmoid = in_sigmoid.deriv() * Polynomial([0, -1, 1])
    tail = in_sigmoid(e / (1 + e)) if derivative else np.log1p(e)
    return Chebyshev.fit(e, tail / e, terms - 1).convert(kind=Polynomial).coef


def tails_ahead(
    gaps: jax.Array, mass: jax.Array, derivatives: tuple[int, ...], *, transposable: bool
) -> jax.Array:
    """`(derivatives, n)`: for each point, the sum of `mass * tail(distance)` over later points.

    `gaps[i]` parts point i from the next. The result is linear in `mass`.
    """
    terms = _TERMS[mass.dtype.itemsize]
    coefficients = np.array([_coefficients(order, terms) for order in derivatives], mass.dtype)
    loop = functools.partial(_in_a_loop, coefficients)
    if not transposable:
        # Batched, the loop would no longer be tiny. But JAX cannot transpose this rule.
        loop = jax.custom_batching.sequential_vmap(loop)
    tree = functools.partial(_in_a_tree, coefficients)
    return loop_on_cpu(loop, tree, gaps, jnp.pad(mass[1:], (0, 1)))


def _in_a_tree(coefficients: np.ndarray, gaps: jax.Array, next_mass: jax.Array) -> jax.Array:
    rates = -np.arange(1, coefficients.shape[1] + 1, dtype=gaps.dtype)[None]

    def join(far: tuple, near: tuple) -> tuple:
        return far[0] + near[0], near[1] + far[1] * jnp.exp(near[0] * rates)

    alone = next_mass[:, None] * jnp.exp(gaps[:, None] * rates)
    _, sums = lax.associative_scan(join, (gaps[:, None], alone), reverse=True)
    return jnp.matmul(coefficients, sums.T, precision="highest")


def _in_a_loop(coefficients: np.ndarray, gaps: jax.Array, next_mass: jax.Array) -> jax.Array:
    """From the last row to the first: add the next row's mass, and decay across the gap.

    So many roundings would add up, so the state holds the sums and what they lost, as in Kahan's
    sum. That works for a slight decay, which is subtracted. A steep one multiplies, and soon
    forgets.
    """
    lanes, zeros = np.arange(coefficients.shape[1]), jnp.zeros(coefficients.shape[1], gaps.dtype)

    def step(state: tuple, row: tuple) -> tuple[tuple, jax.Array]:
        (sums, lost), (steep, slight, mass) = state, row
        factors = _powers(steep, lanes)
        rates = (lanes + 1).astype(sums.dtype) * slight
        decay = rates * (1 - rates * (1 / 2 - rates * (1 / 6)))
        kept, change = sums * factors, (lost + mass) * factors - (sums + mass) * decay
        sums = kept + change
        return (sums, change - (sums - kept)), (coefficients * sums[None]).sum(axis=1)

    is_slight = gaps < float(jnp.finfo(gaps.dtype).eps) ** (1 / 3)
    rows = jnp.where(is_slight, 1, jnp.exp(-gaps)), jnp.where(is_slight, gaps, 0), next_mass
    return lax.scan(step, (zeros, zeros), rows, reverse=True)[1].T


def _powers(base: jax.Array, lanes: np.ndarray) -> jax.Array:
    """`base ** (lanes + 1)`, by squaring. An exp in each lane would triple a loop's time."""
    powers = base
    for bit in range(int(lanes.max()).bit_length()):
        powers, base = powers * jnp.where(lanes >> bit & 1, base, 1), base * base
    return powers
