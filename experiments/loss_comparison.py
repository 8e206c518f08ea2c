"""Do AUC losses rank rare events better than logistic regression? Ten splits, two scorers."""

import argparse
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax
from matplotlib.figure import Figure
from scipy import stats
from tqdm import tqdm

from experiments.data import Data, load, standardise
from experiments.display import BLUE, GREY, ORANGE, RESULTS, print_table, save_figure, styled
from jaxclf import losses, metrics, scorers, training

BASELINE = "linear", "balanced logistic"
LOSSES = {
    "balanced logistic": losses.logistic_loss,
    "logistic": losses.logistic_loss,
    "focal": losses.focal_loss,
    "AUC, squared hinge": losses.auc_loss,
    "AUC, logistic": partial(losses.auc_loss, surrogate="logistic"),
    "AUC margin": losses.auc_margin_loss,
}
PENALTIES = 0.1, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5
OPTIMIZERS = [optax.adam(3e-4), optax.adam(3e-3)]

Results = dict[tuple[str, str], np.ndarray]


class Split(NamedTuple):
    seed: int
    train: Data
    tuning: np.ndarray
    """The training rows that are held out while settings are chosen."""
    test: Data


def splits(data: Data, count: int) -> Iterator[Split]:
    for seed in range(count):
        order = np.random.default_rng(seed).permutation(len(data.labels))
        test, train = np.split(order, [len(order) // 5])
        train, test = standardise(data.take(train), data.take(test))
        yield Split(seed, train, np.arange(len(train.labels)) % 4 == 0, test)


def weights_for(name: str, rows: Data) -> np.ndarray:
    if not name.startswith("balanced"):
        return rows.weights / rows.weights.mean()
    return np.where(rows.labels, 0.5 / rows.labels.mean(), 0.5 / (~rows.labels).mean())


@cache
def linear_fit(name: str) -> Callable:
    """One object for each loss, so that all splits share a compilation."""
    return partial(scorers.fit_linear, loss=LOSSES[name])


def linear(name: str, split: Split) -> Callable:
    """Choose the penalty, then refit on all training rows."""
    (x, labels, _), weights = split.train, weights_for(name, split.train)
    fit, grid = linear_fit(name), {"l2": PENALTIES}
    trials = training.cross_validate(
        fit, x, labels, folds=split.tuning[None], grid=grid, weights=weights
    )
    return fit(x, labels, l2=PENALTIES[trials.metrics.argmax()], weights=weights).model


def mlp(name: str, split: Split) -> Callable:
    """Choose the learning rate, and the step at which to stop."""
    (x, labels, _), key = split.train, jax.random.key(split.seed)
    fit = partial(
        training.train,
        key,
        scorers.init_mlp(key, inputs=x.shape[1], hidden=(32,)),
        x,
        labels,
        loss=LOSSES[name],
        steps=4000,
        batch_size=512,
        validation=split.train.take(split.tuning)[:2],
        validation_loss=metrics.pairwise_disagreement,
        validate_every=20,
        patience=15,
        weights=weights_for(name, split.train),
        where=~split.tuning,
        progress=False,
    )
    candidates = [fit(optimizer=optimizer).model for optimizer in OPTIMIZERS]
    held_x, held_labels, _ = split.train.take(split.tuning)
    return max(candidates, key=lambda model: metrics.roc_auc(model(held_x), held_labels))


def run(data: Data, count: int = 10, names: tuple[str, ...] = tuple(LOSSES)) -> Results:
    """Each method's test AUC on each split."""
    aucs: dict[tuple[str, str], list] = {}
    for split in tqdm(splits(data, count), "splits", count, leave=False, disable=None):
        for scorer, fit in ("linear", linear), ("MLP", mlp):
            for name in names:
                auc = metrics.roc_auc(fit(name, split)(split.test.x), split.test.labels)
                aucs.setdefault((scorer, name), []).append(auc)
    return {method: np.array(values) for method, values in aucs.items()}


def gain(results: Results, method: tuple[str, str]) -> tuple[float, float]:
    """The mean gain on the baseline, and the half-width of its 95% interval.

    The splits share rows, so the variance has Nadeau and Bengio's (2003) correction.
    """
    gains = results[method] - results[BASELINE]
    variance = gains.var(ddof=1) * (1 / len(gains) + 1 / 4)
    return gains.mean(), stats.t.ppf(0.975, len(gains) - 1) * variance**0.5


def report(results: Results) -> None:
    print_table(
        ["Method", "Mean test AUC", "Gain, with 95% interval"],
        [
            [
                ", ".join(method),
                f"{aucs.mean():.3f}",
                "{:+.3f} ± {:.3f}".format(*gain(results, method)),
            ]
            for method, aucs in results.items()
        ],
    )


@styled
def draw(name: str, results: Results) -> Figure:
    figure = Figure(figsize=(7, 4.2))
    axis = figure.subplots()
    for row, method in enumerate(results):
        colour, (mean, error) = BLUE if method[0] == "linear" else ORANGE, gain(results, method)
        each = results[method] - results[BASELINE]
        axis.plot(each, [row] * len(each), "|", color=colour, alpha=0.5)
        axis.errorbar(mean, row, xerr=error, fmt="o", color=colour)
    axis.axvline(0, color=GREY, linewidth=0.8)
    axis.set_yticks(range(len(results)), [": ".join(method) for method in results])
    axis.invert_yaxis()
    axis.set_xlabel("Test AUC less that of balanced logistic regression")
    axis.set_title(f"{name}: each split, the mean and its 95% interval")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m experiments.loss_comparison", description=__doc__
    )
    parser.add_argument("name", nargs="?", default="caravan")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="where NAME.csv.gz lies")
    options = parser.parse_args()
    try:
        table = load(options.name, options.data)
    except (FileNotFoundError, ValueError) as error:
        parser.error(str(error))
    results = run(table)
    report(results)
    save_figure(draw(options.name, results), RESULTS / f"loss_comparison_{options.name}.png")
