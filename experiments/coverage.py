"""How often does each 95% interval hold the truth, on its defaults?

Scores are the true log-odds of two normal classes, and the number of positives varies by chance.
"""

import itertools
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit, logit
from scipy.stats import norm

from experiments.display import print_table
from jaxclf import keeps_conventions, metrics, uncertainty

SIZES = {20: (200, 600), 100: (500, 500), 1000: (2500, 300)}
"""For each expected number of positives, the rows of a test set and how many are resampled."""
AUCS, DESIGNS = (0.75, 0.95, 0.99), ("rows", "clusters", "weights")
RECALLS = np.array([0.03, 0.8, 0.97])
"""The true recalls at the three thresholds."""
RATES = {
    "Error": "error",
    "Balanced error": "balanced_error",
    "Recall": "tpr",
    "Precision": "ppv",
    "F1": "f1",
}
SETS, RESAMPLES, POINTS, CLUSTER = 1000, 299, 11, 4
SEED = 1


class Cell(NamedTuple):
    design: str
    positives: int
    auc: float

    @property
    def rows(self) -> int:
        return SIZES[self.positives][0]

    @property
    def gap(self) -> float:
        """Between the classes' means, in standard deviations."""
        return 2**0.5 * norm.ppf(self.auc)

    def log_odds(self, marker: np.ndarray) -> np.ndarray:
        return self.gap * (marker - self.gap / 2) + logit(self.positives / self.rows)

    def draw(self, seed: int, *stack: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict]:
        """Log-odds, a rival's scores with an AUC 0.04 lower, labels, and options.

        A cluster shares its label, and half of its scores' variance. Sampling weights are
        lognormal, and the middle 95% of them span a factor of seven.
        """
        rng = np.random.default_rng([SEED, DESIGNS.index(self.design), self.positives, seed])
        shape, units, options = (*stack, self.rows), np.arange(self.rows), dict[str, Any]()
        noise = rng.normal(size=(2, *shape))
        if self.design == "clusters":
            options["groups"] = units = units // CLUSTER
            noise = (noise + rng.normal(size=noise.shape)[..., units]) / 2**0.5
        if self.design == "weights":
            options["weights"] = 400 * rng.lognormal(0, 0.5, shape)
        labels = (rng.random(shape) < self.positives / self.rows)[..., units]
        rival = 2**0.5 * norm.ppf(self.auc - 0.04) * labels + 0.6 * noise[0] + 0.8 * noise[1]
        return self.log_odds(self.gap * labels + noise[0]), rival, labels, options

    def metric(self) -> Any:
        cuts = self.log_odds(self.gap - norm.ppf(RECALLS))
        return partial(measures, low=cuts[0], middle=cuts[1], high=cuts[2])

    def truth(self) -> dict[str, Any]:
        """The measures of a fine grid of scores, weighted by each class's density."""
        grid, labels = np.tile(np.linspace(-8, 12, 40_001), 2), np.arange(80_002) > 40_000
        prior = np.where(labels, self.positives, self.rows - self.positives)
        weights = prior * norm.pdf(grid - self.gap * labels)
        exact = {
            "DeLong": self.auc,
            "DeLong, difference": 0.04,
            "Slope": 1,
            "Intercept": 0,
            "ROC band": norm.cdf(self.gap + norm.ppf(np.linspace(0, 1, POINTS))),
        }
        population = self.metric()(self.log_odds(grid), labels, weights=weights)
        return exact | population


@keeps_conventions
def measures(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, **cuts: float) -> dict:
    """What `report` bootstraps, and the AUC. The means are matrix products, to save time."""
    shares = weights / weights.sum(axis=-1, keepdims=True)
    called, truly = scores[:, None] > np.array([list(cuts.values())]), labels[:, None] > 0
    tp, fp, fn, tn = (shares @ (a & b) for a in (called, ~called) for b in (truly, ~truly))
    counts = metrics.Confusion(tp=tp, fp=fp, fn=fn, tn=tn)
    return {
        "AUC": metrics.roc_auc(scores, labels, weights=weights),
        "Average precision": metrics.average_precision(scores, labels, weights=weights),
        "Log loss": shares @ np.logaddexp(0, np.where(labels, -scores, scores)),
        "Brier score": shares @ (expit(scores) - labels) ** 2,
    } | {title: getattr(counts, rate) for title, rate in RATES.items()}


def by_formula(cell: Cell, sets: int) -> dict[str, tuple]:
    """The two ends of each interval, for all the test sets in one call."""
    scores, rival, labels, options = cell.draw(0, sets, 1)  # Two axes could mean (rows, labels).
    probabilities = expit(scores).clip(max=1 - 1e-16)
    line = uncertainty.calibration_line(probabilities, labels, **options)
    found: dict[str, Any] = {
        "DeLong": uncertainty.delong(scores, labels, **options),
        "DeLong, difference": uncertainty.delong_test(scores, rival, labels, **options),
        "Slope": line.slope,
        "Intercept": line.intercept,
    }
    return {name: (each.low[:, 0], each.high[:, 0]) for name, each in found.items()}


def by_resampling(cell: Cell, sets: int) -> dict[str, tuple]:
    def one(seed: int) -> dict[str, tuple]:
        scores, _, labels, options = cell.draw(seed)
        key, options = jax.random.key(seed), options | {"resamples": RESAMPLES}
        found = uncertainty.bootstrap(key, cell.metric(), scores, labels, **options)
        band = uncertainty.roc_band(key, scores, labels, points=POINTS, **options).tpr
        ends = {name: (found.low[name], found.high[name]) for name in found.low}
        return ends | {"ROC band": (band.low, band.high)}

    return jax.tree.map(lambda *ends: np.stack(ends), *map(one, range(sets)))


def coverage(cell: Cell, ends: dict[str, tuple]) -> dict[str, float]:
    """Among the defined intervals. For a rate or the band, at the threshold where it is lowest."""
    truth = cell.truth()
    return {
        name: np.min(((low <= truth[name]) & (truth[name] <= high)).sum(0) / (low <= high).sum(0))
        for name, (low, high) in ends.items()
    }


def main() -> None:
    for design in DESIGNS:
        cells = [Cell(design, *each) for each in itertools.product(SIZES, AUCS)]
        found = [
            coverage(cell, by_formula(cell, SETS) | by_resampling(cell, SIZES[cell.positives][1]))
            for cell in cells
        ]
        header = [design.capitalize(), *(f"{cell.positives}, {cell.auc}" for cell in cells)]
        print_table(header, ([name, *(f"{100 * f[name]:.1f}" for f in found)] for name in found[0]))


if __name__ == "__main__":
    main()
