"""Features, labels and weights for training, read and checked."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import default_float, fetch, is_float, is_traced, namespace
from jaxclf._core.base import Array
from jaxclf._core.frames import Encoder, as_frame, encode_for_fit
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
from jaxclf._core.loop import Columns, Rows, count_rows, features_for_jax, read_feature_tree

PARTS = "x", "labels", "weights", "where"


class Dataset(NamedTuple):
    table: Table
    """Its `x` is a pytree. With many labels, a row is kept if any of them is."""
    targets: Array
    """`(n,)` or `(n, labels)`, in [0, 1]."""
    cells: Array | None
    """With many labels, what each counts for within its row."""
    soft: bool
    """Whether some label may lie between 0 and 1."""

    def rows(self, *, weighted: bool, finite: bool = True) -> tuple[Rows, Any]:
        """And whether they are valid. The rows' own weights are left out unless `weighted`."""
        x, valid = features_for_jax(self.table, finite=finite)
        weights = self.cells
        if weighted:
            own = self.table.rescaled()[0].weights.astype(default_float())
            if self.targets.ndim > 1:
                own = namespace(own).broadcast_to(own[:, None], self.targets.shape)
            weights = own if weights is None else own * weights
        return Rows(x, self.targets, weights), valid & self.table.valid

    def population(self, x: Any) -> Rows:
        """The rows as they were given, whatever a step draws or weighs. `x` may be padded."""
        weights, count = self.table.weights, len(self.targets)
        if self.targets.ndim > 1:
            weights = namespace(weights).broadcast_to(weights[:, None], self.targets.shape)
        weights = weights if self.cells is None else weights * self.cells.astype(weights.dtype)
        if len(jax.tree.leaves(x)[0]) > count:
            x = jax.tree.map(lambda array: array[:count], x)
        return Rows(x, self.targets, weights)

    def require_both_classes(self) -> Any:
        live = (self.table.weights > 0).reshape(-1, *[1] * (self.targets.ndim - 1))
        live = live if self.cells is None else live & (self.cells > 0)
        both = (live & (self.targets > 0)).any() & (live & (self.targets < 1)).any()
        return require(both, "`labels` holds one class only among the rows kept; both are needed.")


def name_parts(name: str, parts: Any) -> tuple:
    """A batch or a validation set, as the first arguments of `read_dataset`."""
    if isinstance(parts, tuple | list) and 2 <= len(parts) <= len(PARTS):
        parts = dict(zip(PARTS, parts, strict=False))
    if not isinstance(parts, Mapping) or not {"x", "labels"} <= parts.keys() <= set(PARTS):
        found = f"the keys {list(parts)}" if isinstance(parts, Mapping) else type(parts).__name__
        raise ValueError(
            f"{name} must be `(x, labels)`, perhaps with `weights` and then `where`, or a dict "
            f"with those keys, but found {found}."
        )
    return tuple(map(parts.get, PARTS))


@paired
def read_dataset(
    x: Any,
    labels: Any,
    weights: Any = None,
    where: Any = None,
    *,
    judges: Sequence[StaticLoss],
    listed_rows: bool,
    columns: Encoder | Columns | None,
) -> Dataset:
    """Labels may be soft if all `judges` allow it. With `listed_rows`, `x` may list its rows."""
    if isinstance(columns, Columns):
        columns.check_labels(labels)
        x = columns.arranged(x)
    elif columns is not None and as_frame(x) is not None:
        x, _ = encode_for_fit(x, columns, None, where if np.ndim(where) == 1 else None)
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
    per_row = arrays["labels"], arrays.get("weights"), arrays.get("where")
    table = check_table(jax.tree.leaves(x)[0], *per_row, matrix=False)
    targets = (table.positive if positive is None else positive).astype(default_float())
    if fractional is not None:
        targets = namespace(labels, targets).where(
            fractional, labels.astype(targets.dtype), targets
        )
    table = dataclasses.replace(table, x=x, valid=table.valid & valid)
    return Dataset(table, targets, cells, fractional is not None)


def _fractional(labels: Array, judges: Sequence[StaticLoss]) -> Array | None:
    """Which labels are soft, or None if all must be hard."""
    if not is_float(labels):
        return None
    fractional = (labels > 0) & (labels < 1)
    if not (is_traced(fractional) or fractional.any()):
        return None
    return fractional if all(judge.may_take_soft_labels for judge in judges) else None


def try_soft_labels(rows: Rows, judges: Sequence[StaticLoss]) -> bool:
    """Whether a label is soft. If so, each judge runs untraced, where a hard loss can raise."""
    if is_traced(rows.labels, rows.weights):
        return False
    labels, weights = fetch((rows.labels, rows.weights))
    soft = (labels > 0) & (labels < 1) & (True if weights is None else weights > 0)
    for judge in judges if soft.any() else ():
        scores = np.full(labels.shape, 0.5, labels.dtype)
        judge.of_each_label(*jax.device_put((scores, rows.labels, rows.weights)))
    return bool(soft.any())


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
        kept = cells.astype(bool).any(axis=0)
        rows["where"] = kept if where is None else kept & where.any(axis=0)
        cells = cells.T.astype(default_float())
    valid = valid if valid is True else valid.all()
    return rows | {"labels": positive.any(axis=0)}, positive.T, cells, valid
