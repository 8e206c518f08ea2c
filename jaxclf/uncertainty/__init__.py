"""Confidence intervals and tests for what the metrics measure."""

from jaxclf.uncertainty._band import RocBand, roc_band
from jaxclf.uncertainty._bootstrap import bootstrap
from jaxclf.uncertainty._delong import Comparison, delong, delong_covariance, delong_test

__all__ = [
    "Comparison",
    "RocBand",
    "bootstrap",
    "delong",
    "delong_covariance",
    "delong_test",
    "roc_band",
]
