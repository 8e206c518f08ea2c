"""What each player minimises. Real examples are the positives, and generated ones the negatives."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.losses import auc_loss, hinge_loss, logistic_loss

Payoff = Callable[[jax.Array, jax.Array], jax.Array]


class Game(NamedTuple):
    """Each is a function of the real and the generated examples' scores."""

    discriminator: Payoff
    generator: Payoff


def labelled(positives: jax.Array, negatives: jax.Array) -> tuple[jax.Array, jax.Array]:
    scores = jnp.concatenate([positives, negatives])
    return scores, jnp.arange(len(scores)) < len(positives)


def _all(scores: jax.Array, label: bool) -> jax.Array:
    return logistic_loss(scores, jnp.full(scores.shape, label))


def _log_loss(real: jax.Array, fake: jax.Array) -> jax.Array:
    return 2 * logistic_loss(*labelled(real, fake))


def _all_pairs(high: jax.Array, low: jax.Array) -> jax.Array:
    return auc_loss(*labelled(high, low), surrogate="logistic")


GAMES = {
    "minimax": Game(_log_loss, lambda real, fake: -_all(fake, False)),
    "non_saturating": Game(_log_loss, lambda real, fake: _all(fake, True)),
    "hinge": Game(
        lambda real, fake: 2 * hinge_loss(*labelled(real, fake)), lambda real, fake: -fake.mean()
    ),
    "relativistic": Game(
        lambda real, fake: _all(real - fake, True), lambda real, fake: _all(real - fake, False)
    ),
    "auc": Game(_all_pairs, lambda real, fake: _all_pairs(fake, real)),
}
