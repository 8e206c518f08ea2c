import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.tree_util import Partial
from scipy.special import log_expit

from jaxclf import ConvergenceWarning
from jaxclf.gan import _games, _gradient_penalty, init_gan, train_gan
from tests.support import assert_close, quick

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
GAN = init_gan(KEY, shape=3, width=8)


def run(x=X, gan=GAN, **options):
    return train_gan(KEY, gan, x, **{"steps": 20} | options)


def test_games_match_their_formulas():
    real, fake = np.random.default_rng(0).normal(size=(2, 16)).astype(np.float32)
    log_loss, pairs = -log_expit(real).mean() - log_expit(-fake).mean(), real[:, None] - fake
    expected = {
        "minimax": (log_loss, log_expit(-fake).mean()),
        "non_saturating": (log_loss, -log_expit(fake).mean()),
        "hinge": (np.mean(np.maximum(1 - real, 0) + np.maximum(1 + fake, 0)), -fake.mean()),
        "relativistic": (-log_expit(real - fake).mean(), -log_expit(fake - real).mean()),
        "auc": (-log_expit(pairs).mean(), -log_expit(-pairs).mean()),
    }
    assert expected.keys() == _games.GAMES.keys()
    for name, game in _games.GAMES.items():
        assert_close(game(real, fake), expected[name], 1e-5)


@pytest.mark.parametrize("game", quick(_games.GAMES, "non_saturating"))
def test_each_game_moves_the_generator_onto_the_data(game):
    off_centre = Partial(lambda shift, noise: noise + shift[None], jnp.full(3, 2.0))
    gan = init_gan(KEY, shape=3, latent=3, width=8, generator=off_centre)
    result = run(gan=gan, game=game, steps=600, generator_optimizer=optax.adam(0.02, b1=0))
    assert np.abs(result.model.generator.args[0]).max() < 0.4
    assert result.history["auc"][50:100].mean() > result.history["auc"][-100:].mean()


def test_the_gradient_norm_is_taken_over_all_axes_of_an_example():
    images = jnp.ones((3, 1, 2, 2))
    _, norms = _gradient_penalty.scores_and_gradient_norms(
        lambda x: x.sum(axis=(1, 2, 3)) / 2, images
    )
    assert_close(norms, np.ones(3))


def test_a_constant_discriminator_has_finite_gradients():
    flat = jax.tree.map(jnp.zeros_like, GAN.discriminator)
    result = run(gan=dataclasses.replace(GAN, discriminator=flat))
    assert not result.diverged
    assert np.isfinite(result.losses).all()


def test_a_resumed_run_equals_a_whole_one_and_callbacks_change_nothing():
    seen = []
    whole = run(steps=30, callback=seen.append, callback_every=10)
    first = run(steps=10)
    second = run(steps=20, state=first.state)
    assert_close(second.model, whole.model, 0)
    assert_close(np.concatenate([first.losses, second.losses]), whole.losses, 0)
    assert [each.steps for each in seen] == [10, 20, 30]
    assert_close(seen[0], first, 0)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((seen, whole)))
    assert run(callback=lambda so_far: so_far.steps == 4, callback_every=2).steps == 4


def test_the_average_follows_its_definition():
    latest = []
    run(steps=5, average=0, callback=latest.append, callback_every=1)
    expected = GAN.generator
    for step, each in enumerate(latest):
        expected = optax.incremental_update(
            each.model.generator, expected, 1 - min(0.3, (1 + step) / (10 + step))
        )
    assert_close(run(steps=5, average=0.3).model.generator, expected)


@pytest.mark.ci
def test_vmap_over_seeds_equals_separate_runs_and_marks_bad_data():
    def trial(key, x):
        result = train_gan(key, GAN, x, steps=5, discriminator_steps=2)
        return result.losses, result.model.sample(key, 4)

    keys, spoiled = jax.random.split(KEY), np.where(X > 2, np.nan, X)
    losses, samples = jax.jit(jax.vmap(trial))(keys, np.stack([X, spoiled]))
    assert_close((losses[0], samples[0]), trial(keys[0], X), 1e-3)
    assert np.isnan(losses[1]).all()
    assert np.isnan(samples[1]).all()


