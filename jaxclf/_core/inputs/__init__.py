"""From what users hold to checked arrays."""

from jaxclf._core.inputs._axes import LAST
from jaxclf._core.inputs._checks import (
    check_choice,
    check_count,
    check_key,
    check_option,
    check_penalty,
    check_rows,
    check_share,
    missing_extra,
    nan_unless,
    read_rows,
    require,
    require_rows,
)
from jaxclf._core.inputs._digits import (
    difference,
    fit_for_jax,
    flattened_columns,
    is_wide_integer,
    refuse_far_origin,
    refuse_wide_integers,
)
from jaxclf._core.inputs._examples import Examples, check_examples
from jaxclf._core.inputs._features import (
    NoRowsLeft,
    Table,
    check_table,
    read_features,
    read_queries,
    require_both_classes,
    require_finite,
)
from jaxclf._core.inputs._float_parts import MOST_PARTS, Parts, to_parts
from jaxclf._core.inputs._folds import Folds, read_folds
from jaxclf._core.inputs._loss import StaticFunction, StaticLoss
from jaxclf._core.inputs._pairing import paired, refuse_crossed
from jaxclf._core.inputs._reading import NamedColumns, as_array, frame_columns, python_cells
from jaxclf._core.inputs._sparse import broken_rows, is_sparse
from jaxclf._core.inputs._weights import (
    kish,
    refuse_beyond_jax,
    rescale,
    times_scale,
    weight_scale,
    without_underflow,
)

__all__ = [
    "LAST",
    "MOST_PARTS",
    "Examples",
    "Folds",
    "NamedColumns",
    "NoRowsLeft",
    "Parts",
    "StaticFunction",
    "StaticLoss",
    "Table",
    "as_array",
    "broken_rows",
    "check_choice",
    "check_count",
    "check_examples",
    "check_key",
    "check_option",
    "check_penalty",
    "check_rows",
    "check_share",
    "check_table",
    "difference",
    "fit_for_jax",
    "flattened_columns",
    "frame_columns",
    "is_sparse",
    "is_wide_integer",
    "kish",
    "missing_extra",
    "nan_unless",
    "paired",
    "python_cells",
    "read_features",
    "read_folds",
    "read_queries",
    "read_rows",
    "refuse_beyond_jax",
    "refuse_crossed",
    "refuse_far_origin",
    "refuse_wide_integers",
    "require",
    "require_both_classes",
    "require_finite",
    "require_rows",
    "rescale",
    "times_scale",
    "to_parts",
    "weight_scale",
    "without_underflow",
]
