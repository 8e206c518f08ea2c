"""A size that would exhaust memory is refused at once, by name."""

from functools import partial

import jax
import pytest

from jaxclf.gan import init_gan, train_gan
from jaxclf.scorers import init_mlp
from jaxclf.training import train, train_stream
from tests.training.networks import KEY, LABELS, OPTIONS, X

HUGE = 10**9
mlp, table = partial(init_mlp, KEY, inputs=4), partial(init_gan, KEY, shape=4)
images = partial(init_gan, KEY, shape=(64, 64, 3))
CASES = [
    ("inputs", lambda: mlp(inputs=HUGE)),
    ("hidden", lambda: mlp(hidden=HUGE)),
    ("hidden", lambda: mlp(hidden=(50_000, 50_000))),
    ("hidden", lambda: mlp(inputs=10**6, hidden=10**4)),
    ("hidden", lambda: mlp(hidden=range(1, HUGE))),
    ("outputs", lambda: mlp(outputs=10**8)),
    ("batch_size", lambda: train(KEY, mlp(), X, LABELS, steps=1, batch_size=10**8, **OPTIONS)),
    ("steps", lambda: train(KEY, mlp(), X, LABELS, steps=HUGE, **OPTIONS)),
    ("steps", lambda: train_stream(KEY, mlp(), [], steps=HUGE, **OPTIONS)),
    ("width", lambda: table(width=HUGE)),
    ("width", lambda: table(shape=100_000, width=5000)),
    ("width", lambda: images(width=1000)),
    ("latent", lambda: table(latent=10**8)),
    ("latent", lambda: images(latent=10**6)),
    ("shape", lambda: table(shape=10**7)),
    ("shape", lambda: table(shape=(10**5, 10**5))),
    ("n", lambda: table().sample(KEY, 10**8)),
    ("n", lambda: table().walk(KEY, 10**8)),
    ("batch_size", lambda: train_gan(KEY, table(), X, steps=1, batch_size=10**8)),
    ("discriminator_steps", lambda: train_gan(KEY, table(), X, steps=1, discriminator_steps=10**6)),
]


@pytest.mark.parametrize(("name", "call"), CASES)
def test_a_vast_size_is_refused(name, call):
    with pytest.raises(ValueError, match=rf"`(len\()?{name}\)?` must be a whole number"):
        call()


def test_the_widest_networks_that_a_gan_allows_can_be_built():
    for options in {"shape": 2, "width": 7000}, {"shape": 2**18}, {"shape": (64, 64), "width": 256}:
        jax.eval_shape(partial(init_gan, KEY, **options))
