"""A fit as a table."""

from jaxclf._summary._summary import summary
from jaxclf._summary._table import Summary

__all__ = ["Summary", "summary"]
