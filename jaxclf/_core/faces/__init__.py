"""From a model's scores to its probabilities and decisions."""

from jaxclf._core.faces._calibration import Calibration
from jaxclf._core.faces._models import Faces, ShareModel, decide

__all__ = ["Calibration", "Faces", "ShareModel", "decide"]
