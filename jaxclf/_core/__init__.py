"""What the public namespaces are built from. Nothing here is public."""

from jaxclf._core._arrays import (
    Array,
    ArrayLike,
    as_array,
    as_float,
    is_float,
    is_traced,
    namespace,
    narrow_upwards,
    ratio,
)
from jaxclf._core._checks import check_option, check_rows, poison, read_rows, require, require_rows
from jaxclf._core._design import Design, dot, standardise
from jaxclf._core._examples import Examples, check_examples
from jaxclf._core._features import Table, check_table, require_finite, to_device
from jaxclf._core._model import LogOddsModel
from jaxclf._core._newton import Expansion, Problem, Status, minimise
from jaxclf._core._progress import run_in_stages
from jaxclf._core._quadratic import Move
from jaxclf._core._ranking import Stretch, class_mass, cuts, running_total, stretches
from jaxclf._core._results import ConvergenceWarning, Fit
from jaxclf._core._sort import exceeds, order_keys, sort_by_key, take

__all__ = [
    "Array",
    "ArrayLike",
    "ConvergenceWarning",
    "Design",
    "Examples",
    "Expansion",
    "Fit",
    "LogOddsModel",
    "Move",
    "Problem",
    "Status",
    "Stretch",
    "Table",
    "as_array",
    "as_float",
    "check_examples",
    "check_option",
    "check_rows",
    "check_table",
    "class_mass",
    "cuts",
    "dot",
    "exceeds",
    "is_float",
    "is_traced",
    "minimise",
    "namespace",
    "narrow_upwards",
    "order_keys",
    "poison",
    "ratio",
    "read_rows",
    "require",
    "require_finite",
    "require_rows",
    "run_in_stages",
    "running_total",
    "sort_by_key",
    "standardise",
    "stretches",
    "take",
    "to_device",
]
