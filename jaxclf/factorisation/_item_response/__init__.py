"""Item response theory, fitted by marginal likelihood."""

from jaxclf.factorisation._item_response._fit import fit_item_response
from jaxclf.factorisation._item_response._model import ItemResponse

__all__ = ["ItemResponse", "fit_item_response"]
