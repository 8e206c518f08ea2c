"""How often does a threshold break its goal on new rows, and what does a guarantee cost?"""

from collections.abc import Callable

import numpy as np
from scipy.stats import norm

from experiments.display import print_table
from jaxclf import decisions, metrics

SHARE, GAP = 0.3, 2.0
GOALS = {"fpr": 0.05, "tpr": 0.9, "ppv": 0.8}
STEPS = {"none": 0.0, "many": 0.4}
"""Scores are rounded up to a multiple of this, to make ties."""


def truth(thresholds: np.ndarray, step: float) -> metrics.Confusion:
    """The population's shares. A threshold of NaN calls nothing positive."""
    cuts = np.where(np.isnan(thresholds), np.inf, thresholds)
    cuts = step * np.floor(cuts / step + 1e-9) if step else cuts
    tp, fp = SHARE * norm.sf(cuts - GAP), (1 - SHARE) * norm.sf(cuts)
    return metrics.Confusion(tp=tp, fp=fp, fn=SHARE - tp, tn=1 - SHARE - fp)


def breaks(name: str, counts: metrics.Confusion) -> np.ndarray:
    rate = getattr(counts, name)
    return rate > GOALS[name] if name == "fpr" else rate < GOALS[name]


def use(name: str, counts: metrics.Confusion) -> np.ndarray:
    """What is to be had while the goal is met."""
    return counts.tnr if name == "tpr" else counts.tpr


def constrained(name: str) -> Callable[[metrics.Confusion], np.ndarray]:
    return lambda counts: np.where(breaks(name, counts), np.inf, -use(name, counts))


def trial(name: str, step: float, rows: int, repeats: int) -> np.ndarray:
    """The share of broken goals and the mean use: for a constraint, and then for a guarantee."""
    rng, thresholds = np.random.default_rng(rows), []
    for _ in range(repeats):
        labels = rng.random(rows) < SHARE
        scores = rng.normal(GAP * labels)
        scores = step * np.ceil(scores / step) if step else scores
        plain = decisions.best_threshold(scores, labels, cost=constrained(name))
        safe = decisions.guaranteed_threshold(scores, labels, **{name: GOALS[name]})
        thresholds.append([plain, safe])
    counts = truth(np.array(thresholds), step)
    return np.stack([breaks(name, counts).mean(axis=0), use(name, counts).mean(axis=0)], axis=1)


def main(sizes: tuple[int, ...] = (300, 3000, 30_000), repeats: int = 1000) -> None:
    lines = []
    for name, goal in GOALS.items():
        for ties, step in STEPS.items():
            best = -constrained(name)(truth(np.linspace(-4, 6, 100_001), step)).min()
            for rows in sizes:
                found = (f"{each:.1%}" for each in trial(name, step, rows, repeats).ravel())
                lines.append([f"`{name}={goal}`", ties, f"{rows:,}", *found, f"{best:.1%}"])
    header = ["Goal", "Ties", "Rows", "Constraint: broken", "Use", "Guarantee: broken", "Use"]
    print_table([*header, "Best use"], lines)


if __name__ == "__main__":
    main()
