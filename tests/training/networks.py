"""Small networks with batch statistics and dropout, in each library, and rows for them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen

from jaxclf import losses
from jaxclf.training import Network

KEY, ADAM = jax.random.key(0), optax.adam(0.01)
OPTIONS = {"loss": losses.logistic_loss, "optimizer": ADAM}
_RNG = np.random.default_rng(0)
X = (5 + 3 * _RNG.normal(size=(256, 4))).astype(np.float32)
LABELS = X[:, 0] - X[:, 1] + _RNG.normal(size=256) > 1


def nnx_net(**options):
    """Import late, so that only the tests that need NNX skip where it does not import."""
    from tests.training.nnx_modules import NNXNet

    return NNXNet(**options)


class LinenNet(linen.Module):
    @linen.compact
    def __call__(self, x, train=False):
        x = linen.Dense(8)(linen.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        return linen.Dense(1)(linen.Dropout(0.3, deterministic=not train)(jnp.tanh(x)))


class EquinoxNet(eqx.Module):
    layers: eqx.nn.Sequential

    def __init__(self):
        keys, nn = jax.random.split(KEY), eqx.nn
        self.layers = nn.Sequential(
            [
                nn.BatchNorm(4, axis_name="rows", momentum=0.9, mode="batch"),
                nn.Linear(4, 8, key=keys[0]),
                nn.Lambda(jnp.tanh),
                nn.Dropout(0.3),
                nn.Linear(8, "scalar", key=keys[1]),
            ]
        )

    def __call__(self, x, state, *, key=None):
        return self.layers(x, state, key=key)


MODELS = {
    "nnx": nnx_net,
    "linen": lambda: Network.from_linen(LinenNet(), LinenNet().init(KEY, X[:1])),
    "equinox": lambda: Network.from_equinox(*eqx.nn.make_with_state(EquinoxNet)()),
}


def arrays(tree):
    def plain(leaf):
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return [plain(leaf) for leaf in jax.tree.leaves(tree)]


def assert_same(first, second):
    np.testing.assert_equal(arrays(first), arrays(second))


def batches_of(sizes):
    starts = np.cumsum([0, *sizes])
    rows = (
        np.arange(start, start + size) % len(X) for start, size in zip(starts, sizes, strict=False)
    )
    return [(X[each], LABELS[each]) for each in rows]
