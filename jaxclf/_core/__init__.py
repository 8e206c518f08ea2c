"""What the public namespaces are built from. Nothing here is public."""

from jaxclf._core._algebra import dot, lapack, sum_last, triangular_factor
from jaxclf._core._arrays import (
    Array,
    ArrayLike,
    aligned_zeros,
    as_float,
    is_float,
    is_too_wide,
    is_traced,
    namespace,
    narrow_upwards,
    opaque,
    ratio,
    select,
)
from jaxclf._core._audit import audit, separation_test
from jaxclf._core._checks import (
    check_choice,
    check_count,
    check_key,
    check_option,
    check_penalty,
    check_rows,
    check_share,
    missing_extra,
    poison,
    read_rows,
    require,
    require_rows,
    takes_argument,
)
from jaxclf._core._cpu_loops import loop_on_cpu
from jaxclf._core._design import Design, standardise
from jaxclf._core._examples import Examples, check_examples, known_curve
from jaxclf._core._features import (
    Table,
    check_table,
    read_features,
    require_both_classes,
    require_finite,
    to_device,
)
from jaxclf._core._groups import read_groups
from jaxclf._core._implicit import implicit_optimum
from jaxclf._core._learner import Learner, check_network, check_optimizer
from jaxclf._core._logistic import Logistic, logistic_terms
from jaxclf._core._loop import Outcome, all_finite, finish_run, repeat
from jaxclf._core._loss import Loss
from jaxclf._core._mesh import (
    Axes,
    by_shard,
    divided,
    from_all,
    on_mesh,
    row_axes,
    shard_count,
    within_shard,
)
from jaxclf._core._model import LogOddsModel, ShareModel
from jaxclf._core._newton import Expansion, Iterate, Problem, Status, minimise
from jaxclf._core._progress import run_in_stages
from jaxclf._core._quadratic import Curvature
from jaxclf._core._ranking import (
    Stretch,
    class_mass,
    cuts,
    running_max,
    running_sum,
    running_total,
    stretches,
    tie_ends,
)
from jaxclf._core._reading import as_array
from jaxclf._core._results import ConvergenceWarning, Fit, Interval, Run, warn_unconverged
from jaxclf._core._sampling import cumulative, rows_reaching
from jaxclf._core._shuffle import Cursor, scramble
from jaxclf._core._sort import exceeds, order_keys, order_with_flags, sort_by_key, take, unsort
from jaxclf._core._sparse import Strips, broken_rows
from jaxclf._core._sparse_design import SparseMatrix
from jaxclf._core._tally import tally

__all__ = [
    "Array",
    "ArrayLike",
    "Axes",
    "ConvergenceWarning",
    "Cursor",
    "Curvature",
    "Design",
    "Examples",
    "Expansion",
    "Fit",
    "Interval",
    "Iterate",
    "Learner",
    "LogOddsModel",
    "Logistic",
    "Loss",
    "Outcome",
    "Problem",
    "Run",
    "ShareModel",
    "SparseMatrix",
    "Status",
    "Stretch",
    "Strips",
    "Table",
    "aligned_zeros",
    "all_finite",
    "as_array",
    "as_float",
    "audit",
    "broken_rows",
    "by_shard",
    "check_choice",
    "check_count",
    "check_examples",
    "check_key",
    "check_network",
    "check_optimizer",
    "check_option",
    "check_penalty",
    "check_rows",
    "check_share",
    "check_table",
    "class_mass",
    "cumulative",
    "cuts",
    "divided",
    "dot",
    "exceeds",
    "finish_run",
    "from_all",
    "implicit_optimum",
    "is_float",
    "is_too_wide",
    "is_traced",
    "known_curve",
    "lapack",
    "logistic_terms",
    "loop_on_cpu",
    "minimise",
    "missing_extra",
    "namespace",
    "narrow_upwards",
    "on_mesh",
    "opaque",
    "order_keys",
    "order_with_flags",
    "poison",
    "ratio",
    "read_features",
    "read_groups",
    "read_rows",
    "repeat",
    "require",
    "require_both_classes",
    "require_finite",
    "require_rows",
    "row_axes",
    "rows_reaching",
    "run_in_stages",
    "running_max",
    "running_sum",
    "running_total",
    "scramble",
    "select",
    "separation_test",
    "shard_count",
    "sort_by_key",
    "standardise",
    "stretches",
    "sum_last",
    "take",
    "takes_argument",
    "tally",
    "tie_ends",
    "to_device",
    "triangular_factor",
    "unsort",
    "warn_unconverged",
    "within_shard",
]
