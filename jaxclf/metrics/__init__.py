"""Exact measures of decisions, rankings and probabilities."""

from jaxclf.metrics._confusion import Confusion, confusion
from jaxclf.metrics._curve import Curve, confusion_curve
from jaxclf.metrics._probability import brier_score, log_loss
from jaxclf.metrics._ranking import average_precision, pairwise_disagreement, partial_auc, roc_auc

__all__ = [
    "Confusion",
    "Curve",
    "average_precision",
    "brier_score",
    "confusion",
    "confusion_curve",
    "log_loss",
    "pairwise_disagreement",
    "partial_auc",
    "roc_auc",
]
