"""The rows that each fold trains and tests on, however the user gives them."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from jaxclf._core.backend import fetch
from jaxclf._core.base import Array
from jaxclf._core.inputs._checks import require
from jaxclf._core.inputs._reading import as_array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Folds:
    """Folds that need not train on all the rows that they do not test.

    `forward_folds` returns one, and `cross_validate` and `logistic_path` take one.

    Attributes:
        train: `(folds, n)`, True for the rows that each fold fits.
        test: `(folds, n)`, True for those that it is measured on.

    >>> import numpy as np
    >>> from jaxclf.training import Folds
    >>> year = np.array([2020, 2021, 2022])
    >>> folds = Folds(train=np.array([year < 2022]), test=np.array([year == 2022]))
    >>> print(folds.train, folds.test)
    [[ True  True False]] [[False False  True]]
    """

    train: Bool[Array, "*folds n"]
    test: Bool[Array, "*folds n"]


def read_folds(folds: Any, labels: Array) -> tuple[Folds, Any]:
    """Masks of held-out rows, a `Folds`, a splitter, or its splits. Also whether they are valid."""
    rows = len(labels)
    if hasattr(folds, "get_n_splits"):
        folds = _split(folds, labels)
    if isinstance(folds, Iterator):
        folds = list(folds)
    if isinstance(folds, list | tuple) and folds and all(map(_is_split, folds)):
        train, test = (np.array([_mask(pair[side], rows) for pair in folds]) for side in (0, 1))
        folds = Folds(train=train, test=test)
    if isinstance(folds, Folds):
        train, test = _check_masks(folds.train, rows), _check_masks(folds.test, rows)
        if train.shape != test.shape:
            raise ValueError(f"`folds` trains on shape {train.shape}, but tests on {test.shape}.")
        apart = require(~(train & test).any(), "A fold of `folds` tests on rows that it trains on.")
        return Folds(train=train, test=test), apart
    test = _check_masks(folds, rows)
    return Folds(train=~test, test=test), require(
        (test.sum(axis=-2) <= 1).all(),
        "`folds` must be True for held-out rows, and hold each out once at most. For test sets "
        "that overlap, use the shape (repeats, 1, n).",
    )


def _split(splitter: Any, labels: Array) -> list:
    try:
        return list(splitter.split(np.zeros((len(labels), 1)), fetch(labels)))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`folds` could not split the rows: {error} For a splitter that needs groups, or "
            "under `jit`, pass `folds=list(splitter.split(x, labels, groups))`."
        ) from None


def _is_split(item: Any) -> bool:
    is_pair = isinstance(item, list | tuple) and len(item) == 2
    return is_pair and all(np.ndim(s) == 1 and np.asarray(s).dtype.kind in "iu" for s in item)


def _mask(indices: Any, rows: int) -> np.ndarray:
    mask = np.isin(np.arange(rows), indices)
    if mask.sum() != len(indices):
        raise ValueError(f"A split of `folds` must list rows from 0 to {rows - 1}, each once.")
    return mask


def _check_masks(value: Any, rows: int) -> Any:
    masks = as_array("folds", value)
    if masks.dtype != bool or masks.ndim not in (2, 3) or masks.shape[-1] != rows:
        raise ValueError(
            f"`folds` must be bool masks of shape (folds, {rows}), such as `stratified_folds` "
            f"gives, a `Folds` or a splitter, not {masks.dtype} of shape {masks.shape}."
        )
    return masks
