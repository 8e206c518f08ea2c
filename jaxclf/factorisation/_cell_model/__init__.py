"""What the low-rank and item response models share: scoring cells, and fitting rows."""

from jaxclf.factorisation._cell_model._model import CellModel, check_model, join_table_tiles
from jaxclf.factorisation._cell_model._new_rows import (
    StandardisedScores,
    fold_in,
    standardised_scores,
)
from jaxclf.factorisation._cell_model._regressions import Regressions, ridge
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
    "join_table_tiles",
    "ridge",
    "row_discounts",
    "standardised_scores",
    "weak_negatives",
]
