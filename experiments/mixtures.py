"""A GAN on its defaults must find every mode of two mixtures of narrow Gaussians."""

import argparse
from typing import NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

from experiments.display import BLUE, ORANGE, RESULTS, print_table, save_figure, styled
from jaxclf.gan import init_gan, train_gan

ROWS = 20_000


class Mixture(NamedTuple):
    name: str
    centres: np.ndarray
    deviation: float
    steps: int

    def draw(self, seed: int, rows: int = ROWS) -> np.ndarray:
        rng = np.random.default_rng(seed)
        return rng.normal(rng.choice(self.centres, rows), self.deviation)

    def judge(self, samples: np.ndarray) -> tuple[int, float]:
        """The modes that hold a tenth of their fair share, and the share within 3 deviations."""
        near = np.linalg.norm(samples[:, None] - self.centres, axis=2) < 3 * self.deviation
        return np.sum(near.mean(axis=0) >= 0.1 / len(self.centres)), near.any(axis=1).mean()


_ANGLES = np.arange(8) * np.pi / 4
RING = Mixture("Ring of 8", 2 * np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), 0.02, 6000)
GRID = Mixture("Grid of 25", 2.0 * np.indices((5, 5)).reshape(2, -1).T - 4, 0.05, 20_000)

Study = list[tuple[Mixture, list[np.ndarray]]]


def imitate(mixture: Mixture, seed: int) -> np.ndarray:
    keys = jax.random.split(jax.random.key(seed), 3)
    run = train_gan(keys[0], init_gan(keys[1], shape=2), mixture.draw(seed), steps=mixture.steps)
    return np.asarray(run.model.sample(keys[2], 10_000))


def report(study: Study) -> None:
    def row(mixture: Mixture, samples: list[np.ndarray]) -> list[str]:
        modes, shares = zip(*map(mixture.judge, samples), strict=True)
        cells = ", ".join(map(str, modes)), ", ".join(f"{share:.0%}" for share in shares)
        return [mixture.name, f"{mixture.steps:,}", *cells]

    print("A GAN on its defaults, for each seed\n")
    header = ["Mixture", "Steps", "Modes covered", "Within three deviations"]
    print_table(header, [row(*result) for result in study])


@styled
def draw(study: Study) -> Figure:
    figure = Figure(figsize=(4.2 * len(study), 4.4))
    panels = figure.subplots(1, len(study), squeeze=False)[0]
    for axes, (mixture, samples) in zip(panels, study, strict=True):
        axes.scatter(*mixture.centres.T, s=250, color="none", edgecolor=ORANGE)
        axes.scatter(*samples[0][:3000].T, s=3, color=BLUE, linewidth=0)
        axes.set(title=f"{mixture.name}: 3,000 samples, modes circled", aspect="equal")
    return figure


def main(mixtures: tuple[Mixture, ...] = (RING, GRID), seeds: int = 3) -> None:
    study = [(mixture, [imitate(mixture, seed) for seed in range(seeds)]) for mixture in mixtures]
    report(study)
    save_figure(draw(study), RESULTS / "mixtures.png")


if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m experiments.mixtures", description=__doc__).parse_args()
    main()
