"""A fit, or a model's scores, as a table."""

from jaxclf._inference.tables._report import report
from jaxclf._inference.tables._summary import summary
from jaxclf._inference.tables._table import Summary

__all__ = ["Summary", "report", "summary"]
