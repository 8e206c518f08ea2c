"""One model of even against odd digits, measured as a scorer, an estimator and a classifier.

The set-up is that of A. K. Menon's 2018 lecture "Three faces of binary classification".
"""

import dataclasses

import jax
import numpy as np
from matplotlib.figure import Figure

from experiments.display import RESULTS, print_table, save_figure, styled
from jaxclf import datasets, metrics, plot
from jaxclf.scorers import Linear, fit_logistic

TEST_ROWS = 450


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    """The three faces on the test rows, and row 0 under a fit to all rows."""

    even: np.ndarray
    scores: jax.Array
    probabilities: jax.Array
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

    names = "odd", "even"
    plot.scores_by_class(study.scores, study.even, bins=20, threshold=0, names=names, ax=scorer)
    scorer.set_title(f"A scorer ranks\npairwise disagreement {study.disagreement:.1%}")
    plot.reliability(study.probabilities, study.even, bins=5, ax=estimator)
    estimator.set_title(f"A probability estimator gives confidence\nlog loss {study.log_loss:.3f}")
    plot.confusion_matrix(study.counts, names=names, ax=classifier)
    classifier.set_title(f"A classifier decides\nerror {study.counts.error:.1%}")
    return figure


def main() -> None:
    study = run()
    report(study)
    save_figure(draw(study), RESULTS / "three_faces.png")


if __name__ == "__main__":
    main()
