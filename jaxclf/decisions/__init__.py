"""From scores to probabilities, and to decisions."""

from jaxclf.decisions._isotonic import Isotonic, fit_isotonic
from jaxclf.decisions._platt import Platt, fit_platt
from jaxclf.decisions._prior import shift_prior
from jaxclf.decisions._threshold import best_threshold

__all__ = ["Isotonic", "Platt", "best_threshold", "fit_isotonic", "fit_platt", "shift_prior"]
