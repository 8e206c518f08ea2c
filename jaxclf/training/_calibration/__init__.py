"""Giving a trained model probabilities, from a sample of the rows that it is meant for."""

from jaxclf.training._calibration._calibrator import Calibrator, takes_calibration
from jaxclf.training._calibration._sample import StreamSample, sample_of

__all__ = ["Calibrator", "StreamSample", "sample_of", "takes_calibration"]
