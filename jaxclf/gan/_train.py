"""Training a GAN."""

import dataclasses
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from jaxclf._core.backend import is_traced, on_mesh
from jaxclf._core.base import Array, PerRow, Run, Scalar, Stacked
from jaxclf._core.inputs import (
    check_choice,
    check_count,
    check_key,
    check_option,
    check_penalty,
    paired,
)
from jaxclf._core.loop import (
    Cursor,
    Learner,
    Plan,
    check_optimizer,
    check_steps,
    finish_run,
    repeat,
)
from jaxclf.gan._examples import read_classes, read_examples, require_every_class, scale_examples
from jaxclf.gan._games import GAMES
from jaxclf.gan._gan import GAN, check_networks, most_examples
from jaxclf.gan._images import is_autoencoder, reference_of, with_codes, without_codes
from jaxclf.gan._step import Data, GameStep, State
from jaxclf.gan._units import units_of


def _learning_rate(step: jax.Array) -> jax.Array:
    """It does not depend on a run's length, so a run can be resumed or extended at any step."""
    return 2e-3 * (1 + (step / 2000) ** 2) ** -0.5


_ADAM = optax.adam(_learning_rate, b1=0.0, b2=0.99)
_MOST_TURNS = 100
"""Each is compiled on its own."""


@paired
@on_mesh
def train_gan(
    key: chex.PRNGKey,
    gan: GAN,
    x: Stacked,
    *,
    steps: int,
    labels: PerRow | None = None,
    game: str = "non_saturating",
    r1: Scalar = 0.25,
    r2: Scalar = 0.25,
    average: Scalar = 0.999,
    batch_size: int = 64,
    discriminator_steps: int = 1,
    generator_optimizer: optax.GradientTransformation | None = None,
    discriminator_optimizer: optax.GradientTransformation | None = None,
    callback: Callable[[int, GAN], Any] | None = None,
    callback_every: int = 1000,
    progress: bool = True,
    state: Any = None,
) -> Run[GAN]:
    """Train the discriminator to tell `x` from samples, and the generator to confuse it.

    With the discriminator's scores d, the default game has it minimise
    `mean(softplus(-d(real))) + mean(softplus(d(generated)))` plus its gradient penalties, while the
    generator minimises `mean(softplus(-d(generated)))`. The built-in generator of images also
    minimises its error in reconstructing `x`, and tunes its noise so that samples lie about as far
    from the nearest training image as training images lie from each other.

    Args:
        key: a JAX random key.
        gan: from `init_gan`.
        x: `(n, *gan.shape)`, in any units and real dtype.
        steps: how many generator steps to take in this call.
        labels: `(n,)` classes from 0 for a conditional GAN, with an example of each. Else None.
        game: "non_saturating", "minimax", "hinge", "relativistic", or "auc" for all pairs.
        r1, r2: the discriminator also pays `r/2` times its mean squared gradient norm, on real
            and on generated examples. They are what keeps modes from being dropped.
        average: the returned generator is a moving average with this decay. 0 gives the last one.
        batch_size: real examples in a step, and as many generated ones.
        discriminator_steps: how many for each generator step, up to 100.
        generator_optimizer, discriminator_optimizer: optax optimisers. None means Adam with `b1=0`,
            `b2=0.99` and the rate `2e-3 / sqrt(1 + (step / 2000)**2)`.
        callback: in an untraced run, `callback(step, gan)` is called now and then, to look at
            samples or to save them. None calls nothing.
        callback_every: the steps between those calls.
        progress: show a bar if an untraced run takes more than two seconds.
        state: an earlier `Run.state`, to go on exactly from. It overrides `key` and the weights.
            None starts afresh.

    Returns:
        A `Run` of a `GAN`. Its `losses`, of shape `(steps, 2)`, are the discriminator's, without
        its penalties, and the generator's. Its `history` holds "discriminator_loss",
        "generator_loss" and "auc", the discriminator's AUC on each batch; with the built-in
        generator of images, "reconstruction_loss" too.

    Raises:
        ValueError: if an option is invalid, `x` has the wrong shape or is not finite, or `labels`
            does not suit the GAN. Under `jit`, invalid values give NaN instead.
        Interrupted: on Ctrl-C, with the work so far as its `result`.

    Warns:
        ConvergenceWarning: if an untraced run diverges. The last good model is returned.

    References:
        Goodfellow et al. (2014), "Generative adversarial nets". For the penalties, Mescheder,
        Geiger and Nowozin (2018), "Which training methods for GANs do actually converge?"

    >>> import jax, numpy as np
    >>> from jaxclf.gan import init_gan, train_gan
    >>> key, heights = jax.random.key(0), np.random.default_rng(0).normal(170, 10, (1000, 1))
    >>> run = train_gan(key, init_gan(key, shape=(1,)), heights, steps=1000)
    >>> samples = run.model.sample(key, 1000)
    >>> print(abs(samples.mean() - 170) < 3, abs(samples.std() - 10) < 3)
    True True
    """
    check_key(key)
    if not isinstance(gan, GAN):
        raise ValueError(f"`gan` must come from `init_gan`, but is a {type(gan).__name__}.")
    check_choice("game", game, GAMES)
    steps = check_steps(steps)
    check_networks(gan)
    turns = check_count("discriminator_steps", discriminator_steps, most=_MOST_TURNS)
    step = GameStep(
        game=game,
        generator_optimizer=check_optimizer("generator_optimizer", generator_optimizer or _ADAM),
        discriminator_optimizer=check_optimizer(
            "discriminator_optimizer", discriminator_optimizer or _ADAM
        ),
        batch_size=check_count("batch_size", batch_size, most=most_examples(gan) // turns // 2),
        discriminator_steps=turns,
        latent=gan.latent,
        classes=gan.classes,
    )
    x, valid = read_examples("x", x, gan.shape)
    labels, valid_labels = read_classes(labels, gan.classes, len(x))
    (r1, valid_r1), (r2, valid_r2) = check_penalty("r1", r1), check_penalty("r2", r2)
    average, valid_average = check_option(
        "average", average, lambda a: (a >= 0) & (a < 1), "in [0, 1)"
    )
    valid &= valid_labels & valid_r1 & valid_r2 & valid_average
    valid &= require_every_class(labels, gan.classes)
    penalties = [jnp.asarray(r) if is_traced(r) or r else None for r in (r1, r2)]
    state = _first_state(key, gan, x, step, state)
    x, has_codes = scale_examples(x, state.units), is_autoencoder(gan.generator)
    reference = reference_of(x) if has_codes else None

    def model(state: State) -> GAN:
        average = state.average
        generator = with_codes(average, x, labels, gan.classes) if has_codes else average
        networks = {"generator": generator, "discriminator": state.discriminator.evaluated()}
        return dataclasses.replace(gan, units=state.units, **networks)

    def finish(state: State, history: dict, diverged: Array) -> Run:
        losses = jnp.stack([history["discriminator_loss"], history["generator_loss"]], axis=-1)
        return finish_run("train_gan", model(state), losses, history, state, diverged, valid)

    def watch(state: State, history: dict) -> bool:
        if callback is not None:
            callback(int(state.steps), model(state))
        return False

    return repeat(
        step,
        state,
        Data(x, penalties, jnp.asarray(average), jnp.asarray(valid), labels, reference),
        steps=steps,
        title="train_gan" if progress else None,
        finish=finish,
        plan=Plan(
            check_count("callback_every", callback_every), watch=None if callback is None else watch
        ),
    )


def _first_state(key: chex.PRNGKey, gan: GAN, x: Array, step: GameStep, state: Any) -> State:
    network = without_codes(gan.generator) if is_autoencoder(gan.generator) else gan.generator
    if isinstance(state, State):
        state.generator.check_resumes("generator", network, step.generator_optimizer)
        state.discriminator.check_resumes(
            "discriminator", gan.discriminator, step.discriminator_optimizer
        )
        return state
    if state is not None:
        raise ValueError(
            f"`state` must be the `state` of a run of `train_gan`, not a {type(state)}. "
            "Load a saved one with `like=`, such as a run of 0 steps."
        )
    for_noise, for_rows = jax.random.split(key)
    generator = Learner.start(network, step.generator_optimizer)
    return State(
        generator=generator,
        discriminator=Learner.start(gan.discriminator, step.discriminator_optimizer),
        average=generator.network,
        units=units_of(x),
        noise_key=jax.random.bits(for_noise, (2,), jnp.uint32),
        cursor=Cursor.first(for_rows),
        steps=jnp.int32(0),
    )
