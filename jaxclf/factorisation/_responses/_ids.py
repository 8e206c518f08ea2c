"""From the ids that users hold to indices, and back."""

from collections.abc import Set
from typing import Any

import numpy as np

from jaxclf._core.backend import is_traced
from jaxclf._core.base import ArrayLike
from jaxclf._core.frames import Spellings, find_twins, tidy
from jaxclf._core.inputs import check_count, python_cells
from jaxclf.factorisation._responses._triples import check_indices, read_indices


class IdMap:
    """Numbers distinct ids from 0, to turn them into indices and back.

    An id that the map has not seen is an error, unless `encode` is told which index to give it.
    Stray spaces and Unicode's normal form never make another id. Letter case does so only in a
    categorical column, such as `pandas.Categorical(ids)`.

    Args:
        ids: strings or integers, in any shape. They may repeat.
        sort: number them in sorted order. If False, in the order in which they first occur.

    Raises:
        ValueError: if the ids are traced, are not all strings or all integers, one is missing or
            blank, or two differ only in case and `ids` is not categorical.

    >>> from jaxclf.factorisation import IdMap
    >>> students = IdMap(["bo", "al", "bo", "cy"])
    >>> print(len(students), students.encode(["cy", "al"]), students.decode([1]))
    3 [2 0] ['bo']
    >>> print(students.encode(["al", "di"], unseen=len(students)))
    [0 3]
    """

    __slots__ = "__dict__", "__weakref__", "_spellings"  # A file holds `vars`, and not this cache.

    ids: np.ndarray
    """The distinct ids, in the order of their indices."""

    def __init__(self, ids: ArrayLike, *, sort: bool = True) -> None:
        cells = _read_ids(ids).ravel()
        first = None if sort else np.sort(np.unique(cells, return_index=True)[1])
        distinct = np.unique(cells) if first is None else cells[first]
        if distinct.dtype.kind == "U":
            distinct = _one_spelling_each(distinct, sort, _is_categorical(ids))
        self._hold(distinct)

    def _hold(self, ids: np.ndarray) -> None:
        self.ids = ids
        self.ids.flags.writeable = False
        self._spellings: Spellings | None = None

    def __len__(self) -> int:
        """The number of distinct ids."""
        return len(self.ids)

    def __repr__(self) -> str:
        return f"IdMap({self.ids!r}{', sort=False' * bool((self.ids[1:] < self.ids[:-1]).any())})"

    def encode(self, ids: ArrayLike, *, unseen: int | None = None) -> np.ndarray:
        """Turn ids into their indices.

        Fit with one spare row and pass its index as `unseen`, and newcomers get the prior's
        prediction. Pass -1 to find them and build a `where=` mask. An id that differs only in case
        from a known one is that one, unless `ids` is categorical or the map tells cases apart.

        Args:
            ids: strings or integers, in any shape.
            unseen: the index for ids that are not in the map. None makes them an error.

        Returns:
            int32 indices, in the shape of `ids`.

        Raises:
            ValueError: if an id is missing, is of another type than the map's, or is unknown while
                `unseen` is None.

        >>> from jaxclf.factorisation import IdMap
        >>> print(IdMap(["bo", "al"]).encode(["bo", "cy"], unseen=-1))
        [ 1 -1]
        """
        any_case, ids = not _is_categorical(ids), _read_ids(ids)
        indices, found = self._find(ids, any_case)
        if unseen is not None:
            return np.where(found, indices, np.int32(check_count("unseen", unseen, least=-1)))
        if not found.all():
            raise ValueError(
                f"`ids` holds {ids[~found][0].item()!r}, which is not in the map "
                f"({(~found).sum():,} such entries in all). Pass `unseen=`, the index to give them."
            )
        return indices

    def decode(self, indices: ArrayLike) -> np.ndarray:
        """Turn indices back into their ids, each in a spelling that the map was given.

        Args:
            indices: integers, in any shape. -1 stands for an empty place in a list.

        Returns:
            The ids in the shape of `indices`, with None for each -1.

        Raises:
            ValueError: if any other index is out of range.

        >>> from jaxclf.factorisation import IdMap
        >>> print(IdMap(["bo", "al"]).decode([1, 0, -1]))
        ['bo' 'al' None]
        """
        indices = np.asarray(read_indices("indices", indices))
        empty = indices == -1 if indices.dtype.kind != "u" else np.zeros(indices.shape, bool)
        ids = self.ids[check_indices("indices", indices, len(self), ~empty.ravel())[0]]
        return np.where(empty, np.array(None), ids) if empty.any() else ids

    def _find(self, ids: np.ndarray, any_case: bool) -> tuple[np.ndarray, np.ndarray]:
        if not (len(self) and ids.size):
            return np.zeros(ids.shape, np.int32), np.zeros(ids.shape, bool)
        if (ids.dtype.kind in "iu") != (self.ids.dtype.kind in "iu"):
            raise ValueError(
                f"The map holds ids such as {self.ids[0].item()!r}, but `ids` holds "
                f"{ids.flat[0].item()!r}. Convert them to one type."
            )
        # NumPy would search int64 among uint64 as floats, which merges neighbouring ids.
        alike = ids.astype(self.ids.dtype, copy=False) if ids.dtype.kind in "iu" else ids
        order = np.argsort(self.ids) if (self.ids[1:] < self.ids[:-1]).any() else None
        indices = np.searchsorted(self.ids, alike, sorter=order).clip(max=len(self) - 1)
        indices = indices if order is None else order[indices]
        found = self.ids[indices] == ids
        if ids.dtype.kind == "U" and not found.all():
            indices = np.where(found, indices, -1)
            others, which = np.unique(ids[~found], return_inverse=True)
            indices[~found] = self._find_respelt(others.tolist(), any_case)[which]
            found = np.asarray(indices >= 0)
        return indices.astype(np.int32), found

    def _find_respelt(self, ids: list[str], any_case: bool) -> np.ndarray:
        if self._spellings is None:
            self._spellings = Spellings(self.ids.tolist())
        known = self._spellings
        any_case = any_case and not known.has_twins
        matches = [known.matches(each, any_case=any_case) for each in ids]
        return np.array([places[0] if len(places) == 1 else -1 for places in matches])


