"""A conditional GAN draws what it is asked for."""

import jax
import numpy as np
import pytest

import jaxclf
from jaxclf.gan import _gradient_penalty, init_gan, train_gan
from tests.support import assert_close, ci

KEY, LABELS = jax.random.key(0), np.arange(300) % 3


@pytest.mark.parametrize("shape", [(2,), ci((8, 8))])
def test_samples_follow_their_labels_after_saving(shape, tmp_path):
    x = (np.random.default_rng(0).normal(size=(*shape, 300)) + 10 * LABELS).T
    run = train_gan(KEY, init_gan(KEY, shape=shape, classes=3), x, labels=LABELS, steps=400)
    jaxclf.save(tmp_path / "gan", run.model)
    means = np.asarray(jaxclf.load(tmp_path / "gan").sample(KEY, 300, labels=LABELS))
    assert np.mean(abs(means.reshape(300, -1).mean(axis=1) - 10 * LABELS) < 5) > 0.95
    first, *_, last = np.reshape(run.model.walk(KEY, 5, labels=[2, 0]), (5, -1)).mean(axis=1)
    assert first > 15 > 5 > last


@pytest.mark.ci
def test_the_penalty_of_a_class_has_the_gradient_that_autodiff_gives():
    network = init_gan(KEY, shape=(8, 8), width=2, classes=3).discriminator
    network = jax.tree.map(lambda leaf: leaf + 0.1, network)
    x, chosen = jax.random.normal(KEY, (4, 8, 8)), jax.nn.one_hot(LABELS[:4], 3)

    def total(network, wrap):
        scores, norms = _gradient_penalty.scores_and_gradient_norms(wrap(network), x, chosen)
        return (scores**2 + norms).sum()

    gradient = jax.jit(jax.grad(total), static_argnums=1)
    ours, plain = (gradient(network, wrap) for wrap in (lambda n: n, lambda n: n.__call__))
    assert_close(ours, plain, 1e-4)


@pytest.mark.parametrize(
    ("classes", "labels", "message"),
    [
        (3, None, "needs `labels=`"),
        (3, [0, 3], "holds 3.0 in row 1"),
        (3, [0, 0.5], "from 0 to 2"),
        (3, [0, 1, 2], r"shape \(2,\)"),
        (None, [0, 1], "init_gan"),
    ],
)
def test_bad_labels_are_refused(classes, labels, message):
    gan = init_gan(KEY, shape=2, classes=classes)
    with pytest.raises(ValueError, match=message):
        gan.sample(KEY, 2, labels=labels)
    with pytest.raises(ValueError, match=message):
        train_gan(KEY, gan, np.eye(2), labels=labels, steps=1)


def test_a_class_without_examples_is_refused():
    with pytest.raises(ValueError, match="no example of class 1"):
        train_gan(KEY, init_gan(KEY, shape=2, classes=3), np.eye(2), labels=[0, 2], steps=1)
