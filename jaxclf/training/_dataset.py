"""Features, labels and weights for training, read and checked."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import default_float, is_float, is_too_wide, is_traced, namespace
from jaxclf._core.base import Array
from jaxclf._core.frames import Encoder, encode_kept
from jaxclf._core.inputs import (
    StaticLoss,
    Table,
    as_array,
    check_rows,
    check_table,
    paired,
    read_rows,
    require,
    rescale,
)
from jaxclf._core.loop import (
    Columns,
    Rows,
    along_rows,
    cleared,
    count_rows,
    features_for_jax,
    read_feature_tree,
    table_reader,
)
from jaxclf._core.order import read_groups

PARTS = "x", "labels", "weights", "where", "per_row"


class Dataset(NamedTuple):
    table: Table
    """Its `x` is a pytree. With many labels, a row is kept if any of them is."""
    targets: Array
    """`(n,)` or `(n, labels)`, in [0, 1]."""
    cells: Array | None
    """With many labels, what each counts for within its row."""
    per_row: dict[str, Array]
    soft: bool
    """Whether some label may lie between 0 and 1."""
    gaps: bool
    """Whether the model takes NaN for a missing value."""

    def rows(self, *, weighted: bool, finite: bool = True) -> tuple[Rows, Any]:
        """And whether they are valid. The rows' own weights are left out unless `weighted`."""
        x, valid = features_for_jax(self.table, finite=finite and not self.gaps)
        weights = self.cells
        if weighted:
            own = self.table.rescaled()[0].weights.astype(default_float())
            own = for_each_label(own, self.targets)
            weights = own if weights is None else own * weights
        return Rows(x, self.targets, weights, self.per_row), valid & self.table.valid

    def population(self, x: Any) -> Rows:
        """The rows as they were given, whatever a step draws or weighs."""
        weights = for_each_label(self.table.weights, self.targets)
        weights = weights if self.cells is None else weights * self.cells.astype(weights.dtype)
        return Rows(x, self.targets, weights, {})

    def require_both_classes(self) -> Any:
        live = along_rows(self.table.weights > 0, self.targets)
        live = live if self.cells is None else live & (self.cells > 0)
        both = (live & (self.targets > 0)).any() & (live & (self.targets < 1)).any()
        return require(both, "`labels` holds one class only among the rows kept; both are needed.")


def for_each_label(weights: Array, labels: Array) -> Array:
    if weights.shape == labels.shape:
        return weights
    return namespace(weights).broadcast_to(along_rows(weights, labels), labels.shape)


def name_parts(name: str, parts: Any) -> tuple:
    """A batch or a validation set, as the first arguments of `read_dataset`."""
    if isinstance(parts, tuple | list) and 2 <= len(parts) < len(PARTS):
        parts = dict(zip(PARTS, parts, strict=False))
    if not isinstance(parts, Mapping) or not {"x", "labels"} <= parts.keys() <= set(PARTS):
        found = f"the keys {list(parts)}" if isinstance(parts, Mapping) else type(parts).__name__
        raise ValueError(
            f"{name} must be `(x, labels)`, perhaps with `weights` and then `where`, or a dict "
            f"with those keys and perhaps `per_row`, but found {found}."
        )
    return tuple(map(parts.get, PARTS))


