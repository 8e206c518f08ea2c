"""A threshold for each group, and how a row finds its own."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxclf._core.backend import (
    as_float,
    fetch,
    is_float,
    is_too_wide,
    is_traced,
    namespace,
    narrow_upwards,
    on_mesh,
    searchsorted,
    to_device,
)
from jaxclf._core.base import Array, Ids, PerExample, Scalar
from jaxclf._core.frames import Spellings, tidy
from jaxclf._core.inputs import as_array, check_option, paired, require
from jaxclf._core.order import exceeds, group_codes, read_groups, take
from jaxclf.decisions._scores import read_scores


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GroupRule:
    """A threshold for each group, from `group_thresholds`. Call it on scores and groups to decide.

    Attributes:
        ids: `(k,)`, the groups' names or numbers. Numbers must rise. If the groups were traced,
            k is the number of rows, and each group comes once for each of its rows.
        thresholds: `(..., k)`. A row is called positive if its score is above its group's.

    >>> import numpy as np
    >>> from jaxclf.decisions import GroupRule
    >>> rule = GroupRule(ids=np.array(["north", "south"]), thresholds=np.array([0.5, 0.7]))
    >>> print(rule([0.6, 0.6], ["south", "north"]))
    [False  True]
    """

    ids: Shaped[Array, "*#batch k"]
    thresholds: Float[Array, "*batch k"]

    @paired
    @on_mesh
    def __call__(
        self, scores: PerExample, groups: Ids, *, unseen: Scalar | None = None
    ) -> Bool[jax.Array, "*batch n"]:
        """Whether each row's score is above the threshold of its group.

        Args:
            scores: `(..., n)`, on the scale of those that the thresholds were chosen from.
            groups: `(n,)` ids, in any order. Stray spaces make no other name, nor does letter case
                unless the rule tells cases apart. Numbers may be traced.
            unseen: the threshold for groups that the rule has none for. None makes them an error.

        Returns:
            Booleans of shape `(..., n)`.

        Raises:
            ValueError: if the shapes do not match, a score is NaN, an id is missing, or a group has
                no threshold while `unseen` is None. Under `jit` such rows give False.

        >>> from jaxclf.decisions import group_thresholds
        >>> cost = lambda c: c.error
        >>> rule = group_thresholds([1, 2, 5, 6], [0, 1, 0, 1], groups=list("aabb"), cost=cost)
        >>> print(rule([3, 3, 3], ["a", "b", "c"], unseen=2.5))
        [ True False  True]
        """
        scores = read_scores(scores)
        require_one_id_each(groups, scores.shape)
        ids, numbers = (
            (groups, None) if is_traced(groups) else distinct_groups(groups, None, twins=True)
        )
        thresholds = self._thresholds_of(namespace(ids).asarray(ids))
        known = thresholds == thresholds
        if unseen is None:
            require(known, lambda: self._unseen_message(np.asarray(ids), np.asarray(known)))
        else:
            unseen, _ = check_option("unseen", unseen, lambda t: t == t, "a threshold")
            thresholds = namespace(known, unseen).where(known, thresholds, unseen)
        thresholds = thresholds if numbers is None else thresholds[..., numbers]
        return to_device(_decide(scores, thresholds))

    def _thresholds_of(self, ids: Array) -> Array:
        """NaN for an id that is not the rule's."""
        own, thresholds = self._read_fields()
        if is_traced(ids) and (own.dtype.kind == "U" or is_too_wide(own)):
            raise ValueError(
                f"The rule knows groups such as {own.item(0)!r}, which JAX cannot hold, so "
                "`groups` cannot be traced. Close over them, or give the rule integer codes."
            )
        xp = namespace(own, thresholds, ids)
        if xp is not np and isinstance(thresholds, np.ndarray):
            thresholds = -narrow_upwards(-thresholds)
        if "U" in (own.dtype.kind, ids.dtype.kind):
            names = Spellings(own.ravel().tolist())
            matches = (names.matches(each) for each in ids.tolist())
            places = np.array([found[0] if len(found) == 1 else -1 for found in matches], np.int32)
            return xp.where(places >= 0, xp.asarray(thresholds)[..., places], np.nan)

        def look_up(own: Array, thresholds: Array) -> Array:
            with jax.numpy_dtype_promotion("standard"):
                places = xp.minimum(searchsorted(own, ids), len(own) - 1)
                return xp.where(take(own, places) == ids, take(thresholds, places), np.nan)

        return xp.vectorize(look_up, signature="(k),(k)->(n)")(own, thresholds)

    def _read_fields(self) -> tuple[Array, Array]:
        """A rule may have been written by hand."""
        ids = self.ids if is_traced(self.ids) else np.asarray(self.ids)
        ids = _as_ids(ids.tolist()) if ids.dtype == object else ids
        thresholds = fetch(as_array("thresholds", self.thresholds))
        if not ids.ndim or not ids.size or ids.shape[-1:] != thresholds.shape[-1:]:
            raise ValueError(
                f"A rule needs one of its `thresholds` for each of its `ids`, but they have shapes "
                f"{thresholds.shape} and {ids.shape}."
            )
        if ids.dtype.kind != "U":
            message = "A rule's `ids` must rise. Sort them, and its `thresholds` with them."
            require(~(ids[..., 1:] < ids[..., :-1]), message)
        return ids, thresholds if is_float(thresholds) else as_float(thresholds)

    def _unseen_message(self, ids: np.ndarray, known: np.ndarray) -> str:
        lacking = ids[~known.reshape(-1, len(ids)).all(axis=0)]
        own = np.unique(self.ids).tolist()
        return (
            f"`groups` holds {lacking[0].item()!r}, for which the rule has no threshold. It "
            f"knows {', '.join(map(repr, own[:10]))}{', ...' * (len(own) > 10)}. Correct the id, "
            "or pass `unseen=`, the threshold for such rows."
        )


