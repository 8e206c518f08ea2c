"""The runs of NNX modules that earlier releases saved."""

from functools import partial

import jax
import numpy as np
import optax
import pytest

from jaxclf import losses, training

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

X = np.float32(np.sin(np.arange(72).reshape(24, 3) ** 2))
LABELS = X[:, 0] + np.cos(np.arange(24)) > 0
OPTIONS = {"loss": losses.logistic_loss, "optimizer": optax.adam(0.1), "steps": 3, "batch_size": 8}
WATCH = {"validation": (X, LABELS), "validate_every": 1, "patience": 9}


class Net(nnx.Module):
    def __init__(self, norm, rate):
        rngs = nnx.Rngs(0)
        self.norm = nnx.BatchNorm(3, rngs=rngs) if norm else jax.nn.tanh
        drop = [nnx.Dropout(rate, rngs=rngs)] if rate else []
        self.head = nnx.Sequential(*drop, nnx.Linear(3, 1, rngs=rngs))

    def __call__(self, x):
        return self.head(self.norm(x))[:, 0]


def train(norm=True, rate=0.0, infers=False, **options):
    module = Net(norm, rate)
    if infers:
        module.eval()
    return training.train(jax.random.key(0), module, X, LABELS, **OPTIONS, **options)


FIRST_RELEASE = {
    "nnx_plain": partial(train, norm=False, **WATCH),
    "nnx_norm": train,
    "nnx_inferring": partial(train, rate=0.3, infers=True, **WATCH),
}


def masked(*, norm, state=None):
    """Adam trains all but the biases. Two of the saved runs had these labels over the module."""
    module = Net(norm, 0.0)
    labels = jax.tree.map_with_path(
        lambda path, _: "frozen" if "bias" in jax.tree_util.keystr(path) else "free",
        nnx.state(module, nnx.Param),
    )
    parts = {"free": optax.adam(0.1), "frozen": optax.set_to_zero()}
    options = OPTIONS | WATCH | {"optimizer": optax.partition(parts, lambda _: labels)}
    return training.train(jax.random.key(0), module, X, LABELS, state=state, **options)


SECOND_RELEASE = {
    "nnx_plain_mask_over_module": partial(masked, norm=False),
    "nnx_norm_mask_over_module": partial(masked, norm=True),
    "nnx_norm_mask_over_state": partial(masked, norm=True),
    "nnx_dropout": partial(train, rate=0.3),
}
