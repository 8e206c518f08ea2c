"""Which loss finds a rare class in images? Shirts among the rest of Fashion-MNIST.

Every method gets the same network, rows, batches and steps, and four learning rates to try.
"""

import argparse
import functools
import gzip
import importlib.util
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax

from experiments.convnet import ConvNet, torch_convnet
from experiments.display import print_table
from jaxclf import Loss, losses, metrics, training, uncertainty

SHIRT, TRAINING_ROWS, VALIDATION_ROWS = 6, 20_000, 5_000
STEPS, BATCH, POSITIVE_SHARE, VALIDATE_EVERY = 600, 64, 0.25, 100
SEEDS, TUNING_SEED = range(1, 6), 0

Scorer = Callable[[np.ndarray], np.ndarray]


class Images(NamedTuple):
    x: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Images":
        return Images(self.x[rows], self.labels[rows])


class Method(NamedTuple):
    fit: Callable[[Images, Images, float, int], Scorer]
    rates: tuple[float, ...]


def load(folder: Path, part: str) -> Images:
    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    pixels = read("images-idx3", 16).reshape(-1, 28, 28, 1)
    return Images(pixels / np.float32(255), read("labels-idx1", 8) == SHIRT)


def deal(pool: Images, prevalence: float, seed: int) -> tuple[Images, Images]:
    """Training and validation rows, each with this share of positives."""
    rng, parts = np.random.default_rng(seed), []
    for side, share in (pool.labels, prevalence), (~pool.labels, 1 - prevalence):
        ends = np.cumsum([round(share * TRAINING_ROWS), round(share * VALIDATION_ROWS)])
        parts.append(np.split(rng.permutation(np.flatnonzero(side)), ends)[:2])
    return tuple(pool.take(np.concatenate(rows)) for rows in zip(*parts, strict=True))


def balanced_batches(rows: Images, seed: int) -> Iterator[Images]:
    """Shuffled epochs of each class, as `train` draws them."""
    rng, positives = np.random.default_rng(seed), round(POSITIVE_SHARE * BATCH)

    def epochs(side: np.ndarray, size: int) -> np.ndarray:
        members = np.flatnonzero(side)
        shuffles = [rng.permutation(members) for _ in range(STEPS * size // len(members) + 1)]
        return np.concatenate(shuffles)[: STEPS * size].reshape(STEPS, size)

    sides = epochs(rows.labels, positives), epochs(~rows.labels, BATCH - positives)
    return map(rows.take, np.hstack(sides))


adam = functools.cache(optax.adam)


def with_jaxclf(loss: Loss, rows: Images, held_out: Images, rate: float, seed: int) -> Scorer:
    run = training.train(
        jax.random.key(seed),
        ConvNet(seed),
        *rows,
        loss=loss,
        optimizer=adam(rate),
        steps=STEPS,
        batch_size=BATCH,
        positive_share=POSITIVE_SHARE,
        validation=held_out,
        validation_loss=metrics.pairwise_disagreement,
        validate_every=VALIDATE_EVERY,
        patience=STEPS,
        progress=False,
    )
    return lambda x: np.asarray(run.model(x))


def with_libauc(rows: Images, held_out: Images, rate: float, seed: int) -> Scorer:
    """AUC-M of sigmoid scores under PESG, with LibAUC's defaults."""
    import torch
    from libauc.losses import AUCMLoss
    from libauc.optimizers import PESG

    network, loss = torch_convnet(seed), AUCMLoss(device="cpu")
    optimizer = PESG(network.parameters(), loss_fn=loss, lr=rate, device="cpu", verbose=False)

    def score(x: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            parts = torch.from_numpy(x).permute(0, 3, 1, 2).split(256)
            return torch.cat([network.eval()(part)[:, 0] for part in parts]).numpy()

    best, kept = -1.0, {}
    for step, (x, labels) in enumerate(balanced_batches(rows, seed), 1):
        scores = network.train()(torch.from_numpy(x).permute(0, 3, 1, 2)).sigmoid()
        optimizer.zero_grad()
        loss(scores, torch.from_numpy(labels).float()).backward()
        optimizer.step()
        if step % VALIDATE_EVERY == 0 and (auc := auc_on(score, held_out)) > best:
            best, kept = auc, {name: value.clone() for name, value in network.state_dict().items()}
    network.load_state_dict(kept)
    return score


def auc_on(scorer: Scorer, rows: Images) -> float:
    return float(metrics.roc_auc(scorer(rows.x), rows.labels))


METHODS = {
    **{
        loss.__name__: Method(functools.partial(with_jaxclf, loss), (3e-4, 1e-3, 3e-3, 1e-2))
        for loss in (
            losses.logistic_loss,
            losses.focal_loss,
            losses.auc_loss,
            losses.auc_margin_loss,
        )
    },
    "LibAUC's AUC-M": Method(with_libauc, (0.03, 0.1, 0.3, 1.0)),
}


def study(method: Method, pool: Images, test: Images, prevalence: float) -> list[str]:
    """The chosen rate, the mean test AUC with a 95% interval, and a run's seconds."""
    rows, held_out = deal(pool, prevalence, TUNING_SEED)
    times = []

    def timed(*arguments: object) -> Scorer:
        start, scorer = time.perf_counter(), method.fit(*arguments)
        times.append(time.perf_counter() - start)
        return scorer

    rate = max(method.rates, key=lambda r: auc_on(timed(rows, held_out, r, TUNING_SEED), held_out))
    aucs = [auc_on(timed(*deal(pool, prevalence, seed), rate, seed), test) for seed in SEEDS]
    mean = uncertainty.compare(aucs, 0, test_share=0)
    seconds = f"{times[0]:.1f}, {np.median(times[-len(SEEDS) :]):.1f}"
    return [f"{rate:g}", f"{mean.difference:.3f} ± {mean.high - mean.difference:.3f}", seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path("/usr/share/datasets/fashion-mnist")
    parser.add_argument("--data", type=Path, default=default, help="holds the four IDX files")
    folder = parser.parse_args().data
    pool, test, methods = load(folder, "train"), load(folder, "t10k"), dict(METHODS)
    if not importlib.util.find_spec("libauc"):
        print(f"{methods.popitem()[0]} is left out: `pip install --no-deps libauc` adds it.\n")
    for prevalence in 0.01, 0.1:
        header = [f"{prevalence:.0%} shirts", "Rate", "Test AUC", "Seconds: first, later"]
        print_table(
            header, ([name, *study(m, pool, test, prevalence)] for name, m in methods.items())
        )


if __name__ == "__main__":
    main()
