"""The games. Each gives the discriminator's and the generator's loss, from the two sets of scores.

Real examples are the positives, and generated ones the negatives.
"""

import jax
import jax.numpy as jnp

from jaxclf.losses import auc_loss, hinge_loss, logistic_loss

Losses = tuple[jax.Array, jax.Array]


def labelled(positives: jax.Array, negatives: jax.Array) -> tuple[jax.Array, jax.Array]:
    scores = jnp.concatenate([positives, negatives])
    return scores, jnp.arange(len(scores)) < len(positives)


def _all(scores: jax.Array, label: bool) -> jax.Array:
    return logistic_loss(scores, jnp.full(scores.shape, label))


def minimax(real: jax.Array, fake: jax.Array) -> Losses:
    return 2 * logistic_loss(*labelled(real, fake)), -_all(fake, False)


def non_saturating(real: jax.Array, fake: jax.Array) -> Losses:
    return 2 * logistic_loss(*labelled(real, fake)), _all(fake, True)


def hinge(real: jax.Array, fake: jax.Array) -> Losses:
    return 2 * hinge_loss(*labelled(real, fake)), -fake.mean()


def relativistic(real: jax.Array, fake: jax.Array) -> Losses:
    return _all(real - fake, True), _all(real - fake, False)


def auc(real: jax.Array, fake: jax.Array) -> Losses:
    return (
        auc_loss(*labelled(real, fake), surrogate="logistic"),
        auc_loss(*labelled(fake, real), surrogate="logistic"),
    )


GAMES = {game.__name__: game for game in (minimax, non_saturating, hinge, relativistic, auc)}
