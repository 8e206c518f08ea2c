"""Exact measures of decisions, rankings and probabilities."""

from jaxclf.metrics._calibration import Reliability, calibration_error, reliability_curve
from jaxclf.metrics._confusion import Confusion, confusion
from jaxclf.metrics._curve import Curve, confusion_curve
from jaxclf.metrics._decomposition import Decomposition, decompose
from jaxclf.metrics._grouped import grouped_auc
from jaxclf.metrics._histogram import ScoreHistogram, score_histogram
from jaxclf.metrics._probability import brier_score, log_loss
from jaxclf.metrics._ranking import average_precision, pairwise_disagreement, partial_auc, roc_auc

__all__ = [
    "Confusion",
    "Curve",
    "Decomposition",
    "Reliability",
    "ScoreHistogram",
    "average_precision",
    "brier_score",
    "calibration_error",
    "confusion",
    "confusion_curve",
    "decompose",
    "grouped_auc",
    "log_loss",
    "pairwise_disagreement",
    "partial_auc",
    "reliability_curve",
    "roc_auc",
    "score_histogram",
]
