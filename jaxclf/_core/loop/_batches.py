"""A table as the loop takes it: its rows, their padding, and a sampler of them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    divided,
    move,
    namespace,
    without_derivative,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import Table, rescale
from jaxclf._core.loop._features import along_rows, cells_per_row
from jaxclf._core.loop._sampler import Sampler, stratum_of

_SHARED_ROWS, _MOST_PADDED_CELLS = 2**14, 2**21
_CHEAP_PRODUCTS = 2**20
"""Up to this many rows x parameters, thousands of steps take less time than one compilation."""
_DRAWS = (
    "With a `batch_size`, `{}` decides which rows are drawn, so a run has no derivative in it. {}"
)


class Rows(NamedTuple):
    """What a model and its loss are given."""

    x: Any
    labels: Array
    weights: Array | None
    per_row: dict[str, Array]

    def take(self, index: Array) -> "Rows":
        return divided(jax.tree.map(lambda a: a.at[index].get(mode="promise_in_bounds"), self))

    def padded(self, size: int) -> "Rows":
        return _padded(self, size)

    def filled(self, live: Array, size: int) -> "Rows":
        """`size` rows, in which weightless copies of the live ones take all the other places."""
        xp = namespace(live)
        # Live rows keep their places, to which the loss may have bound `groups`.
        live = xp.pad(live, (0, size - len(live)))
        turn = ((~live).cumsum() - 1) % xp.maximum(live.sum(), 1)
        index = xp.where(live, xp.arange(size), xp.argsort(~live, stable=True)[turn])
        rows = jax.tree.map(lambda a: a[index], self if xp is np else move(self, xp))
        weights = namespace(live, rows.weights).where(
            along_rows(live, rows.labels), rows.weights, 0
        )
        return rows._replace(weights=weights)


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
    def padded(array: Array) -> Array:
        whole = np.zeros((size, *array.shape[1:]), array.dtype)
        whole[: len(array)] = array
        return whole

    return jax.tree.map(lambda array: array if len(array) == size else padded(array), rows)


def sampler_of(
    table: Table, rows: int, size: int, positive_share: Any, *, weighted: bool
) -> Sampler:
    """For batches of `size`, from the table padded to `rows` rows."""
    weights, positive = _padded((table.weights, table.positive), rows)
    if weighted:
        advice = 'To weigh the loss instead, pass `per_row={"weights": weights}`.'
        weights = without_derivative(weights, _DRAWS.format("weights", advice))
    engine = choose_engine(rows, HostLimit.ROWS, weights, positive)
    shares = weights / weights.max() if weighted else None
    if shares is not None and positive_share is not None and isinstance(shares, np.ndarray):
        shares = rescale(shares, classes=positive)
    live, weights = move((weights > 0, shares), engine)
    if positive_share is None:
        return Sampler((stratum_of(live, weights),), None)
    advice = "Try its values with `jax.vmap`, or weight the classes inside the loss."
    positive_share = without_derivative(positive_share, _DRAWS.format("positive_share", advice))
    positives = (positive_share * size).round().clip(1, size - 1).astype(np.int32)
    classes = live & positive, live & ~positive
    return Sampler(tuple(stratum_of(each, weights) for each in classes), positives)
