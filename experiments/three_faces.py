"""One model of even against odd digits, measured as a scorer, an estimator and a classifier.

The set-up is that of A. K. Menon's 2018 lecture "Three faces of binary classification".
"""

import dataclasses

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.figure import Figure

from experiments.display import BLUE, GREY, ORANGE, RESULTS, print_table, save_figure, styled
from jaxclf import datasets, metrics
from jaxclf.scorers import Linear, fit_logistic

TEST_ROWS = 450


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    """The three faces on the test rows, and row 0 under a fit to all rows."""

    even: np.ndarray
    scores: jax.Array
    probabilities: jax.Array
    decisions: jax.Array
    counts: metrics.Confusion
    disagreement: float
    decision_disagreement: float
    log_loss: float
    first_score: float
    first_probability: float


def fit(x: np.ndarray, even: np.ndarray) -> Linear:
    return fit_logistic(x, even, l2=1.0, fit_intercept=False).model


def run() -> Study:
    pixels, digit = datasets.digits()
    # The lecture penalises the intercept, so it enters as a constant column.
    x, even = np.pad(pixels, [(0, 0), (0, 1)], constant_values=1), digit % 2 == 0
    test, train = np.split(np.random.RandomState(42).permutation(len(x)), [TEST_ROWS])
    model, model_of_all = fit(x[train], even[train]), fit(x, even)
    scores, decisions = model(x[test]), model.predict(x[test])
    probabilities = model.predict_proba(x[test])
    return Study(
        even=even[test],
        scores=scores,
        probabilities=probabilities,
        decisions=decisions,
        counts=metrics.confusion(probabilities, even[test], threshold=0.5),
        disagreement=float(metrics.pairwise_disagreement(scores, even[test])),
        decision_disagreement=float(metrics.pairwise_disagreement(decisions, even[test])),
        log_loss=float(metrics.log_loss(probabilities, even[test])),
        first_score=float(model_of_all(x[0])),
        first_probability=float(model_of_all.predict_proba(x[0])),
    )


def report(study: Study) -> None:
    mistakes = f"{study.counts.fp + study.counts.fn} of {TEST_ROWS}"
    print("Three faces: even against odd digits\n")
    print_table(
        ["Face and measure", "Test rows"],
        [
            ["Scorer: pairwise disagreement", f"{study.disagreement:.1%}"],
            ["Probability estimator: log loss", f"{study.log_loss:.3f}"],
            ["Classifier: error", f"{study.counts.error:.1%} ({mistakes})"],
            ["Decisions as scores: pairwise disagreement", f"{study.decision_disagreement:.1%}"],
        ],
    )
    print(
        f"Fitted on all rows, row 0 has score {study.first_score:.3f} "
        f"and probability {study.first_probability:.4f}."
    )


@styled
def draw(study: Study) -> Figure:
    figure = Figure(figsize=(11, 3.9))
    figure.suptitle(f"Three faces of one model, on {TEST_ROWS} test digits")
    scorer, estimator, classifier = figure.subplots(1, 3)

    reach = np.ceil(np.abs(study.scores).max())
    _draw_by_class(scorer, study.scores, study.even, np.linspace(-reach, reach, 19))
    scorer.set_title(f"A scorer ranks\npairwise disagreement {study.disagreement:.1%}")
    scorer.set(xlabel="Score (log-odds of even)", ylabel="Digits")
    scorer.legend()

    _draw_by_class(estimator, study.probabilities, study.even, np.linspace(0, 1, 11))
    estimator.set_title(f"A probability estimator gives confidence\nlog loss {study.log_loss:.3f}")
    estimator.set(xlabel="Probability of even", ylabel="Digits")

    for bars in _draw_by_class(classifier, study.decisions, study.even, np.array([-0.5, 0.5, 1.5])):
        classifier.bar_label(bars)
    classifier.set_title(f"A classifier decides\nerror {study.counts.error:.1%}")
    classifier.set(xlabel="Decision", ylabel="Digits")
    classifier.margins(y=0.1)
    classifier.set_xticks([0, 1], ["called odd", "called even"])

    for axes, threshold in (scorer, 0), (estimator, 0.5), (classifier, 0.5):
        axes.axvline(threshold, color=GREY, linestyle=":", linewidth=1)
    return figure


def _draw_by_class(
    axes: Axes, values: jax.Array, even: np.ndarray, bins: np.ndarray
) -> list[BarContainer]:
    values = np.asarray(values, float)
    by_class, names = [values[~even], values[even]], ["truly odd", "truly even"]
    *_, bars = axes.hist(by_class, bins, rwidth=0.9, color=[BLUE, ORANGE], label=names)
    return bars


def main() -> None:
    study = run()
    report(study)
    save_figure(draw(study), RESULTS / "three_faces.png")


if __name__ == "__main__":
    main()
