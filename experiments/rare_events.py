"""A campaign that few people answer: why error misleads, and where to put the threshold."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from experiments.data import Data, load, standard_split, standardise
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
from jaxclf import metrics
from jaxclf.decisions import best_threshold
from jaxclf.scorers import fit_logistic

FOLDS = 5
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


def out_of_fold_probabilities(train: Data, penalties: np.ndarray) -> np.ndarray:
    """`(penalties, n)`: each row's probability under the fits that left its fold out."""
    x, labels, weights = train
    # Dealing the rows out class by class gives every fold its share of the rare one.
    fold = np.argsort(np.argsort(labels, kind="stable")) % FOLDS

    def fit_and_predict(l2: jax.Array, held_out: jax.Array) -> tuple[jax.Array, jax.Array]:
        fit = fit_logistic(x, labels, l2=l2, weights=weights, where=fold != held_out)
        return fit.model.predict_proba(x), fit.converged

    grid = jax.vmap(jax.vmap(fit_and_predict, (None, 0)), (0, None))
    probabilities, converged = jax.jit(grid)(penalties, np.arange(FOLDS))
    if not converged.all():
        raise RuntimeError(f"Fits did not converge at l2 = {penalties[~converged.all(axis=1)]}.")
    return np.asarray(probabilities)[:, fold, np.arange(len(fold))]


def run(name: str, data: Data, penalties: Sequence[float] = PENALTIES) -> Study:
    campaign = CAMPAIGNS[name]
    train, test = standardise(*standard_split(data))
    x, labels, weights = train
    held_out = out_of_fold_probabilities(train, np.array(penalties, np.float32))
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
    figure = Figure(figsize=(10, 8))
    figure.suptitle(f"Rare events: the test rows of {study.name}")
    (scores, roc), (precision, profit) = figure.subplots(2, 2)
    _, labels, weights = study.test
    curve = metrics.confusion_curve(study.probabilities, labels, weights=weights)
    span = study.probabilities.min() / 1.1, max(study.probabilities.max(), 0.5) * 1.1
    _draw_scores(scores, study, span)
    _draw_roc(roc, study, curve.confusion)
    _draw_precision(precision, study, curve.confusion)
    _draw_profit(profit, study, curve, span)

    # The ring leaves the triangle visible where the two tuned thresholds coincide.
    looks = (
        {"marker": "s", "color": "black", "markersize": 7},
        {"marker": "o", "color": VERMILION, "markersize": 13, "mfc": "none", "mew": 2},
        {"marker": "^", "color": GREEN, "markersize": 8},
    )
    handles = []
    for (rule, threshold), look in zip(study.thresholds.items(), looks, strict=True):
        counts = study.counts(threshold)
        look["clip_on"] = False
        scores.axvline(threshold, linewidth=1, markevery=[1], **look)
        roc.plot(counts.fpr, counts.tpr, **look)
        precision.plot(counts.tpr, counts.ppv, **look)
        label = f"{rule}: {threshold:.3f}"
        handles += profit.plot(threshold, study.campaign.profit(counts), ls="", label=label, **look)
    title = "Thresholds, set without the test rows"
    figure.legend(handles=handles, title=title, loc="outside lower center", ncols=3, fontsize=10)
    return figure


def _draw_scores(axes: Axes, study: Study, span: tuple[float, float]) -> None:
    _, labels, weights = study.test
    bins = np.geomspace(*span, 21)

    def shares(rows: np.ndarray) -> np.ndarray:
        totals, _ = np.histogram(study.probabilities[rows], bins, weights=weights[rows])
        return totals / totals.sum()

    axes.stairs(shares(~labels), bins, fill=True, color=BLUE, alpha=0.4, label="no response")
    axes.stairs(shares(labels), bins, color=ORANGE, linewidth=2, label="response")
    axes.margins(y=0.2)
    axes.set(title="Scores by class", ylabel="Share of the class")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params(axis="y", steps=[1, 2, 5, 10])
    _probability_axis(axes, "Predicted probability of a response", span)
    axes.legend(loc="upper left")


def _draw_roc(axes: Axes, study: Study, counts: metrics.Confusion) -> None:
    axes.plot(counts.fpr, counts.tpr, color=BLUE)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="chance")
    axes.set(title=f"ROC: area {1 - study.disagreement():.3f}", xlim=(0, 1), ylim=(0, 1.01))
    axes.set(xlabel="False positive rate", ylabel="True positive rate (recall)")
    axes.legend(loc="lower right")


def _draw_precision(axes: Axes, study: Study, counts: metrics.Confusion) -> None:
    _, labels, weights = study.test
    average = metrics.average_precision(study.probabilities, labels, weights=weights)
    axes.step(counts.tpr, counts.ppv, color=BLUE)
    axes.axhline(study.counts(0).ppv, color=GREY, linestyle=":", label="chance")
    axes.set(title=f"Precision-recall: average precision {average:.3f}")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, None))
    axes.legend(loc="upper right")


def _draw_profit(axes: Axes, study: Study, curve: metrics.Curve, span: tuple[float, float]) -> None:
    campaign = study.campaign
    profits = campaign.profit(curve.confusion)
    # Nobody is contacted above the highest score, and the last threshold, -inf, has no logarithm.
    edges = np.append(span[1], curve.thresholds.clip(min=span[0]))
    axes.stairs(profits, edges, baseline=None, color=BLUE, linewidth=1.5)
    axes.axhline(0, color=GREY, linestyle=":")
    axes.set_title(f"Profit: a response gains {campaign.gain:g}, a contact costs {campaign.cost:g}")
    axes.set_ylabel("Profit per 1,000 people")
    _probability_axis(axes, "Threshold on the probability", span)


def _probability_axis(axes: Axes, label: str, span: tuple[float, float]) -> None:
    axes.set_xscale("log")
    ticks = [0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(xlabel=f"{label} (log scale)", xlim=span)
    axes.minorticks_off()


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
