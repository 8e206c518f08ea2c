"""Newton's method for linear scores: steps, checks and derivatives of the optimum."""

from jaxclf._core.solver._calibration import LossTraits, fit_calibration, probe_loss, trial_scores
from jaxclf._core.solver._diagnostics import (
    check_directions,
    separating_move,
    separation_test,
    unforeseen,
    verify_optimum,
)
from jaxclf._core.solver._implicit import follow_inputs, follow_root
from jaxclf._core.solver._line import Line, LineProblem
from jaxclf._core.solver._logistic import LogLoss, logistic_terms
from jaxclf._core.solver._newton import RUNNING, Iterate, Terms, newton
from jaxclf._core.solver._newton import Terms as Logistic
from jaxclf._core.solver._outcome import (
    cut_short,
    first_reason,
    is_spoilt,
    keeps_its_digits,
    make_fit,
)
from jaxclf._core.solver._problem import Curvature, Problem
from jaxclf._core.solver._small import minimise, prepared, unsolved

__all__ = [
    "RUNNING",
    "Curvature",
    "Iterate",
    "Line",
    "LineProblem",
    "LogLoss",
    "Logistic",
    "LossTraits",
    "Problem",
    "Terms",
    "check_directions",
    "cut_short",
    "first_reason",
    "fit_calibration",
    "follow_inputs",
    "follow_root",
    "is_spoilt",
    "keeps_its_digits",
    "logistic_terms",
    "make_fit",
    "minimise",
    "newton",
    "prepared",
    "probe_loss",
    "separating_move",
    "separation_test",
    "trial_scores",
    "unforeseen",
    "unsolved",
    "verify_optimum",
]
