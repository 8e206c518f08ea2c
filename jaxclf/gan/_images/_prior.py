"""Where the codes of new images come from: a mixture of Gaussians, whose size is fixed."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import dot, eigh, without_derivative
from jaxclf._core.base import Array

_COMPONENTS, FEWEST_IMAGES = 64, 5
_ROUNDS, _FLOW_STEPS = 30, 12
_NO_DERIVATIVE = (
    "Samples of images have no derivative in the prior of their codes, nor in the run that fitted "
    "it. Differentiate them in the noise or the decoder, or the run's `losses`."
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Prior:
    """Each component is a cluster of the training images' codes. An unused one is all zeros."""

    shares: jax.Array
    """`(classes, components)`, with one row for a GAN without classes."""
    means: jax.Array
    covariances: jax.Array

    def codes(self, noise: jax.Array, labels: jax.Array, spread: jax.Array) -> jax.Array:
        """Carry standard normal noise smoothly onto the mixture, widened by `spread`.

        The noise follows the flow under which `cos(angle) * noise + sin(angle) * code` keeps its
        distribution as the angle opens. For Gaussians that flow has a closed form.
        """
        wide = jnp.promote_types(noise.dtype, np.float32)
        covariances = without_derivative(self.covariances.astype(wide), _NO_DERIVATIVE)
        variances, axes = lax.map(eigh, covariances)
        variances = jnp.maximum(variances, 0)[None] + spread.astype(wide) ** 2
        means = jnp.einsum("kd,kde->ke", self.means.astype(wide), axes)[None]
        log_shares = jnp.log(lax.stop_gradient(self.shares).astype(wide))[labels]

        def velocity(x: jax.Array, angle: jax.Array) -> jax.Array:
            sin, cos = jnp.sin(angle), jnp.cos(angle)
            offsets, widths = (
                jnp.einsum("nd,kde->nke", x, axes) - sin * means,
                cos**2 + sin**2 * variances,
            )
            belonging = jax.nn.softmax(
                log_shares - (offsets**2 / widths + jnp.log(widths)).sum(2) / 2
            )
            own = cos * (means + sin * (variances - 1) / widths * offsets)
            return jnp.einsum("nke,kde->nd", belonging[..., None] * own, axes)

        def midpoint(x: jax.Array, angle: jax.Array) -> tuple[jax.Array, None]:
            return x + step * velocity(x + step / 2 * velocity(x, angle), angle + step / 2), None

        step = np.pi / 2 / _FLOW_STEPS
        return lax.scan(midpoint, noise.astype(wide), step * jnp.arange(_FLOW_STEPS, dtype=wide))[0]


def fit_prior(codes: jax.Array, chosen: jax.Array | None) -> Prior:
    """`chosen` holds one-hot classes, which the clusters keep apart where they can."""
    wide = codes.astype(jnp.promote_types(codes.dtype, np.float32))
    chosen = jnp.ones((len(codes), 1), wide.dtype) if chosen is None else chosen.astype(wide.dtype)
    members = _clusters(jnp.concatenate([wide, codes.shape[1] ** 0.5 * chosen], axis=1))
    weights = members / jnp.maximum(members.sum(axis=1, keepdims=True), 1)
    means = dot(weights, wide)

    def covariance(component: tuple) -> Array:
        centred = wide - component[1][None]
        return dot(centred.T * component[0][None], centred)

    counts = jnp.asarray(dot(members, chosen).T)
    prior = Prior(
        shares=counts / counts.sum(axis=1, keepdims=True),
        means=jnp.asarray(means),
        covariances=lax.map(covariance, (weights, means)),
    )
    return jax.tree.map(lambda leaf: leaf.astype(codes.dtype), prior)


def _clusters(points: jax.Array) -> jax.Array:
    """k-means, as `(components, n)` indicators. A cluster so small as to single images out ends."""
    numbers = jnp.arange(_COMPONENTS)
    first = min(_COMPONENTS, len(points) // FEWEST_IMAGES)

    def nearest(centres: Array, alive: jax.Array) -> jax.Array:
        squares = (centres**2).sum(axis=1, keepdims=True) - 2 * dot(centres, points.T)
        cluster = jnp.where(alive[:, None], squares, jnp.inf).argmin(axis=0)
        return (numbers[:, None] == cluster[None]).astype(points.dtype)

    def improve(turn: jax.Array, members: jax.Array) -> jax.Array:
        sizes = members.sum(axis=1)
        centres = dot(members, points) / jnp.maximum(sizes, 1)[:, None]
        # The limit rises in the last rounds, so that small neighbours merge before they all end.
        fewest = jnp.maximum(FEWEST_IMAGES - (_ROUNDS - 1 - turn), 1).astype(sizes.dtype)
        return nearest(centres, nearest(centres, sizes > 0).sum(axis=1) >= fewest)

    starts = points[np.resize(np.linspace(0, len(points) - 1, first).astype(np.int32), _COMPONENTS)]
    return lax.fori_loop(0, _ROUNDS, improve, nearest(starts, numbers < first))
