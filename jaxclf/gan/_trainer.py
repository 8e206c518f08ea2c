"""`trainer`: the start and the steps of a game, for a loop of your own."""

import dataclasses
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxclf._core.backend import fetch, is_float, is_traced, on_mesh, to_device
from jaxclf._core.base import Array, PerRow, Scalar, Stacked
from jaxclf._core.inputs import (
    StaticFunction,
    check_choice,
    check_count,
    check_key,
    check_option,
    check_penalty,
    nan_unless,
    paired,
)
from jaxclf._core.loop import Cursor, Learner, check_optimizer
from jaxclf.gan._classes import class_counts
from jaxclf.gan._examples import read_classes, read_real, require_every_class, scale_examples
from jaxclf.gan._games import GAMES
from jaxclf.gan._gan import GAN, check_networks
from jaxclf.gan._images import is_autoencoder, reference_of, without_prior
from jaxclf.gan._step import (
    Batch,
    Info,
    Rules,
    State,
    both_steps,
    discriminator_step,
    generator_step,
)
from jaxclf.gan._tables import TableUnits, table_units
from jaxclf.gan._units import Units, units_of
from jaxclf.gan._vectors import suited


def _learning_rate(step: jax.Array) -> jax.Array:
    """It does not depend on a run's length, so a run can be resumed or extended at any step."""
    return 2e-3 * (1 + (step / 2000) ** 2) ** -0.5


_ADAM = optax.adam(_learning_rate, b1=0.0, b2=0.99)
_MOST_TURNS = 100
"""Each is compiled on its own."""


