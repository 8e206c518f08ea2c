"""NNX modules. Importing this file skips the test where Flax's NNX does not suit the JAX."""

import jax.numpy as jnp
import pytest

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)


class NNXNet(nnx.Module):
    def __init__(self, rate=0.3, outputs=1, dtype=jnp.float32):
        rngs, dtypes = nnx.Rngs(0), {"dtype": dtype, "param_dtype": dtype}
        self.norm = nnx.BatchNorm(4, momentum=0.9, rngs=rngs, **dtypes)
        self.hidden = nnx.Linear(4, 8, rngs=rngs, **dtypes)
        self.drop = nnx.Dropout(rate, rngs=rngs)
        self.head = nnx.Linear(8, outputs, rngs=rngs, **dtypes)

    def __call__(self, x):
        scores = self.head(self.drop(jnp.tanh(self.hidden(self.norm(x)))))
        return scores[:, 0] if scores.shape[1] == 1 else scores


class Tied(nnx.Module):
    def __init__(self):
        self.hidden = self.again = nnx.Linear(4, 4, rngs=nnx.Rngs(0))
        self.head = nnx.Linear(4, 1, rngs=nnx.Rngs(1))

    def __call__(self, x):
        self.seen = nnx.data(nnx.Intermediate(x))
        return self.head(self.again(jnp.tanh(self.hidden(x))))


class Plain(nnx.Module):
    def __init__(self):
        self.hidden, self.head = (nnx.Linear(4, n, rngs=nnx.Rngs(n)) for n in (4, 1))

    def __call__(self, x):
        return self.head(self.hidden(x))[:, 0]


class Stubborn(NNXNet):
    def __call__(self, x):
        return self.head(self.hidden(self.norm(x, use_running_average=False)))[:, 0]


class Noisy(NNXNet):
    def __call__(self, x):
        return self.head(self.drop(self.hidden(x), deterministic=False))[:, 0]


class TrainsByDefault(NNXNet):
    def __call__(self, x, train=True):
        return super().__call__(x)