@paired
def read_dataset(
    x: Any,
    labels: Any,
    weights: Any,
    where: Any,
    per_row: Any,
    *,
    judges: Sequence[StaticLoss],
    listed_rows: bool,
    columns: Encoder | Columns | None,
    network: Any,
) -> Dataset:
    """Labels may be soft if all `judges` allow it. With `listed_rows`, `x` may list its rows."""
    gaps = table_reader(network, x) is not None
    if isinstance(columns, Columns):
        columns.check_labels(labels)
        x = columns.arranged(x)
    elif columns is not None:
        x = encode_kept(x, columns, where if np.ndim(where) == 1 else None)
    arrays = read_rows(labels, weights, where)
    labels = arrays["labels"]
    fractional = _fractional(labels, judges)
    if fractional is not None:
        xp = namespace(labels)
        arrays["labels"] = xp.where(fractional, xp.round(labels), labels)
    positive, cells, valid = None, None, True
    if labels.ndim == 2:
        arrays, positive, cells, valid = _reduce_to_rows(arrays)
    if listed_rows and type(x) in (list, tuple) and (len(x),) == labels.shape[:1]:
        x = as_array("x", x, kept=arrays.get("where"))
    x = read_feature_tree(x, arrays.get("where"))
    count_rows(x)
    given = arrays["labels"], arrays.get("weights"), arrays.get("where")
    table = check_table(jax.tree.leaves(x)[0], *given, matrix=False)
    targets = (table.positive if positive is None else positive).astype(default_float())
    if fractional is not None:
        targets = namespace(labels, targets).where(
            fractional, labels.astype(targets.dtype), targets
        )
    per_row = _read_per_row({} if per_row is None else per_row, table)
    if (own := per_row.get("weights")) is not None:
        message = '`per_row["weights"]` must be finite and not negative.'
        valid &= require(((own >= 0) & (own < np.inf)).all(), message)
    table = dataclasses.replace(table, x=x, valid=table.valid & valid)
    return Dataset(table, targets, cells, per_row, fractional is not None, gaps)


def _read_per_row(per_row: Any, table: Table) -> dict[str, Array]:
    if not isinstance(per_row, Mapping) or not all(isinstance(name, str) for name in per_row):
        raise ValueError('`per_row` must name each array, as in `{"groups": ids}`.')
    count = len(table.weights)

    def read(name: str, values: Any) -> Array:
        if name == "groups" and not is_traced(values) and not _fits_int32(np.asarray(values)):
            ranks = read_groups(values, count, table.where)
            values = np.unique(ranks, return_inverse=True)[1]
        array = as_array(place := f"per_row[{name!r}]", values, kept=table.where)
        if array.shape[:1] != (count,):
            raise ValueError(
                f"`{place}` must have a row for each of {count} examples, not shape {array.shape}. "
                "Bind other options to the loss with `functools.partial`. In a loop of your own, "
                "make the `trainer` inside the step for one that changes."
            )
        if table.weighted:  # A 0 would not do for a propensity, which the loss divides by.
            first = (table.weights > 0).argmax()
            array = cleared(table, array, namespace(array, first).asarray(array)[first][None])
        if is_too_wide(array) and not is_float(array) and not _fits_int32(array):
            raise ValueError(f"`{place}` holds integers past 2^31. Number them from 0.")
        return array

    return {name: read(name, values) for name, values in per_row.items()}


def _fits_int32(array: Array) -> bool:
    return array.dtype.kind in "biu" and bool((array == array.astype(np.int32)).all())


def _fractional(labels: Array, judges: Sequence[StaticLoss]) -> Array | None:
    """Which labels are soft, or None if all must be hard."""
    if not is_float(labels):
        return None
    fractional = (labels > 0) & (labels < 1)
    if not (is_traced(fractional) or fractional.any()):
        return None
    return fractional if all(judge.may_take_soft_labels for judge in judges) else None


def _reduce_to_rows(arrays: dict[str, Array]) -> tuple[dict[str, Array], Array, Array | None, Any]:
    """Check many labels. Returns the rows' arrays, the positive cells, their weights, a verdict."""
    shape = arrays["labels"].shape
    for name, array in arrays.items():
        if array.shape not in (shape, shape[:1]) or not shape[1]:
            raise ValueError(
                f"`{name}` must have an entry for each label or for each row, shape {shape} or "
                f"{shape[:1]}, but has shape {array.shape}."
            )
    by_label = {k: namespace(a).broadcast_to(a.T, shape[::-1]) for k, a in arrays.items()}
    positive, weights, where, valid = check_rows(**by_label)
    rows = {name: array for name, array in arrays.items() if array.ndim == 1}
    cells: Array | None = where if where is not None and "where" not in rows else None
    if weights is not None and "weights" not in rows:
        weights = weights if where is None else namespace(weights, where).where(where, weights, 0)
        cells = rescale(weights.ravel()).reshape(weights.shape)
    if cells is not None:
        kept: Any = cells.astype(bool).any(axis=0)
        rows["where"] = kept if where is None else kept & where.any(axis=0)
        cells = cells.T.astype(default_float())
    valid = valid if valid is True else valid.all()
    some: Any = positive.any(axis=0)
    return rows | {"labels": some}, positive.T, cells, valid
