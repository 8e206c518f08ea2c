"""The value and gradient of the all-pairs losses, beside losses that enumerate the pairs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks.harness import Job, Peer
from jaxclf import losses, metrics

OF_DIFFERENCE = {
    "hinge": lambda d: jax.nn.relu(1 - d),
    "squared_hinge": lambda d: jax.nn.relu(1 - d) ** 2,
    "square": lambda d: (1 - d) ** 2,
    "exponential": lambda d: jnp.exp(-d),
    "logistic": lambda d: jax.nn.softplus(-d),
    "sigmoid": lambda d: jax.nn.sigmoid(-d),
}


def auc_loss(surrogate: str, rows: int, calls: int = 1, own: bool = False) -> Job:
    rng = np.random.default_rng(0)
    labels = rng.permutation(rows) < rows // 3
    positives, negatives = np.flatnonzero(labels), np.flatnonzero(~labels)
    scores, labels = jax.device_put((rng.standard_normal(rows, np.float32) + labels, labels))

    def timed(function: Callable[..., Any]) -> Callable[[], Any]:
        compiled = jax.jit(function)

        def run() -> Any:
            for _ in range(calls):
                answer = jax.block_until_ready(compiled(scores, labels))
            return answer

        return run

    def pair_matrix(scores: jax.Array, _: jax.Array) -> jax.Array:
        return OF_DIFFERENCE[surrogate](scores[positives, None] - scores[None, negatives]).mean()

    def rax(scores: jax.Array, labels: jax.Array) -> jax.Array:
        import rax

        return getattr(rax, f"pairwise_{surrogate}_loss")(scores, labels.astype(float))

    def quality(answer: tuple) -> np.ndarray:
        value, gradient = answer
        return np.append(gradient * rows / 3, value)

    peers = [Peer("pair matrix", "jax", timed(jax.value_and_grad(pair_matrix)))]
    if rows == 16_384:
        peers.append(Peer("rax", "rax", timed(jax.value_and_grad(rax))))
    elif rows > 16_384:
        peers = [Peer("roc_auc", "jax", timed(metrics.roc_auc), same_work=False)]
    given: Any = OF_DIFFERENCE[surrogate] if own else surrogate
    ours = timed(jax.value_and_grad(partial(losses.auc_loss, surrogate=given)))
    return Job(ours, tuple(peers), quality, tolerance=1e-4)


JOBS = {
    **{f"AUC loss, {s}, 16,384": partial(auc_loss, s, 16_384) for s in ("hinge", "logistic")},
    **{
        f"AUC loss, {s} as a function, 16,384": partial(auc_loss, s, 16_384, own=True)
        for s in ("hinge", "logistic")
    },
    **{f"AUC loss, {s}, 1e6": partial(auc_loss, s, 10**6) for s in OF_DIFFERENCE},
    "AUC loss, logistic, 1e7": partial(auc_loss, "logistic", 10**7),
    **{f"AUC loss, {s}, 256, 1,000 calls": partial(auc_loss, s, 256, 1000) for s in OF_DIFFERENCE},
}
