"""From scores to probabilities, and to decisions."""

from jaxclf.decisions._group_rule import GroupRule
from jaxclf.decisions._group_thresholds import group_thresholds
from jaxclf.decisions._guaranteed import guaranteed_threshold
from jaxclf.decisions._isotonic import Isotonic, fit_isotonic
from jaxclf.decisions._platt import Platt, fit_platt
from jaxclf.decisions._prior import estimate_prior, shift_prior
from jaxclf.decisions._threshold import best_threshold

__all__ = [
    "GroupRule",
    "Isotonic",
    "Platt",
    "best_threshold",
    "estimate_prior",
    "fit_isotonic",
    "fit_platt",
    "group_thresholds",
    "guaranteed_threshold",
    "shift_prior",
]
