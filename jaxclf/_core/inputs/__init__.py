"""From what users hold to checked arrays."""

from jaxclf._core.inputs._checks import (
    binds_only_scalars,
    check_choice,
    check_count,
    check_key,
    check_option,
    check_penalty,
    check_rows,
    check_share,
    is_ours,
    missing_extra,
    nan_unless,
    read_rows,
    require,
    require_rows,
    takes_argument,
)
from jaxclf._core.inputs._examples import Examples, check_examples, known_curve
from jaxclf._core.inputs._features import (
    Table,
    check_dense_table,
    check_table,
    read_features,
    read_queries,
    require_both_classes,
    require_finite,
)
from jaxclf._core.inputs._float_parts import MOST_PARTS, Parts, to_parts
from jaxclf._core.inputs._loss import StaticLoss
from jaxclf._core.inputs._models import LogOddsModel, ShareModel, check_threshold
from jaxclf._core.inputs._reading import as_array
from jaxclf._core.inputs._sparse import broken_rows, is_sparse

__all__ = [
    "MOST_PARTS",
    "Examples",
    "LogOddsModel",
    "Parts",
    "ShareModel",
    "StaticLoss",
    "Table",
    "as_array",
    "binds_only_scalars",
    "broken_rows",
    "check_choice",
    "check_count",
    "check_dense_table",
    "check_examples",
    "check_key",
    "check_option",
    "check_penalty",
    "check_rows",
    "check_share",
    "check_table",
    "check_threshold",
    "is_ours",
    "is_sparse",
    "known_curve",
    "missing_extra",
    "nan_unless",
    "read_features",
    "read_queries",
    "read_rows",
    "require",
    "require_both_classes",
    "require_finite",
    "require_rows",
    "takes_argument",
    "to_parts",
]
