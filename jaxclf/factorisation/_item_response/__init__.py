"""Item response theory, fitted by marginal likelihood."""

from jaxclf.factorisation._item_response._fit import fit_item_response
from jaxclf.factorisation._item_response._item_tests import ItemBias, ItemFit, item_bias, item_fit
from jaxclf.factorisation._item_response._model import ItemResponse

__all__ = ["ItemBias", "ItemFit", "ItemResponse", "fit_item_response", "item_bias", "item_fit"]
