"""Training any scorer or network, from memory, a stream or your own loop, and cross-validation."""

from jaxclf._core.inputs import Folds
from jaxclf._core.loop import Network
from jaxclf.training._step import Info, State
from jaxclf.training._stream import train_stream
from jaxclf.training._studies import (
    CrossValidation,
    cross_validate,
    forward_folds,
    stratified_folds,
)
from jaxclf.training._train import train
from jaxclf.training._trainer import Trainer, trainer

__all__ = [
    "CrossValidation",
    "Folds",
    "Info",
    "Network",
    "State",
    "Trainer",
    "cross_validate",
    "forward_folds",
    "stratified_folds",
    "train",
    "train_stream",
    "trainer",
]
