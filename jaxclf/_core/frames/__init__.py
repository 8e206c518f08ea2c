"""Data frames, read by name."""

from jaxclf._core.frames._columns import Column, FrameNeeded, as_frame, as_level
from jaxclf._core.frames._encoder import (
    Encoder,
    level_counts,
    restore_encoder,
    term_owners,
    term_units,
    terms_by_column,
)
from jaxclf._core.frames._fitting import (
    encode_for_fit,
    encode_for_model,
    encode_kept,
    learning_by_fold,
    term_names,
    with_encoder,
)
from jaxclf._core.frames._levels import Source
from jaxclf._core.frames._spelling import Spellings, find_twins, tidy

__all__ = [
    "Column",
    "Encoder",
    "FrameNeeded",
    "Source",
    "Spellings",
    "as_frame",
    "as_level",
    "encode_for_fit",
    "encode_for_model",
    "encode_kept",
    "find_twins",
    "learning_by_fold",
    "level_counts",
    "restore_encoder",
    "term_names",
    "term_owners",
    "term_units",
    "terms_by_column",
    "tidy",
    "with_encoder",
]
