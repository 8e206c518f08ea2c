"""One round of the game, and the state that it carries."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxclf._core.backend import divided, is_float
from jaxclf._core.inputs import nan_unless
from jaxclf._core.loop import Cursor, Learner, Outcome, all_finite
from jaxclf.gan._classes import of_class, one_hot, with_class
from jaxclf.gan._games import GAMES, labelled
from jaxclf.gan._gradient_penalty import scores_and_gradient_norms
from jaxclf.gan._images import Reference, is_autoencoder, next_spread
from jaxclf.gan._units import Units
from jaxclf.metrics import roc_auc

_RECONSTRUCTION_WEIGHT = 10


class State(NamedTuple):
    generator: Learner
    discriminator: Learner
    average: Any
    units: Units
    noise_key: jax.Array
    cursor: Cursor
    steps: jax.Array


class Data(NamedTuple):
    x: jax.Array
    """Scaled."""
    penalties: list[jax.Array | None]
    average: jax.Array
    valid: jax.Array
    labels: jax.Array | None
    reference: Reference | None
    """For an `Autoencoder`."""


@dataclasses.dataclass(frozen=True)
class GameStep:
    game: str
    generator_optimizer: optax.GradientTransformation
    discriminator_optimizer: optax.GradientTransformation
    batch_size: int
    discriminator_steps: int
    latent: int
    classes: int | None

    def __call__(self, state: State, data: Data, time: jax.Array) -> Outcome:
        size, turns = self.batch_size, self.discriminator_steps
        key = jax.random.fold_in(
            jax.random.wrap_key_data(state.noise_key, impl="threefry2x32"), time
        )
        noises = jax.random.normal(key, (turns, size, self.latent))
        rows, cursor = state.cursor.draw(
            len(data.x), jnp.arange(turns * size, dtype=jnp.int32), turns * size
        )

        discriminator, generator = state.discriminator, state.generator
        for turn in range(turns):
            own = rows[turn * size : (turn + 1) * size]
            # Each generated example takes a real one's class.
            chosen = one_hot(None if data.labels is None else data.labels[own], self.classes)
            real, noise, chosen = divided((data.x[own], with_class(noises[turn], chosen), chosen))
            fake = _generated(generator.network, real, noise, state.units)
            discriminator, total, (discriminator_loss, scores) = self._discriminator_step(
                discriminator, real, fake, chosen, data
            )

        def objective(network: Any) -> tuple[jax.Array, dict]:
            # The last turn's noise again, so that the compiler shares that forward pass.
            fake = _generated(network, real, noise, state.units)
            loss = GAMES[self.game].generator(
                *(of_class(discriminator.network(each), chosen) for each in (real, fake))
            )
            if not is_autoencoder(network):
                return loss, {"generator_loss": loss}
            # Half of the batch does about as well as all of it.
            error = network.reconstruction_loss(real[::2], noise[::2], state.units.walls)
            losses = {"generator_loss": loss, "reconstruction_loss": error}
            return loss + _RECONSTRUCTION_WEIGHT * error.astype(loss.dtype), losses

        generator, _, losses = generator.descend(self.generator_optimizer, objective)
        latest = generator.evaluated()
        if data.reference is not None:
            spread = next_spread(state.generator.network.spread, fake, real, data.reference)
            network = dataclasses.replace(generator.network, spread=spread)
            generator = generator._replace(network=network)
            latest = dataclasses.replace(latest, spread=spread)
        average = _averaged(state.average, latest, data.average, time)
        losses = {"discriminator_loss": discriminator_loss} | losses
        record = {name: nan_unless(loss, data.valid) for name, loss in losses.items()}
        record["auc"] = roc_auc(*labelled(*scores))
        forgiven = generator.skips_bad_steps or discriminator.skips_bad_steps
        finite = data.valid if forgiven else all_finite(record, total)
        return Outcome(
            State(
                generator,
                discriminator,
                average,
                state.units,
                state.noise_key,
                cursor,
                state.steps + 1,
            ),
            record,
            finite & all_finite(generator.network, discriminator.network),
        )

    def _discriminator_step(
        self,
        discriminator: Learner,
        real: jax.Array,
        fake: jax.Array,
        chosen: jax.Array | None,
        data: Data,
    ) -> tuple:
        def objective(network: Any) -> tuple[jax.Array, tuple]:
            scores, squared_norms = scores_and_gradient_norms(
                network,
                jnp.concatenate([real, fake]),
                None if chosen is None else jnp.tile(chosen, (2, 1)),
            )
            halves = jnp.split(scores, 2)
            total = loss = GAMES[self.game].discriminator(*halves)
            for weight, half in zip(data.penalties, jnp.split(squared_norms, 2), strict=True):
                if weight is not None:
                    total += weight.astype(half.dtype) / 2 * half.mean()
            return total, (loss, halves)

        return discriminator.descend(self.discriminator_optimizer, objective)


def _generated(generator: Any, real: jax.Array, noise: jax.Array, units: Units) -> jax.Array:
    if is_autoencoder(generator):
        return units.clipped(generator.varied(real, noise))
    return units.clipped(generator(noise))


def _averaged(average: Any, latest: Any, decay: jax.Array, time: jax.Array) -> Any:
    """Early on the average is short, so that it soon forgets the first weights."""
    steps = time.astype(decay.dtype)
    share = 1 - jnp.minimum(decay, (1 + steps) / (10 + steps))

    def blend(old: jax.Array, new: jax.Array) -> jax.Array:
        return old + share.astype(old.dtype) * (new - old) if is_float(old) else new

    return jax.tree.map(blend, average, latest)
