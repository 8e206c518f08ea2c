"""Data frames, read by name."""

from jaxclf._core.inputs._frames._columns import FrameNeeded, as_frame
from jaxclf._core.inputs._frames._encoder import Encoder, Source, restore_encoder, terms_by_column
from jaxclf._core.inputs._frames._fitting import (
    encode_for_fit,
    encode_for_model,
    learning_by_fold,
    term_names,
    with_encoder,
)

__all__ = [
    "Encoder",
    "FrameNeeded",
    "Source",
    "as_frame",
    "encode_for_fit",
    "encode_for_model",
    "learning_by_fold",
    "restore_encoder",
    "term_names",
    "terms_by_column",
    "with_encoder",
]
