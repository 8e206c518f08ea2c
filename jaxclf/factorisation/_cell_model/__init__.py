"""What the low-rank and item response models share: scoring cells, and fitting rows."""

from jaxclf.factorisation._cell_model._batched_newton import (
    approach_batch,
    newton,
    safe_length,
    solve_batch,
)
from jaxclf.factorisation._cell_model._model import CellModel, check_model, join_table_tiles
from jaxclf.factorisation._cell_model._new_rows import (
    StandardisedScores,
    fold_in,
    standardised_scores,
    warn_of_nan,
)
from jaxclf.factorisation._cell_model._stages import iterate

__all__ = [
    "CellModel",
    "StandardisedScores",
    "approach_batch",
    "check_model",
    "fold_in",
    "iterate",
    "join_table_tiles",
    "newton",
    "safe_length",
    "solve_batch",
    "standardised_scores",
    "warn_of_nan",
]
