"""Linear scorers: logistic regression, and fits under any loss."""

from jaxclf.scorers._linear._any_loss import fit_linear
from jaxclf.scorers._linear._logistic import fit_logistic
from jaxclf.scorers._linear._model import Linear

__all__ = ["Linear", "fit_linear", "fit_logistic"]