def trainer(
    *,
    game: str | Callable[[jax.Array, jax.Array], tuple[Scalar, Scalar]] = "non_saturating",
    r1: Scalar = 0.25,
    r2: Scalar = 0.25,
    average: Scalar = 0.999,
    discriminator_steps: int = 1,
    generator_optimizer: optax.GradientTransformation | None = None,
    discriminator_optimizer: optax.GradientTransformation | None = None,
) -> "Trainer":
    """The pure `init` and steps that `train_gan` is built from.

    Args:
        game: "non_saturating", "minimax", "hinge", "relativistic" or "auc"; or a function of the
            real and the generated examples' scores, which returns the discriminator's loss and the
            generator's.
        r1, r2: the discriminator also pays `r/2` times its mean squared gradient norm, on real
            and on generated examples.
        average: `state.model` has a moving average of the generator, with this decay.
        discriminator_steps: how many `step` takes for each generator step, up to 100.
        generator_optimizer, discriminator_optimizer: optax optimisers. None means Adam with `b1=0`,
            `b2=0.99` and the rate `2e-3 / sqrt(1 + (step / 2000)**2)`.

    Returns:
        A `Trainer`.

    Raises:
        ValueError: if an option is invalid. Under `jit`, invalid values give NaN losses instead.

    >>> import jax
    >>> from jaxclf import gan
    >>> def least_squares(real, fake):
    ...     return ((real - 1) ** 2 + fake**2).mean(), ((fake - 1) ** 2).mean()
    >>> key, trainer, x = jax.random.key(0), gan.trainer(game=least_squares), [1.0, 2.5, 3.0]
    >>> state = trainer.init(key, gan.init_gan(key, shape=1, width=2), x)
    >>> state, infos = jax.lax.scan(lambda state, _: trainer.step(state, x), state, length=10)
    >>> print(state.steps, infos.generator_loss.shape)
    10 (10,)
    """
    if not callable(game):
        check_choice("game", game, GAMES)
    function = StaticFunction(game if callable(game) else GAMES[game])
    function.require_arguments("game", "game(real, fake)", 2)
    (r1, valid_r1), (r2, valid_r2) = check_penalty("r1", r1), check_penalty("r2", r2)
    average, valid = check_option("average", average, lambda a: (a >= 0) & (a < 1), "in [0, 1)")
    rules = Rules(
        function,
        check_optimizer("generator_optimizer", generator_optimizer or _ADAM),
        check_optimizer("discriminator_optimizer", discriminator_optimizer or _ADAM),
        check_count("discriminator_steps", discriminator_steps, most=_MOST_TURNS),
        [r if is_traced(r) or r else None for r in (r1, r2)],
        average,
        valid & valid_r1 & valid_r2,
    )
    return Trainer(rules=to_device(rules))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Trainer:
    """A pure `init` and steps for a GAN, which work under `jit`, `scan` and `vmap`.

    Attributes:
        rules: the options that `trainer` was given. Its contents are private.

    >>> from jaxclf import gan
    >>> type(gan.trainer(game="hinge")).__name__
    'Trainer'
    """

    rules: Rules

    @paired
    @on_mesh
    def init(
        self,
        key: chex.PRNGKey,
        gan: GAN,
        x: Stacked,
        *,
        labels: PerRow | None = None,
        state: Any = None,
    ) -> State:
        """The state before the first step.

        Args:
            key: a JAX random key, for the noise.
            gan: from `init_gan`.
            x: `(n, *gan.shape)`, or a frame: the training set. It sets the scaling and the samples'
                range, and the built-in generator of images fits its prior to it.
            labels: `(n,)` classes from 0 for a conditional GAN, with an example of each. Else None.
            state: the `Run.state` of `train_gan`, to go on from. None starts afresh.

        Returns:
            A `State`.

        Raises:
            ValueError: if `x` has the wrong shape or is not finite, or `labels` or `state` does not
                suit the GAN. Under `jit`, invalid values give NaN instead.

        >>> import jax
        >>> from jaxclf import gan
        >>> key = jax.random.key(0)
        >>> gan.trainer().init(key, gan.init_gan(key, shape=1), [1.0, 2.0]).model.shape
        (1,)
        """
        first, _, valid = start(self.rules, key, gan, x, labels, state)
        units = jax.tree.map(lambda a: nan_unless(a, valid) if is_float(a) else a, first.units)
        return dataclasses.replace(first, units=units)

    def step(
        self, state: State, batch: Stacked, *, labels: PerRow | None = None
    ) -> tuple[State, Info]:
        """Take the discriminator's steps, each on its part of a batch, and then the generator's.

        Args:
            state: from `init`, or from an earlier step.
            batch: n real examples, in the form of the training set, where `discriminator_steps`
                divides n. The generator's step takes the last part again.
            labels: `(n,)`, their classes for a conditional GAN. Else None.

        Returns:
            The next `State`, and an `Info` with both players' losses.

        Raises:
            ValueError: if `batch` has the wrong shape or is not finite, or `labels` does not suit
                the GAN. Under `jit`, invalid values give NaN instead.

        >>> import jax
        >>> from jaxclf import gan
        >>> key, trainer, x = jax.random.key(0), gan.trainer(), [1.0, 2.0]
        >>> state = trainer.init(key, gan.init_gan(key, shape=1), x)
        >>> jax.eval_shape(lambda: trainer.step(state, x))[1].auc.shape
        ()
        """
        return _take(both_steps, self.rules, state, batch, labels, self.rules.turns)

    def discriminator_step(
        self, state: State, batch: Stacked, *, labels: PerRow | None = None
    ) -> tuple[State, Info]:
        """Take one step of the discriminator, on a batch and as many newly generated examples.

        Args:
            state: from `init`, or from an earlier step.
            batch: n real examples, in the form of the training set.
            labels: `(n,)`, their classes for a conditional GAN. Else None.

        Returns:
            The next `State`, and an `Info` with the `discriminator_loss` and `auc`.

        Raises:
            ValueError: if `batch` has the wrong shape or is not finite, or `labels` does not suit
                the GAN. Under `jit`, invalid values give NaN instead.

        >>> import jax
        >>> from jaxclf import gan
        >>> key, trainer, x = jax.random.key(0), gan.trainer(), [1.0, 2.0]
        >>> state = trainer.init(key, gan.init_gan(key, shape=1), x)
        >>> print(jax.eval_shape(lambda: trainer.discriminator_step(state, x))[1].generator_loss)
        None
        """
        return _take(discriminator_step, self.rules, state, batch, labels, 1)

    def generator_step(
        self, state: State, batch: Stacked, *, labels: PerRow | None = None
    ) -> tuple[State, Info]:
        """Take one step of the generator and its average. It counts in `state.steps`.

        Right after a discriminator step it takes that step's noise again, and otherwise new noise.

        Args:
            state: from `init`, or from an earlier step.
            batch: n real examples, in the form of the training set. As many are generated.
            labels: `(n,)`, their classes for a conditional GAN. Else None.

        Returns:
            The next `State`, and an `Info` with the `generator_loss`.

        Raises:
            ValueError: if `batch` has the wrong shape or is not finite, or `labels` does not suit
                the GAN. Under `jit`, invalid values give NaN instead.

        >>> import jax
        >>> from jaxclf import gan
        >>> key, trainer, x = jax.random.key(0), gan.trainer(), [1.0, 2.0]
        >>> state = trainer.init(key, gan.init_gan(key, shape=1), x)
        >>> print(jax.eval_shape(lambda: trainer.generator_step(state, x))[1].auc)
        None
        """
        return _take(generator_step, self.rules, state, batch, labels, 1)