def _decide(scores: Array, thresholds: Array) -> Array:
    scores = scores.astype(np.float32) if scores.dtype.itemsize < 4 else scores
    scores, thresholds = (
        namespace(each).broadcast_to(each, np.broadcast_shapes(scores.shape, thresholds.shape))
        for each in (scores, thresholds)
    )
    with np.errstate(invalid="ignore"):
        return exceeds(scores, thresholds) & (thresholds == thresholds) & (scores == scores)


def _flatten(rule: GroupRule) -> tuple[tuple, Any]:
    """Ids that JAX cannot hold, such as names, are static."""
    ids = rule.ids
    if isinstance(ids, np.ndarray) and (ids.dtype.kind == "U" or ids.itemsize > 4):
        return (rule.thresholds,), (ids.tobytes(), ids.dtype, ids.shape)
    return (rule.thresholds, ids), None


def _unflatten(static: Any, leaves: Iterable) -> GroupRule:
    thresholds, *others = leaves
    ids = others[0] if static is None else np.frombuffer(*static[:2]).reshape(static[2])
    return GroupRule(ids=ids, thresholds=thresholds)


jax.tree_util.register_pytree_node(GroupRule, _flatten, _unflatten)


def require_one_id_each(groups: Any, shape: tuple[int, ...]) -> None:
    found = (len(groups),) if isinstance(groups, list | tuple) else np.shape(groups)
    if not shape or found != shape[-1:]:
        raise ValueError(
            f"`groups` must hold one id for each row of `scores`, whose shape is {shape}, but has "
            f"shape {found}. To cross two columns, join them into one."
        )


def distinct_groups(
    groups: Ids, kept: np.ndarray | None, *, twins: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The concrete ids of the rows `kept`, in rising order, and each row's place among them."""
    codes = group_codes(groups, kept, twins=twins)
    if codes.ndim != 1:
        raise ValueError("Each id in `groups` must be one name or number. Join its parts into one.")
    if codes.max(initial=0) >= len(codes) > 0:
        codes = read_groups(codes, len(codes), None)
    rows, one_row = np.arange(len(codes)), np.full(codes.max(initial=-1) + 1, -1)
    rows = rows if kept is None else rows[kept]
    one_row[codes[rows]] = rows
    places = np.maximum(np.cumsum(one_row >= 0, dtype=np.int32) - 1, 0)
    cells = np.asarray(groups, object if isinstance(groups, list | tuple) else None)
    return _as_ids(cells[one_row[one_row >= 0]].tolist()), places[codes]


def _as_ids(cells: list) -> np.ndarray:
    """int32 where that is exact, so that they can be traced. What is no number becomes a name."""
    if not all(isinstance(cell, int | float | np.number | np.bool) for cell in cells):
        return np.array([tidy(str(cell)) for cell in cells])
    ids = np.array(cells)
    with np.errstate(invalid="ignore"):
        narrow = ids.astype(np.int32)
    return narrow if ids.dtype != bool and (narrow == ids).all() else ids
