"""Minibatch training of any scorer."""

from jaxclf.training._cross_validate import cross_validate
from jaxclf.training._folds import stratified_folds
from jaxclf.training._study import CrossValidation
from jaxclf.training._train import train

__all__ = ["CrossValidation", "cross_validate", "stratified_folds", "train"]
