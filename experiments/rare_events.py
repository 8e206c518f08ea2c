"""A campaign that few people answer: why error misleads, and where to put the threshold."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit, logit

from experiments.data import Data, load, standard_split, standardise
from experiments.display import RESULTS, print_table, save_figure, styled
from jaxclf import metrics, plot
from jaxclf.decisions import best_threshold
from jaxclf.scorers import fit_logistic
from jaxclf.training import cross_validate, stratified_folds
from jaxclf.uncertainty import roc_band

PENALTIES = (1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Campaign:
    """What one response is assumed to gain, and one contact to cost."""

    gain: float
    cost: float

    def profit(self, counts: metrics.Confusion) -> np.ndarray:
        """Per 1,000 people, contacted or not."""
        people = counts.tp + counts.fp + counts.fn + counts.tn
        return counts.profit(tp=self.gain - self.cost, fp=-self.cost) * 1000 / people


CAMPAIGNS = {
    "caravan": Campaign(gain=10, cost=1),
    "kdd98_donor": Campaign(gain=15, cost=0.68),
    "bank-additional-full": Campaign(gain=5, cost=1),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    """What the training rows chose, and the test rows' probabilities of a response."""

    name: str
    campaign: Campaign
    l2: float
    thresholds: dict[str, float]
    test: Data
    probabilities: np.ndarray

    def counts(self, threshold: float) -> metrics.Confusion:
        _, labels, weights = self.test
        return metrics.confusion(self.probabilities, labels, threshold=threshold, weights=weights)

    def disagreement(self) -> float:
        _, labels, weights = self.test
        return float(metrics.pairwise_disagreement(self.probabilities, labels, weights=weights))


def run(name: str, data: Data, penalties: Sequence[float] = PENALTIES) -> Study:
    campaign = CAMPAIGNS[name]
    train, test = standardise(*standard_split(data))
    x, labels, weights = train
    folds, grid = stratified_folds(jax.random.key(0), labels), {"l2": penalties}
    trials = cross_validate(fit_logistic, x, labels, folds=folds, grid=grid, weights=weights)
    held_out = expit(np.asarray(trials.scores))
    best = np.argmin(metrics.log_loss(held_out, labels, weights=weights))
    costs = {
        "least balanced error": lambda counts: counts.balanced_error,
        "most profit": lambda counts: -campaign.profit(counts),
    }
    tuned = {
        aim: float(best_threshold(held_out[best], labels, cost=cost, weights=weights))
        for aim, cost in costs.items()
    }
    model = fit_logistic(x, labels, l2=penalties[best], weights=weights).model
    return Study(
        name=name,
        campaign=campaign,
        l2=float(penalties[best]),
        thresholds={"default": 0.5, **tuned},
        test=test,
        probabilities=np.asarray(model.predict_proba(test.x)),
    )


def report(study: Study) -> None:
    def row(rule: str, threshold: float) -> list[str]:
        counts = study.counts(threshold)
        contacted = (counts.tp + counts.fp) / study.test.weights.sum()
        rates = contacted, counts.tpr, counts.error, counts.balanced_error
        profit = study.campaign.profit(counts)
        return [rule, f"{threshold:.3f}", *(f"{rate:.1%}" for rate in rates), f"{profit:z.0f}"]

    print(
        f"Rare events: {study.name}, {len(study.test.labels):,} test rows, "
        f"{study.counts(0).ppv:.1%} respond\n"
        f"l2 = {study.l2:g}; pairwise disagreement (1 - AUC) {study.disagreement():.1%}\n"
        f"Profit is per 1,000 people, if a response gains {study.campaign.gain:g} "
        f"and a contact costs {study.campaign.cost:g}.\n"
    )
    print_table(
        ["Rule", "Threshold", "Contacted", "Recall", "Error", "Balanced error", "Profit"],
        (row(*rule) for rule in (study.thresholds | {"contact everyone": 0}).items()),
    )


@styled
def draw(study: Study) -> Figure:
    (_, labels, weights), campaign = study.test, study.campaign
    chances, threshold = study.probabilities, study.thresholds["most profit"]
    figure = Figure(figsize=(12.5, 7.5))
    figure.suptitle(f"Rare events: the test rows of {study.name}, at the threshold of most profit")
    panels = iter(figure.subplots(2, 3).flat)

    def panel(title: str) -> dict:
        axes = next(panels)
        axes.set_title(title)
        return {"ax": axes, "weights": weights}

    plot.scores_by_class(
        logit(chances),
        labels,
        bins=20,
        threshold=logit(threshold),
        names=("no response", "response"),
        **panel("Log-odds of a response"),
    )
    people = np.arange(len(labels))
    band = roc_band(jax.random.key(0), chances, labels, groups=people, weights=weights)
    plot.roc(chances, labels, band=band, threshold=threshold, **panel("ROC, with a 95% band"))
    plot.precision_recall(chances, labels, threshold=threshold, **panel("Precision and recall"))
    plot.cost_curve(
        chances,
        labels,
        cost=campaign.profit,
        name="Profit per 1,000 people",
        threshold=threshold,
        **panel(f"A response gains {campaign.gain:g}, a contact costs {campaign.cost:g}"),
    )
    plot.reliability(chances, labels, bins=8, strategy="quantile", **panel("Calibration"))
    plot.confusion_matrix(study.counts(threshold), names=("no", "yes"), ax=panel("Counts")["ax"])
    return figure


def main(
    name: str = "caravan", folder: Path | None = None, penalties: Sequence[float] = PENALTIES
) -> None:
    study = run(name, load(name, folder), penalties)
    report(study)
    save_figure(draw(study), RESULTS / f"rare_events_{name}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m experiments.rare_events", description=__doc__)
    parser.add_argument("name", nargs="?", default="caravan", choices=CAMPAIGNS)
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="where NAME.csv.gz lies")
    parser.add_argument("--l2", type=float, nargs="+", default=PENALTIES, help="penalties to try")
    options = parser.parse_args()
    try:
        main(options.name, options.data, options.l2)
    except FileNotFoundError as error:
        parser.error(str(error))
