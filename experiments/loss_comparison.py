"""Do AUC losses rank rare events better than the logistic loss? Five folds, three scorers."""

import argparse
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from experiments.data import Data, load, standardise
from experiments.display import BLUE, GREEN, GREY, ORANGE, RESULTS, print_table, save_figure, styled
from jaxclf import losses, metrics, scorers, training, uncertainty

BASELINE = "linear", "logistic"
FOLDS = 5
LOSSES = {
    "logistic": losses.logistic_loss,
    "balanced logistic": losses.logistic_loss,
    "focal": losses.focal_loss,
    "AUC, squared hinge": losses.auc_loss,
    "AUC, logistic": partial(losses.auc_loss, surrogate="logistic"),
    "AUC margin": losses.auc_margin_loss,
}
PENALTIES = 0.1, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5

Method = tuple[str, str]
"""The names of a scorer and a loss."""
Results = dict[Method, np.ndarray]


def splits(data: Data) -> Iterator[tuple[Data, Data]]:
    """Shuffled training and test rows. The folds have one size, and so share a compilation."""
    order = np.random.default_rng(0).permutation(len(data.labels))
    for fold in np.arange(len(order) // FOLDS * FOLDS).reshape(FOLDS, -1):
        yield data.take(np.delete(order, fold)), data.take(order[fold])


def weights_for(name: str, rows: Data) -> np.ndarray:
    if name.startswith("balanced"):
        return np.where(rows.labels, 0.5 / rows.labels.mean(), 0.5 / (~rows.labels).mean())
    return rows.weights / rows.weights.mean()


@cache
def linear_fit(name: str) -> Callable:
    """One object for each loss, so that all splits share a compilation."""
    return partial(scorers.fit_linear, loss=LOSSES[name])


def linear(name: str, seed: int, train: Data, test: Data) -> jax.Array:
    """Choose the penalty on a quarter of the training rows, then refit on them all."""
    train, test = standardise(train, test)
    (x, labels, _), weights = train, weights_for(name, train)
    fit, tuning = linear_fit(name), np.arange(len(labels)) % 4 == seed % 4
    trials = training.cross_validate(
        fit, x, labels, folds=tuning[None], grid={"l2": PENALTIES}, weights=weights
    )
    return fit(x, labels, l2=PENALTIES[trials.metrics.argmax()], weights=weights).model(test.x)


def untuned(fit: Callable, name: str, seed: int, train: Data, test: Data) -> jax.Array:
    key, weights = jax.random.key(seed), weights_for(name, train)
    return fit(key, train.x, train.labels, loss=LOSSES[name], weights=weights).model(test.x)


SCORERS: dict[str, Callable[[str, int, Data, Data], jax.Array]] = {
    "linear": linear,
    "boosting": partial(untuned, scorers.fit_boosting),
    "network": partial(untuned, scorers.fit_network),
}


def measure(data: Data, scorer: str, name: str) -> np.ndarray:
    """One method's test AUC on each fold."""
    return np.array(
        [
            metrics.roc_auc(SCORERS[scorer](name, seed, train, test), test.labels)
            for seed, (train, test) in enumerate(splits(data))
        ]
    )


def run(data: Data, names: tuple[str, ...] = tuple(LOSSES)) -> Results:
    methods = tqdm(list(product(SCORERS, names)), "methods", leave=False, disable=None)
    return {method: measure(data, *method) for method in methods}


def gain(results: Results, method: Method, over: Method = BASELINE) -> tuple[float, float]:
    """The mean gain in AUC, and the half-width of its 95% interval."""
    found = uncertainty.compare(results[method], results[over], test_share=1 / FOLDS)
    return float(found.difference), float(found.high - found.difference)


def report(results: Results) -> None:
    def row(method: Method) -> list[str]:
        gains = gain(results, method), gain(results, method, over=(method[0], "logistic"))
        cells = [f"{mean:+.3f} ± {error:.3f}" for mean, error in gains]
        return [", ".join(method), f"{results[method].mean():.3f}", *cells]

    header = ["Method", "Mean test AUC", "Gain on logistic regression", "On its own logistic loss"]
    print_table(header, map(row, results))


@styled
def draw(name: str, results: Results) -> Figure:
    figure = Figure(figsize=(7.5, 5.2))
    axis, colours = figure.subplots(), dict(zip(SCORERS, (BLUE, GREEN, ORANGE), strict=True))
    for row, method in enumerate(results):
        colour, (mean, error) = colours[method[0]], gain(results, method)
        each = results[method] - results[BASELINE]
        axis.plot(each, [row] * len(each), "|", color=colour, alpha=0.5)
        axis.errorbar(mean, row, xerr=error, fmt="o", color=colour)
    axis.axvline(0, color=GREY, linewidth=0.8)
    axis.set_yticks(range(len(results)), [": ".join(method) for method in results])
    axis.invert_yaxis()
    axis.set_xlabel("Test AUC less that of logistic regression")
    axis.set_title(f"{name}: each fold, the mean and its 95% interval")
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
