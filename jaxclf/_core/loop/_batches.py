"""A table as the loop takes it: its rows, their padding, and a sampler of them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import HostLimit, choose_engine, divided, move, with_zero_rows
from jaxclf._core.base import Array
from jaxclf._core.inputs import Table, rescale
from jaxclf._core.loop._features import cells_per_row
from jaxclf._core.loop._sampler import Sampler, stratum_of

_SHARED_ROWS, _MOST_PADDED_CELLS = 2**14, 2**24
_CHEAP_PRODUCTS = 2**20
"""Up to this many rows x parameters, thousands of steps take less time than one compilation."""


class Rows(NamedTuple):
    """What a loss is given. A row without weight holds zeros."""

    x: Any
    labels: Array
    weights: Array | None

    def take(self, index: Array) -> "Rows":
        return divided(jax.tree.map(lambda a: a.at[index].get(mode="promise_in_bounds"), self))

    def padded(self, size: int) -> "Rows":
        return _padded(self, size)


def is_small_table(table: Table) -> bool:
    cells = len(table.weights) * cells_per_row(table.x)
    return choose_engine(cells, HostLimit.PADDED, vars(table)) is np


def shared_size(table: Table) -> int:
    """Rows to pad a small table to, so that other row counts find their program compiled.

    Batches never draw the padding, so it costs no time.
    """
    rows, cells = len(table.weights), cells_per_row(table.x)
    if not is_small_table(table):
        return rows
    return 2 ** (max(rows, min(_SHARED_ROWS, _MOST_PADDED_CELLS // cells)) - 1).bit_length()


def full_batch_size(rows: int, parameters: int) -> int:
    """As `shared_size`, but each step pays for the padding, so costly ones get at most 25% more."""
    doubled = 2 ** (rows - 1).bit_length()
    cheap = doubled * parameters <= _CHEAP_PRODUCTS
    return rows + -rows % max(16, doubled if cheap else doubled // 8)


def _padded(rows: Any, size: int) -> Any:
    return jax.tree.map(
        lambda each: each if len(each) == size else with_zero_rows(each, size), rows
    )


def sampler_of(
    table: Table, rows: int, size: int, positive_share: Any, *, weighted: bool
) -> Sampler:
    """For batches of `size`, from the table padded to `rows` rows."""
    weights, positive = _padded((table.weights, table.positive), rows)
    engine = choose_engine(rows, HostLimit.ROWS, weights, positive)
    shares = weights / weights.max() if weighted else None
    if shares is not None and positive_share is not None and isinstance(shares, np.ndarray):
        shares = rescale(shares, classes=positive)
    live, weights = move((weights > 0, shares), engine)
    if positive_share is None:
        return Sampler((stratum_of(live, weights),), None)
    positives = (positive_share * size).round().clip(1, size - 1).astype(np.int32)
    classes = live & positive, live & ~positive
    return Sampler(tuple(stratum_of(each, weights) for each in classes), positives)
