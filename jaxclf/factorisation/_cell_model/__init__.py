"""What the low-rank and item response models share: scoring cells, and fitting rows."""

from jaxclf.factorisation._cell_model._model import CellModel, check_model, join_table_tiles
from jaxclf.factorisation._cell_model._new_rows import (
    StandardisedScores,
    fold_in,
    standardised_scores,
)
from jaxclf.factorisation._cell_model._regressions import Regressions, newton, ridge
from jaxclf.factorisation._cell_model._stages import iterate
from jaxclf.factorisation._cell_model._weak_negatives import (
    WeakNegatives,
    row_discounts,
    weak_negatives,
)

__all__ = [
    "CellModel",
    "Regressions",
    "StandardisedScores",
    "WeakNegatives",
    "check_model",
    "fold_in",
    "iterate",
    "join_table_tiles",
    "newton",
    "ridge",
    "row_discounts",
    "standardised_scores",
    "weak_negatives",
]
