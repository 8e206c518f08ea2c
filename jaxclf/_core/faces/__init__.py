"""From a model's scores to its probabilities and decisions."""

from jaxclf._core.faces._calibration import Calibration
from jaxclf._core.faces._models import LogOddsModel, ShareModel, decide

__all__ = ["Calibration", "LogOddsModel", "ShareModel", "decide"]
