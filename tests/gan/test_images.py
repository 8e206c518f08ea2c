"""The networks for images, and what their training adds to the game."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy import spatial

import jaxclf
from jaxclf.gan import _gradient_penalty, copying_test, init_gan, train_gan
from jaxclf.gan._images import _convolutions, _prior, next_spread, reference_of
from tests.support import assert_close, ci

KEY = jax.random.key(0)
GAN = init_gan(KEY, shape=(8, 8, 3), width=4)


def stripes(count, seed):
    """Across or down, each of its own colour and phase."""
    rng = np.random.default_rng(seed)
    waves = np.sin(np.arange(8) * 1.5 + rng.uniform(0, 7, (count, 1)))[:, None, :, None]
    images = 120 + waves * np.ones((8, 1, 1)) * rng.uniform(20, 80, (count, 1, 1, 3))
    images[::2] = images[::2].swapaxes(1, 2)
    return images.astype(np.uint8)


IMAGES = stripes(100, 0)


def run(x=IMAGES, gan=GAN, **options):
    return train_gan(KEY, gan, x, **{"steps": 6, "batch_size": 16} | options)


@pytest.fixture(scope="module")
def trained():
    return run(steps=1500)


@pytest.mark.ci
def test_a_few_images_teach_their_structure_and_are_not_copied(trained):
    samples = np.asarray(trained.model.sample(KEY, 200), float)
    down, across = (abs(np.diff(samples, axis=axis)).mean(axis=(1, 2, 3)) for axis in (1, 2))
    assert np.mean(np.maximum(down, across) > 3 * np.minimum(down, across)) > 0.75
    assert 0.3 < np.mean(down > across) < 0.7
    copying = copying_test(samples, training=IMAGES, held_out=stripes(200, 1))
    assert 0.75 < copying.distance_ratio < 1.3
    errors = trained.history["reconstruction_loss"]
    assert errors[-50:].mean() < errors[:10].mean() / 3


@pytest.mark.ci
def test_a_walk_joins_two_samples_in_small_steps(trained):
    walk = np.asarray(trained.model.walk(KEY, 40), float)
    assert abs(walk[[0, -1]] - np.asarray(trained.model.sample(KEY, 2))).max() <= 1
    assert (
        abs(np.diff(walk, axis=0)).mean(axis=(1, 2, 3)).max() < abs(walk[0] - walk[-1]).mean() / 4
    )


def test_a_saved_run_resumes_exactly_from_the_first_gan_or_the_trained_one(tmp_path):
    whole = run()
    jaxclf.save(tmp_path / "run", run(steps=1))
    first = jaxclf.load(tmp_path / "run", like=jax.eval_shape(lambda: run(IMAGES[:8], steps=0)))
    for gan in GAN, first.model:
        assert_close(run(gan=gan, steps=5, state=first.state).model, whole.model, 0)


@pytest.mark.ci
def test_training_on_other_images_keeps_the_weights_and_fits_a_prior_to_them(trained):
    across = IMAGES[1::2]
    for options in {"gan": trained.model}, {"state": trained.state}:
        samples = np.asarray(run(across, steps=0, **options).model.sample(KEY, 200), float)
        steps = [abs(np.diff(samples, axis=axis)).mean(axis=(1, 2, 3)) for axis in (1, 2)]
        assert np.mean(steps[0] < steps[1]) > 0.9


@pytest.mark.ci
def test_uint8_images_give_uint8_samples_and_equal_floats():
    bytes_, floats = (run(x).model.sample(KEY, 200) for x in (IMAGES, 1.0 * IMAGES))
    assert (bytes_.dtype, bytes_.shape) == (np.uint8, (200, 8, 8, 3))
    assert IMAGES.min() <= bytes_.min() < bytes_.max() <= IMAGES.max()
    assert_close(bytes_, floats, 0)


def test_a_short_code_is_refused_unless_the_generator_is_your_own():
    with pytest.raises(ValueError, match=r"`latent` must be 8 or more.*`walk`"):
        init_gan(KEY, shape=(8, 8), latent=7)
    own = Partial(lambda image, noise: noise[:, :, None] * image[None], jnp.ones((8, 8)))
    assert init_gan(KEY, shape=(8, 8), latent=1, generator=own).generator is own


@pytest.mark.ci
def test_weights_narrower_than_the_images_keep_their_dtype():
    with jax.numpy_dtype_promotion("standard"):
        result = run(gan=jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), GAN))
    assert not result.diverged
    assert {leaf.dtype.name for leaf in jax.tree.leaves(result.model.generator)} == {"bfloat16"}


def test_identical_flat_images_do_not_diverge():
    result = run(np.full_like(IMAGES, 7))
    assert not result.diverged
    assert np.all(result.model.sample(KEY, 200) == 7)


@pytest.mark.ci
def test_vmap_equals_a_separate_run_and_marks_bad_images():
    def trial(x):
        return run(x, steps=2).model.sample(KEY, 200)

    x = np.float32(IMAGES / 255)
    samples = jax.jit(jax.vmap(trial))(np.stack([x, np.where(x > 0.7, np.nan, x)]))
    assert_close(samples[0], trial(x), 1e-2)
    assert np.isnan(samples[1]).all()


def test_the_usual_distance_matches_a_k_d_tree_and_ignores_duplicates():
    x = np.float32(IMAGES / 128 - 1)
    rows = x.reshape(len(x), -1)
    expected = spatial.KDTree(rows).query(rows, k=2)[0][:, 1].mean()
    assert_close(reference_of(np.concatenate([x, x])).usual, expected, 1e-4)
    blemished = x + np.random.default_rng(0).choice(np.float32([-1, 1]), x.shape) / 128
    assert_close(reference_of(np.concatenate([x, blemished])).usual, expected, 0.05)


def test_the_spread_grows_for_copies_and_shrinks_for_strays():
    x = jnp.asarray(IMAGES / 128 - 1, jnp.float32)
    for_copies, for_strays = (
        next_spread(jnp.float32(1), fake, x, reference_of(x)) for fake in (x[::-1], x + 1)
    )
    assert for_strays < 1 < for_copies


def test_the_model_holds_nothing_for_each_image():
    few, many = (jax.eval_shape(lambda n=n: run(stripes(n, 0)).model) for n in (37, 101))
    assert [*map(jnp.shape, jax.tree.leaves(few))] == [*map(jnp.shape, jax.tree.leaves(many))]


def test_the_moments_of_a_few_images_are_not_kept():
    assert jax.eval_shape(lambda: run(stripes(4, 0), steps=0).model).generator.prior is None


def test_no_component_of_the_prior_singles_an_image_out():
    codes = np.random.default_rng(0).normal(size=(100, 7)).astype(np.float32)
    codes[:3] += 50 * np.eye(3, 7)
    prior = jax.device_get(jax.jit(_prior.fit_prior)(codes, None))
    shares, used = prior.shares[0], prior.shares[0] > 0
    assert 3 < used.sum() <= 20
    assert shares[used].min() > 4.9 / 100
    assert spatial.distance.cdist(prior.means, codes).min() > 0.3
    second = prior.covariances + prior.means[:, :, None] * prior.means[:, None]
    assert_close(np.tensordot(shares, second, 1), codes.T @ codes / 100, 1e-4)


def test_noise_flows_smoothly_onto_the_mixture_of_its_class():
    means, leaning = np.float32([[-2, 0], [2, 1]]), np.float32([[0.3, 0.2], [0.2, 0.2]])
    prior = _prior.Prior(
        shares=jnp.array([[0.3, 0.7], [1, 0]]), means=means, covariances=np.stack([leaning] * 2)
    )
    flow = jax.jit(lambda noise, label: prior.codes(noise, jnp.full(8000, label), jnp.float32(0.3)))
    noise = np.random.default_rng(0).normal(size=(8000, 2)).astype(np.float32)
    codes = np.asarray(flow(noise, 0))
    for side, share, mean in zip(
        (codes[:, 0] < 0, codes[:, 0] > 0), (0.3, 0.7), means, strict=True
    ):
        assert abs(side.mean() - share) < 0.02
        assert abs(codes[side].mean(axis=0) - mean).max() < 0.05
        assert abs(np.cov(codes[side].T) - leaning - 0.09 * np.eye(2)).max() < 0.04
    assert np.mean(flow(noise, 1)[:, 0] < 0) > 0.99
    line = np.linspace([-2, 0], [2, 0], 8000, dtype=np.float32)
    assert abs(np.diff(flow(line, 0), axis=0)).max() < 0.1
    with pytest.raises(ValueError, match="no derivative in the prior"):
        jax.grad(lambda prior: prior.codes(noise[:1], jnp.zeros(1, int), jnp.ones(())).sum())(prior)


def test_each_saved_code_of_the_class_asked_for_is_as_likely():
    generator = dataclasses.replace(
        init_gan(KEY, shape=(8, 8), latent=8, width=2, classes=3).generator,
        codes=jnp.arange(6.0)[:, None],
        counts=jnp.array([1, 3, 2]),
        spread=jnp.float32(0),
    )
    noise = np.random.default_rng(0).normal(size=(6000, 8))
    codes = generator.code(np.float32(np.hstack([noise, np.eye(3)[np.arange(6000) % 3]])))
    for label, shares in enumerate([[1], [0, 1 / 3, 1 / 3, 1 / 3], [0, 0, 0, 0, 0.5, 0.5]]):
        assert_close(np.bincount(np.int32(codes[label::3, 0])) / 2000, np.array(shares), 0.04)


@pytest.mark.parametrize("shape", [(9, 12), ci((16, 16, 3))])
def test_the_image_penalty_has_the_derivatives_that_autodiff_gives(shape):
    rng = np.random.default_rng(0)
    network = jax.tree.map(
        lambda a: a + np.float32(rng.normal(0, 0.1, a.shape)),
        init_gan(KEY, shape=shape, width=3).discriminator,
    )

    def objective(network, x, disguise):
        scores, norms = _gradient_penalty.scores_and_gradient_norms(disguise(network), x)
        return jnp.sum(jnp.sin(scores) + norms**2)

    gradient = jax.jit(jax.grad(objective, (0, 1)), static_argnums=2)
    x = np.float32(rng.normal(size=(5, *shape)))
    ours, plain = (gradient(network, x, f) for f in (lambda n: n, lambda n: n.__call__))
    for actual, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(plain), strict=True):
        assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("shape", [(8, 8), (28, 28), (28, 28, 1), (9, 33, 3), (64, 64, 4)])
def test_every_size_of_image_fits_its_networks(shape):
    def scores(key):
        gan = init_gan(key, shape=shape)
        return gan.sample(key, 5), gan.discriminator(gan.sample(key, 5))

    assert [result.shape for result in jax.eval_shape(scores, KEY)] == [(5, *shape), (5,)]


def test_patches_and_a_matmul_are_a_convolution():
    rng = np.random.default_rng(0)
    images, kernel = rng.random((2, 8, 6, 3), np.float32), rng.random((4, 4, 3, 5), np.float32)
    expected = jax.lax.conv_general_dilated(
        images,
        kernel,
        (2, 2),
        "SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision="highest",
    )
    patches = np.asarray(_convolutions._patches(images.swapaxes(0, 3))).swapaxes(0, 3)
    assert_close(patches @ kernel.reshape(-1, 5), expected, 1e-5)
