"""Labelled, colour-blind safe plots. Each draws on `ax`, or on a new figure, and returns the axes.

Call a curve's function again on the same axes, with a `label`, to compare models.

The colours are Okabe and Ito's. Curves are computed exactly, then thinned to what can be seen, so
ten million rows draw in a few seconds. Names are shown as typed: a dollar sign starts no formula,
and a leading underscore hides nothing.
"""

from jaxclf.plot._explanations import contributions, dependence
from jaxclf.plot._models import history, information, item_curves, samples
from jaxclf.plot._path import path
from jaxclf.plot._scores import (
    confusion_matrix,
    cost_curve,
    decision_curve,
    precision_recall,
    reliability,
    roc,
    scores_by_class,
)

__all__ = [
    "confusion_matrix",
    "contributions",
    "cost_curve",
    "decision_curve",
    "dependence",
    "history",
    "information",
    "item_curves",
    "path",
    "precision_recall",
    "reliability",
    "roc",
    "samples",
    "scores_by_class",
]