def restore_id_map(ids: ArrayLike) -> IdMap:
    """A map of exactly these ids, in this order."""
    known = object.__new__(IdMap)
    known._hold(np.array(_read_ids(ids)))
    return known


def number_ids(ids: ArrayLike, known: IdMap | None, sort: bool) -> tuple[IdMap, np.ndarray]:
    """A map that starts with the `known` ids, and the index of each of `ids`."""
    own = IdMap(ids, sort=sort)
    places = own.encode(ids)
    if known is None:
        return own, places
    indices, found = known._find(own.ids, any_case=not _is_categorical(ids))
    if not found.all():
        indices[~found] = len(known) + np.arange((~found).sum())
        known = restore_id_map([*known.ids.tolist(), *own.ids[~found].tolist()])
    return known, indices[places]


def _is_categorical(ids: Any) -> bool:
    kind = str(getattr(ids, "dtype", getattr(ids, "type", ""))).lower()
    return kind.startswith(("categor", "enum", "dictionary"))


def _one_spelling_each(distinct: np.ndarray, sort: bool, categorical: bool) -> np.ndarray:
    """Each id keeps a spelling that the user has, so that decoded ids join their table."""
    if _are_plain(texts := distinct.tolist()):
        return distinct
    spellings: dict[str, str] = {}
    for text in texts:
        if (name := tidy(text)) == text or name not in spellings:
            spellings[name] = text
    if "" in spellings:
        raise _not_an_id(spellings[""])
    if not categorical and (twins := find_twins(spellings)):
        raise ValueError(
            f"`ids` holds {twins[0]!r} and {twins[1]!r}, which differ only in case or typography. "
            "Spell them alike or, if they are two ids, make the column categorical, as with "
            "`pandas.Categorical(ids)`."
        )
    names = sorted(spellings) if sort else spellings
    return np.array([spellings[name] for name in names], distinct.dtype)


def _are_plain(texts: list[str]) -> bool:
    """Most ids are, and this tells it without a Python call for each."""
    whole = "|".join(texts) + "|"
    if (
        not (whole.isascii() and whole.isprintable() and all(texts))
        or " " in whole
        or ".|" in whole
    ):
        return False
    return whole == whole.lower() or len(set(map(str.lower, texts))) == len(texts)


def _read_ids(ids: ArrayLike) -> np.ndarray:
    """An array of str, int64 or uint64."""
    if is_traced(ids):
        raise ValueError("`ids` cannot be traced. Encode them first, and trace the indices.")
    ids = list(ids) if isinstance(ids, Set) else ids
    if str(getattr(ids, "dtype", "")).endswith("Int128"):  # Polars gives NumPy no such array.
        ids = python_cells(ids)
    # Given a list, NumPy would turn 1 beside "a" into "1", and round large integers.
    array = np.asarray(ids, object if isinstance(ids, list | tuple) else None)
    if array.dtype.kind in "OT":
        array = _from_cells(array.ravel().tolist()).reshape(array.shape)
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "surrogateescape")
    if array.dtype.kind == "f":
        exact = np.abs(array) < 2.0 ** (np.finfo(array.dtype).nmant + 1)
        if not (ok := exact & (array == np.floor(array))).all():
            raise _not_an_id(array[~ok][0].item())
    elif array.dtype.kind not in "Uiu":
        raise ValueError(f"`ids` must hold strings or integers, not {array.dtype}. Convert them.")
    return array if array.dtype.kind == "U" or array.dtype == np.uint64 else array.astype(np.int64)


def _from_cells(cells: list) -> np.ndarray:
    types = set(map(type, cells))
    if all(issubclass(kind, int | np.integer) for kind in types):
        signed = not cells or min(cells) < 0 or max(cells) < 2**63
        try:
            return np.array(cells, np.int64 if signed else np.uint64)
        except OverflowError:
            raise ValueError("`ids` holds integers past 64 bits. Make them strings.") from None
    for family in str, bytes, int | float | np.integer | np.floating:
        if all(issubclass(kind, family) for kind in types):
            return np.array(cells)
    raise _not_an_id(next((cell for cell in cells if not isinstance(cell, str)), None))


def _not_an_id(value: Any) -> ValueError:
    return ValueError(
        f"`ids` holds {value!r}. Ids must be all strings or all integers, with none missing or "
        "blank; "
        "floats must be whole, and small enough to be exact."
    )
