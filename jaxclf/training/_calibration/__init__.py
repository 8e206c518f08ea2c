"""Giving a trained model probabilities, from a sample of the rows that it is meant for."""

from jaxclf.training._calibration._calibrator import Calibrator, takes_calibration
from jaxclf.training._calibration._sample import sample_of

__all__ = ["Calibrator", "sample_of", "takes_calibration"]
