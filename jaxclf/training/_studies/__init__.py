"""Folds, and cross-validation over them."""

from jaxclf.training._studies._cross_validate import cross_validate
from jaxclf.training._studies._folds import stratified_folds
from jaxclf.training._studies._forward_folds import forward_folds
from jaxclf.training._studies._study import CrossValidation

__all__ = ["CrossValidation", "cross_validate", "forward_folds", "stratified_folds"]
