"""From a model's scores to its probabilities and decisions."""

from jaxclf._core.faces._calibration import Calibration
from jaxclf._core.faces._label_noise import RAN_AWAY, LabelNoise
from jaxclf._core.faces._models import A_THRESHOLD, Faces, ShareModel, decide

__all__ = ["A_THRESHOLD", "RAN_AWAY", "Calibration", "Faces", "LabelNoise", "ShareModel", "decide"]
