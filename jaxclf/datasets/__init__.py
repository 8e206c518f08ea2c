"""Small real data sets, bundled with the package. CREDITS.md gives sources and licences."""

from jaxclf.datasets._bundled import caravan, digits, lsat

__all__ = ["caravan", "digits", "lsat"]
