"""A table as the solver sees it: centred and scaled, dense or sparse."""

from jaxclf._core.design._dense import DenseDesign
from jaxclf._core.design._protocol import Block, Design, NarrowDesign
from jaxclf._core.design._scaling import Scaled, scale_table
from jaxclf._core.design._sparse import SparseDesign
from jaxclf._core.design._sparse_products import EllMatrix
from jaxclf._core.design._stored import StoredDesign

__all__ = [
    "Block",
    "DenseDesign",
    "Design",
    "EllMatrix",
    "NarrowDesign",
    "Scaled",
    "SparseDesign",
    "StoredDesign",
    "scale_table",
]
