"""A game in a loop of one's own."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import jaxclf
from jaxclf.gan import init_gan, train_gan, trainer
from tests.support import assert_close, ci

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, IMAGES = 50 + 9 * RNG.normal(size=(24, 3)), RNG.integers(0, 256, (24, 8, 8), np.uint8)
GAN, CLASSES = init_gan(KEY, shape=3, width=4), np.arange(24) % 2


def by_hand(real, fake):
    softplus = jax.nn.softplus
    return softplus(-real).mean() + softplus(fake).mean(), softplus(-fake).mean()


@pytest.mark.ci
def test_a_scan_under_a_game_of_ones_own_gives_what_train_gan_gives(tmp_path):
    own = trainer(game=by_hand)
    first = own.init(KEY, GAN, X)
    state, infos = jax.lax.scan(lambda state, _: own.step(state, X), first, length=5)
    expected = train_gan(KEY, GAN, X, steps=5, batch_size=24)
    assert_close(state.model, expected.model, 1e-4)
    assert_close({name: getattr(infos, name) for name in expected.history}, expected.history, 1e-4)
    jaxclf.save(tmp_path / "state", state)
    onward = (
        jaxclf.load(tmp_path / "state", like=first),
        own.init(KEY, GAN, X, state=expected.state),
    )
    assert_close(
        *(train_gan(KEY, GAN, X, steps=2, batch_size=24, state=s).losses for s in onward), 1e-4
    )


@pytest.mark.parametrize("x", [ci(X), pytest.param(IMAGES, marks=pytest.mark.release)])
def test_each_players_steps_on_the_same_batches_give_it_too(x):
    gan, options = init_gan(KEY, shape=x.shape[1:], width=2, classes=2), {"discriminator_steps": 2}
    own = trainer(**options)
    state = own.init(KEY, gan, x, labels=CLASSES)
    for rows in np.asarray(state.cursor.draw(24, jax.numpy.arange(24), 0)[0]).reshape(3, 2, 4):
        for part in rows:
            state, first = own.discriminator_step(state, x[part], labels=CLASSES[part])
        state, second = own.generator_step(state, x[part], labels=CLASSES[part])
    expected = train_gan(KEY, gan, x, labels=CLASSES, steps=3, batch_size=4, **options)
    assert_close(state.model, expected.model, 1e-4)
    assert_close([first.discriminator_loss, second.generator_loss], list(expected.losses[-1]), 1e-4)


@pytest.mark.ci
def test_a_discriminator_alone_meets_new_samples_and_marks_a_bad_batch():
    own = trainer(discriminator_optimizer=optax.set_to_zero())
    batches = np.stack([X, X, X, np.where(X > 60, np.inf, X)])
    state, infos = jax.lax.scan(own.discriminator_step, own.init(KEY, GAN, X), batches)
    assert len(set(infos.discriminator_loss[:3].tolist())) == 3
    assert np.isnan(infos.discriminator_loss[3])
    assert infos.diverged.tolist() == [False, False, False, True]
    assert_close(state.model.generator, GAN.generator, 0)


@pytest.mark.ci
def test_a_discriminator_needs_no_parameters():
    fixed = jax.tree_util.Partial(lambda batch: batch[:, 0])
    start = dataclasses.replace(GAN, discriminator=fixed)
    early, late = (train_gan(KEY, start, X, steps=n, batch_size=24).model for n in (1, 50))
    assert late.sample(KEY, 200)[:, 0].mean() > early.sample(KEY, 200)[:, 0].mean()


def test_bad_input_is_named():
    own = trainer(discriminator_steps=5)
    state = own.init(KEY, GAN, X)
    for given, message in [
        ((state, X), "split evenly among 5"),
        ((state, X[:5, :2]), r"examples of shape \(3,\)"),
        ((GAN, X), "must come from `init`"),
    ]:
        with pytest.raises(ValueError, match=message):
            own.step(*given)
