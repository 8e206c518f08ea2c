"""Confidence intervals and tests for what the metrics measure."""

from jaxclf.uncertainty._band import RocBand, roc_band
from jaxclf.uncertainty._bootstrap import bootstrap
from jaxclf.uncertainty._calibration_line import CalibrationLine, calibration_line
from jaxclf.uncertainty._compare import compare
from jaxclf.uncertainty._delong import Comparison, delong, delong_covariance, delong_test

__all__ = [
    "CalibrationLine",
    "Comparison",
    "RocBand",
    "bootstrap",
    "calibration_line",
    "compare",
    "delong",
    "delong_covariance",
    "delong_test",
    "roc_band",
]
