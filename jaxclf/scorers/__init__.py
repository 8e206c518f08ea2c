"""Models that turn features into scores, and the functions that fit them."""

from jaxclf.scorers._any_loss import fit_linear
from jaxclf.scorers._linear import Linear
from jaxclf.scorers._logistic import fit_logistic
from jaxclf.scorers._mlp import MLP, init_mlp

__all__ = ["MLP", "Linear", "fit_linear", "fit_logistic", "init_mlp"]
