"""Training any scorer or network, from memory or from a stream, and cross-validation."""

from jaxclf._core.inputs import Folds
from jaxclf._core.loop import Network
from jaxclf.training._cross_validate import cross_validate
from jaxclf.training._folds import stratified_folds
from jaxclf.training._forward_folds import forward_folds
from jaxclf.training._stream import train_stream
from jaxclf.training._study import CrossValidation
from jaxclf.training._train import train

__all__ = [
    "CrossValidation",
    "Folds",
    "Network",
    "cross_validate",
    "forward_folds",
    "stratified_folds",
    "train",
    "train_stream",
]
