"""Training a GAN."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
import optax

from jaxclf._core.backend import fetch, is_traced, namespace, on_mesh, to_device
from jaxclf._core.base import Array, PerRow, Run, Scalar, Stacked
from jaxclf._core.inputs import check_count, paired
from jaxclf._core.loop import Outcome, Plan, check_steps, finish_run, repeat, watcher
from jaxclf.gan._gan import GAN, most_examples
from jaxclf.gan._step import Batch, Rules, State, both_steps
from jaxclf.gan._trainer import start, trainer


@paired
@on_mesh
def train_gan(
    key: chex.PRNGKey,
    gan: GAN,
    x: Stacked,
    *,
    steps: int,
    labels: PerRow | None = None,
    game: str | Callable[[jax.Array, jax.Array], tuple[Scalar, Scalar]] = "non_saturating",
    r1: Scalar = 0.25,
    r2: Scalar = 0.25,
    average: Scalar = 0.999,
    batch_size: int = 64,
    discriminator_steps: int = 1,
    generator_optimizer: optax.GradientTransformation | None = None,
    discriminator_optimizer: optax.GradientTransformation | None = None,
    callback: Callable[[Run[GAN]], Any] | None = None,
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

    That error is the mean absolute error of the pixels, plus that of the differences between
    neighbours, and it counts ten times as much as the game. Training again on other images keeps
    the weights, and fits a new prior for their codes.

    Args:
        key: a JAX random key.
        gan: from `init_gan`.
        x: `(n, *gan.shape)`, in any units and real dtype; or the frame that it was made `like=`.
        steps: how many generator steps to take in this call.
        labels: `(n,)` classes from 0 for a conditional GAN, with an example of each. Else None.
        game: "non_saturating", "minimax", "hinge", "relativistic", or "auc" for all pairs; or a
            function of the real and the generated examples' scores, which returns the
            discriminator's loss and the generator's.
        r1, r2: the discriminator also pays `r/2` times its mean squared gradient norm, on real
            and on generated examples. They are what keeps modes from being dropped.
        average: the returned generator is a moving average with this decay. 0 gives the last one.
        batch_size: real examples in a step, and as many generated ones.
        discriminator_steps: how many for each generator step, up to 100.
        generator_optimizer, discriminator_optimizer: optax optimisers. None means Adam with `b1=0`,
            `b2=0.99` and the rate `2e-3 / sqrt(1 + (step / 2000)**2)`.
        callback: in an untraced run, gets the `Run` so far now and then, to look at samples or to
            save it. Returning True stops the run. None calls nothing.
        callback_every: the steps between those calls.
        progress: show a bar if an untraced run takes more than two seconds.
        state: a `State`, such as an earlier `Run.state`, to go on exactly from. It overrides `key`
            and the weights. None starts afresh.

    Returns:
        A `Run` of a `GAN`. Its `losses`, of shape `(steps, 2)`, are the discriminator's, without
        its penalties, and the generator's. Its `history` holds "discriminator_loss",
        "generator_loss" and "auc", the discriminator's AUC on each batch; with the built-in
        generator of images, "reconstruction_loss" too. Share its `model`, and keep its `state`
        private.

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
    steps = check_steps(steps)
    rules = trainer(
        game=game,
        r1=r1,
        r2=r2,
        average=average,
        discriminator_steps=discriminator_steps,
        generator_optimizer=generator_optimizer,
        discriminator_optimizer=discriminator_optimizer,
    ).rules
    first, examples, valid = start(rules, key, gan, x, labels, state)
    size = check_count("batch_size", batch_size, most=most_examples(gan) // rules.turns // 2)
    if is_traced(rules):
        valid &= rules.valid

    def finish(state: State, history: dict, diverged: Array) -> Run:
        state = dataclasses.replace(state, units=first.units)
        model = dataclasses.replace(state, images=first.images).model
        state = dataclasses.replace(state, average=model.generator)  # With any prior.
        both = fetch([history["discriminator_loss"], history["generator_loss"]])
        losses = to_device(namespace(both).stack(both, axis=-1))
        return finish_run("train_gan", model, losses, history, state, diverged, valid)

    return repeat(
        _Step(rules.turns * size),
        _bare(first),
        (dataclasses.replace(rules, valid=valid), examples, first.units),
        steps=steps,
        title="train_gan" if progress else None,
        finish=finish,
        plan=Plan(check_count("callback_every", callback_every), watch=watcher(callback, finish)),
    )


def _bare(state: State) -> State:
    """Without what never changes, which the loop would copy in each step."""
    return dataclasses.replace(state, **dict.fromkeys(("units", "images"), cast(Any, None)))


class _Step(NamedTuple):
    """The loop's `Step`: draw so many rows, and play a round."""

    rows: int

    def __call__(self, state: State, data: tuple[Rules, Batch, Any], time: jax.Array) -> Outcome:
        rules, (x, labels, reference), units = data
        index, cursor = state.cursor.draw(len(x), jnp.arange(self.rows, dtype=jnp.int32), self.rows)
        batch = Batch(x[index], None if labels is None else labels[index], reference)
        state, info = both_steps(
            rules, dataclasses.replace(state, cursor=cursor, units=units), batch
        )
        record = {name: value for name, value in vars(info).items() if value is not None}
        return Outcome(_bare(state), record, ~record.pop("diverged"))
