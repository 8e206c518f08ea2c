"""Logistic regression, k-NN and a tree side by side, telling even digits from odd.

Each model's settings are chosen by 5-fold cross-validation, first on two principal components,
where its decisions can be drawn, and then on all 64 pixels.
"""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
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
from jaxclf import datasets, metrics
from jaxclf.scorers import fit_knn, fit_logistic, fit_tree

FOLDS = 5
GRID_SIDE = 120
PENALTIES = np.array([1e5, 3e4, 1e4, 3e3, 1e3, 300, 100, 30, 10, 3])
NEIGHBOURS = np.array([201, 101, 51, 31, 21, 15, 9, 5, 3, 1])
DEPTHS = np.array([1, 2, 3, 4, 5, 6, 8, 10, 14, 20])
MIN_LEAVES = np.array([1, 10])


def logistic(train: Data, kept: jax.Array, points: np.ndarray) -> jax.Array:
    def predict(l2: jax.Array, l1: jax.Array) -> jax.Array:
        fit = fit_logistic(train.x, train.labels, l2=l2, l1=l1, where=kept)
        return fit.model.predict_proba(points)

    l2, l1 = np.kron(np.eye(2), PENALTIES)
    return jax.vmap(predict)(l2, l1).reshape(2, len(PENALTIES), -1)


def knn(train: Data, kept: jax.Array, points: np.ndarray) -> jax.Array:
    def predict(vote: str) -> jax.Array:
        fit = fit_knn(train.x, train.labels, k=NEIGHBOURS.max(), vote=vote, where=kept)
        return fit.model.neighbours(points).probabilities[NEIGHBOURS - 1]

    return jnp.stack([predict("uniform"), predict("distance")])


def tree(train: Data, kept: jax.Array, points: np.ndarray) -> jax.Array:
    def predict(min_leaf: jax.Array, depth: jax.Array) -> jax.Array:
        fit = fit_tree(train.x, train.labels, max_depth=depth, min_leaf=min_leaf, where=kept)
        return fit.model.predict_proba(points)

    return jnp.vectorize(predict, signature="(),()->(n)")(MIN_LEAVES[:, None], DEPTHS[None])


@dataclasses.dataclass(frozen=True)
class Family:
    """A model with two knobs. The main one's `values` run from stiff to flexible."""

    name: str
    knob: str
    values: np.ndarray
    variants: tuple[str, ...]
    predict: Callable[[Data, jax.Array, np.ndarray], jax.Array]
    """Fits the kept rows, and gives probabilities of shape `(variants, values, points)`."""

    def describe(self, variant: int, value: int) -> str:
        return f"{self.knob} {self.values[value]:,g}, {self.variants[variant]}"


FAMILIES = (
    Family("Logistic regression", "penalty", PENALTIES, ("L2", "L1"), logistic),
    Family("k-NN", "k", NEIGHBOURS, ("uniform votes", "distance votes"), knn),
    Family("Tree", "depth", DEPTHS, tuple(f"leaves of {size}+" for size in MIN_LEAVES), tree),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """Arrays lead with `(variants, values)`. `chosen` has the least cross-validated Brier score."""

    family: Family
    validation_brier: np.ndarray
    on_test: np.ndarray
    on_grid: np.ndarray

    @property
    def chosen(self) -> tuple[int, int]:
        return divmod(int(self.validation_brier.argmin()), len(self.family.values))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    train: Data
    test: Data
    grid: np.ndarray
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


def run(
    train: Data, test: Data, families: Sequence[Family] = FAMILIES, grid_side: int = GRID_SIDE
) -> Study:
    rows, columns = train.x.shape
    grid = np.zeros((0, 0, columns), np.float32)
    if columns == 2:
        ticks = np.linspace(train.x.min(axis=0) - 3, train.x.max(axis=0) + 3, grid_side)
        grid = np.stack(np.meshgrid(*ticks.T), axis=-1)
    points = np.concatenate([train.x, test.x, grid.reshape(-1, columns)])
    # No row is in the fold after the last, so that fit has all the training rows.
    fold = np.arange(rows) % FOLDS
    masks = fold != np.arange(FOLDS + 1)[:, None]

    def evaluate(family: Family) -> Result:
        fits = jax.jit(
            lambda masks: jax.lax.map(lambda kept: family.predict(train, kept, points), masks)
        )
        probabilities = np.asarray(fits(masks))
        held_out = np.choose(fold, probabilities[..., :rows])
        on_test, on_grid = np.split(probabilities[FOLDS, ..., rows:], [len(test.x)], axis=-1)
        return Result(
            family=family,
            validation_brier=metrics.brier_score(held_out, train.labels),
            on_test=on_test,
            on_grid=on_grid.reshape(on_grid.shape[:2] + grid.shape[:2]),
        )

    return Study(train=train, test=test, grid=grid, results=list(map(evaluate, families)))


def report(study: Study) -> None:
    def cells(result: Result) -> list[str]:
        probabilities, labels = result.on_test[result.chosen], study.test.labels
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
    panels = figure.subplots(len(study.results), 4, width_ratios=[1, 1, 1, 1.2], squeeze=False)
    for (*maps, curves), result in zip(panels, study.results, strict=True):
        settings = {"Stiffest": (0, 0), "Chosen": result.chosen, "Most flexible": (0, -1)}
        for axes, (title, setting) in zip(maps, settings.items(), strict=True):
            _draw_regions(axes, study, result.on_grid[setting])
            axes.set_title(f"{title}\n{result.family.describe(*setting)}")
        maps[0].set_ylabel(result.family.name, fontsize=12, fontweight="bold")
        _draw_knobs(curves, study, result)
    return figure


def _draw_regions(axes: Axes, study: Study, probabilities: np.ndarray) -> None:
    colours = LinearSegmentedColormap.from_list("parity", [BLUE, "white", ORANGE])
    across, up = np.moveaxis(study.grid, -1, 0)
    axes.pcolormesh(across, up, probabilities, cmap=colours, vmin=-0.6, vmax=1.6)
    if probabilities.min() <= 0.5 < probabilities.max():
        axes.contour(across, up, probabilities > 0.5, [0.5], colors="black", linewidths=0.7)
    axes.scatter(*study.test.x.T, c=np.where(study.test.labels, ORANGE, BLUE), s=6, linewidths=0)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _draw_knobs(axes: Axes, study: Study, result: Result) -> None:
    family, test_brier = result.family, metrics.brier_score(result.on_test, study.test.labels)
    for variant, (name, colour) in enumerate(zip(family.variants, (GREEN, VERMILION), strict=True)):
        axes.plot(family.values, result.validation_brier[variant], color=colour, label=name)
        axes.plot(family.values, test_brier[variant], ":", color=colour)
    best = family.values[result.chosen[1]], result.validation_brier[result.chosen]
    axes.plot(*best, "o", color=GREY, label="chosen")
    axes.set_title("Cross-validation (solid)\nand test (dotted)")
    axes.set(xscale="log", xlabel=family.knob, ylabel="Brier score", ylim=(0.09, 0.27))
    axes.set_xticks(family.values[::3], [f"{value:,g}" for value in family.values[::3]])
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