@paired
@on_mesh
def _take(
    step: Callable, rules: Rules, state: State, batch: Stacked, labels: PerRow | None, parts: int
) -> tuple[State, Info]:
    if not isinstance(state, State):
        raise ValueError(
            f"`state` must come from `init` or a step, not be a {type(state).__name__}."
        )
    if is_autoencoder(state.generator.network) and state.images is None:
        raise ValueError(
            "A run's `state` lacks the training images. To go on, pass it to `init` as `state=`."
        )
    real, valid = read_real("batch", batch, state.shape, state.schema, fewest=1)
    if len(real) % parts:
        raise ValueError(
            f"`batch` must split evenly among {parts} `discriminator_steps`, but has "
            f"{len(real)} rows."
        )
    labels, valid_labels = read_classes(labels, state.classes, len(real))
    rules = dataclasses.replace(rules, valid=rules.valid & valid & valid_labels)
    # A compiled step would copy the training images.
    bare, images = dataclasses.replace(state, images=None), state.images
    bare, info = step(
        rules, bare, Batch(scale_examples(real, state.units), labels, images and images.reference)
    )
    return dataclasses.replace(bare, images=images), info


def start(
    rules: Rules, key: chex.PRNGKey, gan: GAN, x: Stacked, labels: PerRow | None, saved: Any
) -> tuple[State, Batch, Any]:
    """The first state, the training set as one batch, and whether that is valid."""
    check_key(key)
    if not isinstance(gan, GAN):
        raise ValueError(f"`gan` must come from `init_gan`, but is a {type(gan).__name__}.")
    check_networks(gan)
    x, valid = read_real("x", x, gan.shape, gan.schema)
    labels, valid_labels = read_classes(labels, gan.classes, len(x))
    valid &= valid_labels & require_every_class(labels, gan.classes)
    has_codes, zero = is_autoencoder(gan.generator), to_device(np.int32(0))
    network = without_prior(gan.generator) if has_codes else gan.generator
    layout: dict[str, Any] = {name: getattr(gan, name) for name in ("shape", "latent", "classes")}
    counts = None if gan.classes is None else class_counts(fetch(labels), gan.classes)
    layout["class_shares"] = None if counts is None else to_device(counts.astype(float) / len(x))
    if saved is None:
        for_noise, for_rows = jax.random.split(key)
        units = _units_of(x, gan)
        if gan.units is None and isinstance(units, TableUnits):
            network = suited(network, units)
        generator = Learner.start(network, rules.generator_optimizer)
        saved = State(
            generator=generator,
            discriminator=Learner.start(gan.discriminator, rules.discriminator_optimizer),
            average=generator.network,
            units=units,
            noise_key=jax.random.bits(for_noise, (2,), jnp.uint32),
            cursor=Cursor.first(for_rows),
            steps=zero,
            turn=zero,
            images=None,
            schema=gan.schema,
            **layout,
        )
    elif isinstance(saved, State):
        saved.generator.check_resumes("generator", network, rules.generator_optimizer)
        saved.discriminator.check_resumes(
            "discriminator", gan.discriminator, rules.discriminator_optimizer
        )
        if saved.schema != gan.schema:
            raise ValueError(
                "`state` comes from a GAN that was made like another frame. Go on from that run's "
                "own `model`."
            )
    else:
        raise ValueError(
            f"`state` must be the `state` of a run of `train_gan`, not a {type(saved)}. "
            "Load a saved one with `like=`, such as a run of 0 steps."
        )
    x = scale_examples(x, saved.units)
    batch = Batch(x, labels, reference_of(x) if has_codes else None)
    average = without_prior(saved.average) if has_codes else saved.average
    layout["turn"] = saved.turn if isinstance(saved.turn, jax.Array) else zero  # As in older files.
    state = dataclasses.replace(
        saved, average=average, images=batch if has_codes else None, **layout
    )
    return state, batch, valid


def _units_of(x: Array, gan: GAN) -> Units | TableUnits:
    if gan.schema is not None:
        return gan.schema.units(np.asarray(x))
    return table_units(x) if x.ndim == 2 else units_of(x)
