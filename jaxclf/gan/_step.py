"""Each player's step, and the state that they carry."""

import dataclasses
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Bool, Float

from jaxclf._core.backend import divided, is_float
from jaxclf._core.base import Array
from jaxclf._core.inputs import StaticFunction, nan_unless
from jaxclf._core.loop import Cursor, Learner, all_finite, keyed_by_class
from jaxclf.gan._classes import of_class, one_hot
from jaxclf.gan._games import labelled
from jaxclf.gan._gan import GAN, draw_noise, lucky, with_matched_quantiles
from jaxclf.gan._gradient_penalty import scores_and_gradient_norms
from jaxclf.gan._images import Reference, is_autoencoder, next_spread, with_prior
from jaxclf.gan._tables import Schema, TableUnits
from jaxclf.gan._units import Units
from jaxclf.metrics import roc_auc

_RECONSTRUCTION_WEIGHT = 10


class Batch(NamedTuple):
    real: jax.Array
    """Scaled."""
    labels: jax.Array | None
    reference: Reference | None
    """For an `Autoencoder`."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class State:
    """Where a game stands. A `Trainer` takes one to the next, and `train_gan` returns the last.

    Keep it as private as the training data, and share its `model`.

    Attributes:
        generator, discriminator: each has its `network` as it is trained, and `optimizer_state`.
        average: the moving average of the generator.
        steps: how many generator steps have been taken.
        turn: how many discriminator steps have been taken since the last of those.
        schema, shape, latent, classes: those of the `GAN`.
        units, noise_key, cursor, class_shares, images: the data's scaling, the seeds, each class's
            share, and in a loop of your own the training images. Their contents are private.

    >>> import jax
    >>> from jaxclf import gan
    >>> key = jax.random.key(0)
    >>> print(gan.trainer().init(key, gan.init_gan(key, shape=1), [1.0, 2.0]).steps)
    0
    """

    generator: Learner
    discriminator: Learner
    average: Any
    units: Units | TableUnits
    noise_key: jax.Array
    cursor: Cursor
    steps: jax.Array
    turn: jax.Array
    class_shares: jax.Array | None
    images: Batch | None
    schema: Schema | None = dataclasses.field(metadata={"static": True})
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    latent: int = dataclasses.field(metadata={"static": True})
    classes: int | None = dataclasses.field(metadata={"static": True})

    @property
    def model(self) -> GAN:
        """The `GAN` as it stands, whose generator is the moving average."""
        generator = self.average
        if self.images is not None:
            generator = with_prior(generator, self.images.real, self.images.labels, self.classes)
        gan = GAN(
            generator=generator,
            discriminator=self.discriminator.evaluated(),
            units=self.units,
            schema=self.schema,
            shape=self.shape,
            latent=self.latent,
            classes=self.classes,
        )
        return with_matched_quantiles(gan, self.class_shares)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Info:
    """What one step of a GAN's `Trainer` found. A player that did not move leaves None.

    Attributes:
        discriminator_loss: before its update, and without its penalties.
        auc: the discriminator's on that batch.
        generator_loss: in the game, before its update.
        reconstruction_loss: that of the built-in generator of images, and otherwise None.
        diverged: whether a loss or a parameter turned non-finite, where `train_gan` would stop.

    >>> import jax
    >>> from jaxclf import gan
    >>> key, trainer, x = jax.random.key(0), gan.trainer(), [1.0, 2.0]
    >>> state = trainer.init(key, gan.init_gan(key, shape=1), x)
    >>> print(jax.eval_shape(lambda: trainer.generator_step(state, x))[1].discriminator_loss)
    None
    """

    discriminator_loss: Float[jax.Array, ""] | None = None
    auc: Float[jax.Array, ""] | None = None
    generator_loss: Float[jax.Array, ""] | None = None
    reconstruction_loss: Float[jax.Array, ""] | None = None
    diverged: Bool[jax.Array, ""]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rules:
    """What is the same in every step."""

    game: StaticFunction = dataclasses.field(metadata={"static": True})
    generator_optimizer: optax.GradientTransformation = dataclasses.field(metadata={"static": True})
    discriminator_optimizer: optax.GradientTransformation = dataclasses.field(
        metadata={"static": True}
    )
    turns: int = dataclasses.field(metadata={"static": True})
    penalties: list[Array | None]
    average: Array
    valid: Any

    def losses(self, real: jax.Array, fake: jax.Array) -> tuple[jax.Array, jax.Array]:
        both = self.game.function(real, fake)
        if not isinstance(both, tuple | list) or [jnp.shape(each) for each in both] != [(), ()]:
            raise ValueError(
                "`game(real, fake)` must return two means, the discriminator's loss and the "
                f"generator's, not shapes {jax.tree.map(jnp.shape, both)}."
            )
        return nan_unless(both[0], self.valid), nan_unless(both[1], self.valid)

    def diverged(self, learner: Learner, loss: jax.Array) -> jax.Array:
        finite = self.valid if learner.skips_bad_steps else jnp.isfinite(loss)
        return ~(finite & all_finite(learner.network))


class _Drawn(NamedTuple):
    real: jax.Array
    noise: jax.Array
    luck: jax.Array | None
    chosen: jax.Array | None
    """Each generated example takes a real one's class."""


@keyed_by_class
@jax.jit
def discriminator_step(rules: Rules, state: State, batch: Batch) -> tuple[State, Info]:
    return _discriminate(rules, state, _draw(state, batch.real, batch.labels, state.turn))


