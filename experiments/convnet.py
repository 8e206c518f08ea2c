"""One small convolutional network, in Flax NNX and in PyTorch, and a training loop by hand."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

WIDTHS, DROPOUT = (1, 16, 32), 0.3


class ConvNet(nnx.Module):
    """For `(n, 28, 28, 1)`: two strided convolutions with BatchNorm, dropout, and one unit."""

    def __init__(self, seed: int) -> None:
        rngs, layers = nnx.Rngs(seed), []
        for inputs, outputs in itertools.pairwise(WIDTHS):
            convolution = nnx.Conv(inputs, outputs, (3, 3), 2, padding=1, use_bias=False, rngs=rngs)
            layers += [convolution, nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs), nnx.relu]
        self.features = nnx.Sequential(*layers)
        self.dropout = nnx.Dropout(DROPOUT, rngs=rngs)
        self.head = nnx.Linear(49 * WIDTHS[-1], 1, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.head(self.dropout(self.features(x).reshape(len(x), -1)))[:, 0]


def torch_convnet(seed: int) -> Any:
    """The same layers, for `(n, 1, 28, 28)`."""
    import torch
    from torch import nn

    torch.manual_seed(seed)
    layers: list = []
    for inputs, outputs in itertools.pairwise(WIDTHS):
        convolution = nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(DROPOUT), nn.Linear(49 * WIDTHS[-1], 1))


class HandLoop:
    """A step that `jax.jit` compiles over the module's arrays, which is Flax's fastest way."""

    def __init__(self, module: nnx.Module, loss: Callable, optimizer: Any) -> None:
        self.graph, self.optimizer = nnx.graphdef(module), optimizer

        def objective(params: Any, rest: Any, x: Any, labels: Any) -> tuple:
            module = nnx.merge(self.graph, params, rest, copy=True)
            return loss(module(x), labels), nnx.state(module, nnx.Not(nnx.Param))

        @jax.jit
        def step(carry: tuple, x: Any, labels: Any) -> tuple:
            params, rest, state = carry
            (value, rest), slopes = jax.value_and_grad(objective, has_aux=True)(
                params, rest, x, labels
            )
            updates, state = optimizer.update(slopes, state, params)
            return (optax.apply_updates(params, updates), rest, state), value

        self.step = step

    def __call__(self, module: nnx.Module, batches: Iterable) -> tuple[nnx.Module, np.ndarray]:
        _, params, rest = nnx.split(module, nnx.Param, ...)
        carry, history = (params, rest, self.optimizer.init(params)), []
        for x, labels in batches:
            carry, value = self.step(carry, x, labels)
            history.append(value)
        trained = nnx.merge(self.graph, *carry[:2])
        trained.eval()
        return trained, np.array(jax.device_get(history))
