"""Newton's method for linear scores: steps, checks and derivatives of the optimum."""

from jaxclf._core.solver._calibration import LossTraits, fit_calibration, probe_loss
from jaxclf._core.solver._diagnostics import separating_move, separation_test, verify_optimum
from jaxclf._core.solver._implicit import implicit_optimum
from jaxclf._core.solver._line import Line, LineProblem
from jaxclf._core.solver._logistic import (
    Logistic,
    logistic_curvature,
    logistic_terms,
    smoothed_logistic_terms,
)
from jaxclf._core.solver._newton import RUNNING, newton
from jaxclf._core.solver._newton_cg import Expansion, Iterate, Problem, minimise
from jaxclf._core.solver._outcome import cut_short, first_reason, make_fit
from jaxclf._core.solver._quadratic import Curvature
from jaxclf._core.solver._small import is_small, solve_small

__all__ = [
    "RUNNING",
    "Curvature",
    "Expansion",
    "Iterate",
    "Line",
    "LineProblem",
    "Logistic",
    "LossTraits",
    "Problem",
    "cut_short",
    "first_reason",
    "fit_calibration",
    "implicit_optimum",
    "is_small",
    "logistic_curvature",
    "logistic_terms",
    "make_fit",
    "minimise",
    "newton",
    "probe_loss",
    "separating_move",
    "separation_test",
    "smoothed_logistic_terms",
    "solve_small",
    "verify_optimum",
]
