"""Linear scorers: logistic regression, and fits under any loss."""

from jaxclf.scorers._linear._any_loss import fit_linear
from jaxclf.scorers._linear._logistic import fit_logistic
from jaxclf.scorers._linear._model import Linear
from jaxclf.scorers._linear._path import LogisticPath, logistic_path

__all__ = ["Linear", "LogisticPath", "fit_linear", "fit_logistic", "logistic_path"]
