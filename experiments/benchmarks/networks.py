"""`train` and `train_stream` beside a jitted step that is written by hand."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
import optax
from flax import nnx

from experiments.benchmarks.harness import Job, Peer, on_device
from experiments.convnet import ConvNet, HandLoop
from jaxclf import losses, training

ROWS, BATCH = 6400, 64


class DenseNet(nnx.Module):
    def __init__(self, seed: int) -> None:
        rngs = nnx.Rngs(seed)
        hidden = nnx.Linear(784, 64, rngs=rngs), nnx.BatchNorm(64, rngs=rngs), nnx.relu
        self.layers = nnx.Sequential(
            *hidden, nnx.Dropout(0.3, rngs=rngs), nnx.Linear(64, 1, rngs=rngs)
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.layers(x.reshape(len(x), -1))[:, 0]


def network_steps(make: type, steps: int, *, stream: bool) -> Job:
    rng, module, adam = np.random.default_rng(0), make(0), optax.adam(1e-4)
    x, labels = rng.standard_normal((ROWS, 28, 28, 1), np.float32), rng.random(ROWS) < 0.25
    options = {"loss": losses.auc_loss, "optimizer": adam}
    by_hand, key = HandLoop(module, **options), jax.random.key(0)
    table = on_device(x, labels)  # A stream comes from the host, on both sides.

    def batches() -> Iterator[tuple]:
        shuffle = np.random.default_rng(1).permutation  # Anew in each epoch, as `train` does.
        order = np.resize([shuffle(ROWS) for _ in range(steps * BATCH // ROWS + 1)], (steps, BATCH))
        return ((x[rows], labels[rows]) for rows in order)

    def ours() -> jax.Array:
        if stream:
            return training.train_stream(key, module, batches(), progress=False, **options).losses
        sizes = {"steps": steps, "batch_size": BATCH}
        return training.train(key, module, *table, progress=False, **sizes, **options).losses

    peer = Peer("by hand", "flax", lambda: by_hand(module, batches())[1])
    return Job(ours, (peer,), np.mean, tolerance=0.05)


JOBS = {
    f"NNX {name}, {steps:,} steps{', streamed' * stream}": partial(
        network_steps, make, steps, stream=stream
    )
    for name, make, steps in (("convolutions", ConvNet, 200), ("MLP", DenseNet, 1000))
    for stream in (False, True)
}