@keyed_by_class
@jax.jit
def generator_step(rules: Rules, state: State, batch: Batch) -> tuple[State, Info]:
    drawn = _draw(state, batch.real, batch.labels, jnp.maximum(state.turn - 1, 0))
    return _generate(rules, state, drawn, batch.reference)


@keyed_by_class
@jax.jit
def both_steps(rules: Rules, state: State, batch: Batch) -> tuple[State, Info]:
    """The generator reuses the last turn's noise, so that the compiler shares that forward pass."""
    parts = jax.tree.map(lambda a: a.reshape(rules.turns, -1, *a.shape[1:]), batch[:2])
    diverged = jnp.array(False)
    for turn in range(rules.turns):
        real, labels = (None if each is None else each[turn] for each in parts)
        drawn = _draw(state, real, labels, state.turn)
        state, first = _discriminate(rules, state, drawn)
        diverged |= first.diverged
    state, second = _generate(rules, state, drawn, batch.reference)
    found = {"discriminator_loss": first.discriminator_loss, "auc": first.auc}
    return state, dataclasses.replace(second, **found, diverged=diverged | second.diverged)


def _draw(state: State, real: Any, labels: jax.Array | None, turn: jax.Array) -> _Drawn:
    key = jax.random.wrap_key_data(state.noise_key + turn.astype(jnp.uint32), impl="threefry2x32")
    key, chosen = jax.random.fold_in(key, state.steps), one_hot(labels, state.classes)
    return divided(_Drawn(real, *draw_noise(state, key, len(real), chosen), chosen))


def _discriminate(rules: Rules, state: State, drawn: _Drawn) -> tuple[State, Info]:
    both = jnp.concatenate([drawn.real, _generated(state.generator.network, state, drawn)])
    chosen = None if drawn.chosen is None else jnp.tile(drawn.chosen, (2, 1))

    def objective(network: Any) -> tuple[jax.Array, tuple]:
        scores, squared_norms = scores_and_gradient_norms(network, both, chosen)
        halves = jnp.split(scores, 2)
        total = loss = rules.losses(*halves)[0]
        for weight, half in zip(rules.penalties, jnp.split(squared_norms, 2), strict=True):
            if weight is not None:
                total += weight.astype(half.dtype) / 2 * half.mean()
        return total, (loss, halves)

    learner, total, (loss, scores) = state.discriminator.descend(
        rules.discriminator_optimizer, objective
    )
    auc, diverged = jnp.asarray(roc_auc(*labelled(*scores))), rules.diverged(learner, total)
    state = dataclasses.replace(state, discriminator=learner, turn=state.turn + 1)
    return state, Info(discriminator_loss=loss, auc=auc, diverged=diverged)


def _generate(
    rules: Rules, state: State, drawn: _Drawn, reference: Reference | None
) -> tuple[State, Info]:
    real, noise, _, chosen = drawn

    def objective(network: Any) -> tuple[jax.Array, tuple]:
        fake = _generated(network, state, drawn)
        scores = (of_class(state.discriminator.network(each), chosen) for each in (real, fake))
        loss = rules.losses(*scores)[1]
        if not is_autoencoder(network):
            return loss, (loss, None, fake)
        # Half of the batch does about as well as all of it.
        error = network.reconstruction_loss(real[::2], noise[::2], cast(Units, state.units).walls)
        error = nan_unless(error, rules.valid)
        return loss + _RECONSTRUCTION_WEIGHT * error.astype(loss.dtype), (loss, error, fake)

    learner, total, (loss, error, fake) = state.generator.descend(
        rules.generator_optimizer, objective
    )
    latest = learner.evaluated()
    if reference is not None:
        spread = next_spread(state.generator.network.spread, fake, real, reference)
        learner = learner._replace(network=dataclasses.replace(learner.network, spread=spread))
        latest = dataclasses.replace(latest, spread=spread)
    average = _averaged(state.average, latest, rules.average, state.steps)
    state = dataclasses.replace(
        state, generator=learner, average=average, steps=state.steps + 1, turn=0 * state.turn
    )
    diverged = rules.diverged(learner, total)
    return state, Info(generator_loss=loss, reconstruction_loss=error, diverged=diverged)


def _generated(generator: Any, state: State, drawn: _Drawn) -> jax.Array:
    """What `state`'s own generator gives carries no gradient, as if it had been stopped.

    `stop_gradient` itself would spoil a derivative through the run.
    """
    units, fixed = state.units, state.generator.network
    if is_autoencoder(generator):  # The game trains only the decoder.
        return units.clipped(generator.decode(fixed.varied_codes(drawn.real, drawn.noise)))
    if drawn.luck is None or not isinstance(units, TableUnits):
        return units.clipped(generator(drawn.noise))
    # The discriminator sees whole levels, and the generator learns by their probabilities.
    own, held = (lucky(each(drawn.noise), drawn.luck) for each in (generator, fixed))
    return units.clipped(held) + (units.softened(own) - units.softened(held))


def _averaged(average: Any, latest: Any, decay: Array, time: jax.Array) -> Any:
    """Early on the average is short, so that it soon forgets the first weights."""
    steps = time.astype(decay.dtype)
    share = 1 - jnp.minimum(decay, (1 + steps) / (10 + steps))

    def blend(old: jax.Array, new: jax.Array) -> jax.Array:
        return old + share.astype(old.dtype) * (new - old) if is_float(old) else new

    return jax.tree.map(blend, average, latest)
