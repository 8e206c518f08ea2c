"""Differentiable means of scores and labels, over rows or over all pairs of them."""

from jaxclf.losses._builder import pointwise
from jaxclf.losses._noisy import noise_corrected, positive_unlabelled
from jaxclf.losses._pointwise import focal_loss, hinge_loss, logistic_loss
from jaxclf.losses._ranking import (
    auc_loss,
    auc_margin_loss,
    average_precision_loss,
    partial_auc_loss,
)

__all__ = [
    "auc_loss",
    "auc_margin_loss",
    "average_precision_loss",
    "focal_loss",
    "hinge_loss",
    "logistic_loss",
    "noise_corrected",
    "partial_auc_loss",
    "pointwise",
    "positive_unlabelled",
]
