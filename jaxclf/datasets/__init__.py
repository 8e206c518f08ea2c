"""Small real data sets, bundled with the package. CREDITS.md gives sources and licences."""

from jaxclf.datasets._bundled import caravan, digits

__all__ = ["caravan", "digits"]
