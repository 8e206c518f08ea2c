"""Newton steps for a batch of small logistic problems, such as the rows of a factorisation."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def solve_batch(matrices: jax.Array, vectors: jax.Array) -> jax.Array:
    """Solve positive definite systems `(batch, d, d)` for `(batch, d)`, by Gauss-Jordan.

    The batch goes last, so that each elimination is plain vector arithmetic on any device.
    """
    size = vectors.shape[1]
    # A little more on the diagonal keeps pivots positive where rounding swamps the penalty.
    lift = 1 + 8 * jnp.finfo(vectors.dtype).eps * jnp.eye(size, dtype=vectors.dtype)
    system = jnp.concatenate([matrices * lift[None], vectors[..., None]], axis=2)

    def lines(system: jax.Array, pivot: Any) -> tuple[jax.Array, jax.Array]:
        return system[pivot] / system[pivot, pivot][None], system[:, pivot]

    # With the pivot's row and column read a step ahead, XLA updates the system in place.
    def eliminate(pivot: jax.Array, state: tuple) -> tuple:
        system, row, column = state
        system = lax.dynamic_update_index_in_dim(
            system - column[:, None] * row[None], row, pivot, 0
        )
        return system, *lines(system, jnp.minimum(pivot + 1, size - 1))

    system = system.transpose(1, 2, 0)
    return lax.fori_loop(0, size, eliminate, (system, *lines(system, 0)))[0][:, -1].T


def safe_length(reach: jax.Array, relaxation: Any = 1) -> jax.Array:
    """How much of a Newton step to take if, taken whole, it moves no log-odds more than `reach`.

    The logistic loss's third derivative is no larger than its second, so at length t the
    curvature has grown at most `exp(t * reach)`-fold. Integrating that twice shows that this length
    lowers the objective for any `relaxation` up to 2. No line search is needed, and no comparison
    of two rounded sums. Near the optimum the length tends to `relaxation`.
    """
    reach = jnp.maximum(reach, 1e-6)
    return jnp.log1p(relaxation * reach) / reach