@pytest.mark.ci
def test_divergence_is_reported_and_the_last_good_state_kept():
    sgd = optax.sgd(lambda step: jnp.where(step < 7, 1e-3, jnp.inf))
    with pytest.warns(ConvergenceWarning, match="diverged after step [67]"):
        result = run(generator_optimizer=sgd)
    assert result.diverged
    assert_close(result.model, run(generator_optimizer=sgd, steps=int(result.steps)).model, 0)


def test_samples_come_in_the_units_of_the_data():
    moved = X.astype(float) * [1e-6, 1, 1e6] + [0, -500, 1e7]
    samples = np.asarray(run(moved).model.sample(KEY, 500), float)
    assert_close((samples - [0, -500, 1e7]) / [1e-6, 1, 1e6], run().model.sample(KEY, 500), 5e-3)
    assert np.all((samples >= moved.min(axis=0)) & (samples <= moved.max(axis=0)))


def test_a_frame_keeps_its_whole_and_constant_columns():
    frame = pd.DataFrame({"count": (5 * X[:, 0]).astype(int), "size": X[:, 1], "fixed": 0.25})
    count, size, fixed = np.asarray(run(frame).model.sample(KEY, 100)).T
    assert np.all(count == count.round())
    assert len(np.unique(size)) > 90
    assert np.all(fixed == 0.25)


@pytest.mark.parametrize("shape", [3, 9])
def test_a_walk_ends_at_two_samples(shape):
    gan = init_gan(KEY, shape=shape, width=8)
    walk = np.asarray(gan.walk(KEY, 50))
    assert_close(walk[[0, -1]], gan.sample(KEY, 2), 1e-5)
    assert abs(np.diff(walk, axis=0)).max() < abs(walk[0] - walk[-1]).max() / 5


@pytest.mark.ci
def test_x64_is_honoured():
    with jax.enable_x64(True):
        samples = run(X.astype(float), init_gan(KEY, shape=3, width=4), steps=2).model.sample(
            KEY, 3
        )
        assert samples.dtype == np.float64
        assert np.isfinite(samples).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run(np.where(X > 2, np.nan, X)), "`x` holds nan in row"),
        (lambda: run(X[:, :2]), r"examples of shape \(3,\)"),
        (lambda: run(X[:1]), "2 or more examples"),
        (lambda: run(X.astype(float) * 1e40), "Rescale"),
        (lambda: run(game="wasserstein"), "`game` must be one of"),
        (lambda: run(game=lambda real, fake: real.mean()), "must return two means"),
        (lambda: run(game=lambda scores: scores), r"`game\(real, fake\)`"),
        (lambda: run(callback=lambda step, gan: None), r"`callback\(run\)`"),
        (lambda: run(r1=-1), "`r1` must be"),
        (lambda: run(average=1), "`average` must be"),
        (lambda: run(state=GAN), "`state` must be"),
        (lambda: train_gan(GAN, KEY, X, steps=1), "`key` must be"),
        (lambda: init_gan(KEY, shape=(3, 32, 32)), "channels last"),
        (lambda: init_gan(KEY, shape=3, generator=jnp.tanh), "Partial"),
        (lambda: init_gan(KEY, shape=3, discriminator=Partial(jnp.tanh)), r"to \(2,\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.ci
def test_a_skewed_column_keeps_its_quantiles():
    rng, key = np.random.default_rng(0), jax.random.key(0)
    x = np.column_stack([rng.lognormal(10, 2, 2000), rng.normal(size=2000)])
    samples = train_gan(key, init_gan(key, shape=2), x, steps=1500).model.sample(key, 2000)
    real, generated = (np.quantile(rows[:, 0], [0.25, 0.5, 0.75]) for rows in (x, samples))
    assert abs(np.log(generated / real)).max() < 0.5
