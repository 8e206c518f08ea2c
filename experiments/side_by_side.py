"""Logistic regression, k-NN and a tree side by side, telling even digits from odd.

Each model's settings are chosen by 5-fold cross-validation, first on two principal components,
where its decisions can be drawn, and then on all 64 pixels.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from experiments.data import Data, standard_split
from experiments.display import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RESULTS,
    VERMILION,
    print_table,
    save_figure,
    styled,
)
from jaxclf import Fit, datasets, metrics
from jaxclf.scorers import fit_knn, fit_logistic, fit_tree
from jaxclf.training import cross_validate, stratified_folds

GRID_SIDE = 120


@dataclasses.dataclass(frozen=True)
class Family:
    """A model with two knobs: a `variant`, and a main one whose `values` run stiff to flexible."""

    name: str
    fit: Callable[..., Fit]
    knob: str
    values: Sequence[float]
    variant: str
    variants: dict[Any, str]

    def setting(self, variant: int, value: int) -> dict[str, Any]:
        return {self.variant: list(self.variants)[variant], self.knob: self.values[value]}

    def describe(self, variant: int, value: int) -> str:
        return f"{self.knob} {self.values[value]:,g}, {list(self.variants.values())[variant]}"


def fit_penalised(*data: jax.Array, penalty: float, l1_share: float, **rows: Any) -> Fit:
    return fit_logistic(*data, l2=penalty * (1 - l1_share), l1=penalty * l1_share, **rows)


PENALTIES, DEPTHS = (1e5, 3e4, 1e4, 3e3, 1e3, 300, 100, 30, 10, 3), (1, 2, 3, 4, 6, 8, 12, 20)
VOTES = {"uniform": "uniform votes", "distance": "distance votes"}
FAMILIES = (
    Family(
        "Logistic regression", fit_penalised, "penalty", PENALTIES, "l1_share", {0: "L2", 1: "L1"}
    ),
    Family("k-NN", fit_knn, "k", (201, 51, 15, 5, 1), "vote", VOTES),
    Family(
        "Tree", fit_tree, "max_depth", DEPTHS, "min_leaf", {1: "leaves of 1+", 10: "leaves of 10+"}
    ),
)


@dataclasses.dataclass(frozen=True)
class Result:
    """The cross-validated Brier score has shape `(variants, values)`."""

    family: Family
    validation_brier: np.ndarray

    @property
    def chosen(self) -> tuple[int, int]:
        return divmod(int(self.validation_brier.argmin()), len(self.family.values))

    def predict(self, setting: tuple[int, int], train: Data, points: np.ndarray) -> np.ndarray:
        fit = self.family.fit(train.x, train.labels, **self.family.setting(*setting))
        return np.asarray(fit.model.predict_proba(points))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    train: Data
    test: Data
    results: list[Result]


def load(*, flat: bool) -> tuple[Data, Data]:
    """The standard split; if `flat`, on the training rows' first two principal components."""
    pixels, digit = datasets.digits()
    train, test = standard_split(Data(np.float32(pixels), digit % 2 == 0, np.ones(len(digit))))
    if not flat:
        return train, test
    mean = train.x.mean(axis=0)
    axes = np.linalg.svd(train.x - mean, full_matrices=False)[2][:2].T
    return train._replace(x=(train.x - mean) @ axes), test._replace(x=(test.x - mean) @ axes)


def run(train: Data, test: Data, families: Sequence[Family] = FAMILIES) -> Study:
    folds = stratified_folds(jax.random.key(0), train.labels)

    def evaluate(family: Family) -> Result:
        grid = {family.variant: list(family.variants), family.knob: family.values}
        options = {"grid": grid, "static": ["k"], "metric": metrics.brier_score}
        trials = cross_validate(family.fit, train.x, train.labels, folds=folds, **options)
        return Result(family, np.asarray(trials.metrics).mean(axis=-1))

    return Study(train=train, test=test, results=list(map(evaluate, families)))


def report(study: Study) -> None:
    def cells(result: Result) -> list[str]:
        probabilities, labels = (
            result.predict(result.chosen, study.train, study.test.x),
            study.test.labels,
        )
        return [
            result.family.name,
            result.family.describe(*result.chosen),
            f"{metrics.pairwise_disagreement(probabilities, labels):.1%}",
            f"{metrics.brier_score(probabilities, labels):.3f}",
            f"{metrics.confusion(probabilities, labels, threshold=0.5).error:.1%}",
        ]

    rows, columns = study.test.x.shape
    print(f"Even against odd digits from {columns} features, on {rows} test rows\n")
    print_table(["Model", "Chosen", "1 - AUC", "Brier score", "Error"], map(cells, study.results))


@styled
def draw(study: Study) -> Figure:
    figure = Figure(figsize=(12.5, 9))
    figure.suptitle("Even (orange) against odd (blue) digits, on two principal components")
    ticks = np.linspace(study.train.x.min(axis=0) - 3, study.train.x.max(axis=0) + 3, GRID_SIDE)
    grid = np.stack(np.meshgrid(*ticks.T), axis=-1)
    panels = figure.subplots(len(study.results), 4, width_ratios=[1, 1, 1, 1.2], squeeze=False)
    for (*maps, curves), result in zip(panels, study.results, strict=True):
        settings = {"Stiffest": (0, 0), "Chosen": result.chosen, "Most flexible": (0, -1)}
        for axes, (title, setting) in zip(maps, settings.items(), strict=True):
            _draw_regions(axes, study, grid, result.predict(setting, study.train, grid))
            axes.set_title(f"{title}\n{result.family.describe(*setting)}")
        maps[0].set_ylabel(result.family.name, fontsize=12, fontweight="bold")
        _draw_knobs(curves, result)
    return figure


def _draw_regions(axes: Axes, study: Study, grid: np.ndarray, probabilities: np.ndarray) -> None:
    colours = LinearSegmentedColormap.from_list("parity", [BLUE, "white", ORANGE])
    across, up = np.moveaxis(grid, -1, 0)
    axes.pcolormesh(across, up, probabilities, cmap=colours, vmin=-0.6, vmax=1.6)
    if probabilities.min() <= 0.5 < probabilities.max():
        axes.contour(across, up, probabilities > 0.5, [0.5], colors="black", linewidths=0.7)
    axes.scatter(*study.test.x.T, c=np.where(study.test.labels, ORANGE, BLUE), s=6, linewidths=0)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _draw_knobs(axes: Axes, result: Result) -> None:
    family = result.family
    lines = zip(result.validation_brier, family.variants.values(), (GREEN, VERMILION), strict=True)
    for brier, name, colour in lines:
        axes.plot(family.values, brier, color=colour, label=name)
    best = family.values[result.chosen[1]], result.validation_brier[result.chosen]
    axes.plot(*best, "o", color=GREY, label="chosen")
    axes.set_title("Cross-validation")
    axes.set(xscale="log", xlabel=family.knob, ylabel="Brier score", ylim=(0.09, 0.27))
    axes.set_xticks(family.values[::2], [f"{value:,g}" for value in family.values[::2]])
    axes.minorticks_off()
    axes.xaxis.set_inverted(family.values[0] > family.values[-1])
    axes.legend()


def main() -> None:
    study = run(*load(flat=True))
    report(study)
    report(run(*load(flat=False)))
    save_figure(draw(study), RESULTS / "side_by_side.png")


if __name__ == "__main__":
    main()
