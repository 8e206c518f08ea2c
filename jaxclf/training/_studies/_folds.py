"""Assigning rows to folds."""

import math

import chex
import jax
import numpy as np
from jaxtyping import Bool

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    indexed,
    map_in_turn,
    move,
    namespace,
    on_mesh,
    program,
    random_bits,
    split_key,
    to_device,
    typed_key,
)
from jaxclf._core.base import Array, Ids, PerRow
from jaxclf._core.inputs import check_count, check_key, check_rows, paired, read_rows, require
from jaxclf._core.order import read_groups, running_total, sort_by_key, unsort


@paired
@on_mesh
def stratified_folds(
    key: chex.PRNGKey,
    labels: PerRow,
    *,
    folds: int = 5,
    repeats: int | None = None,
    groups: Ids | None = None,
    where: PerRow | None = None,
) -> Bool[jax.Array, "*repeats folds n"]:
    """Masks that hold each row out once, and share out each class as evenly as can be.

    Args:
        key: a JAX random key.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        folds: how many folds, 2 or more.
        repeats: split this many times, along a new first axis. None splits once, without that axis.
        groups: `(n,)` ids. Rows with one id stay together. The folds' positives then differ by at
            most those of the largest group, and each fold has both classes if the groups allow.
            None splits single rows.
        where: `(n,)`, True for the rows to split. The others are in no fold. None splits all.

    Returns:
        Shape `(folds, n)` or `(repeats, folds, n)`, True for the rows that are held out.

    Raises:
        ValueError: if there are fewer rows or groups than folds, the shapes do not match, or a
            label is not binary. Under `jit`, invalid labels give masks that are all False instead.

    >>> import jax
    >>> from jaxclf.training import stratified_folds
    >>> held_out = stratified_folds(jax.random.key(0), [1, 1, 0, 0, 0, 0], folds=2)
    >>> print(held_out[:, :2].sum(axis=1), held_out[:, 2:].sum(axis=1))
    [1 1] [2 2]
    """
    check_key(key)
    arrays = read_rows(labels, None, where)
    shapes = {name: array.shape for name, array in arrays.items()}
    if len(set(shapes.values())) > 1 or len(shapes["labels"]) != 1:
        raise ValueError(f"`labels` and `where` must have one shape (n,), not {shapes}.")
    positive, _, where, valid = check_rows(**arrays)
    rows = len(positive)
    words = rows // 4 + 1  # Of a mask, which takes a byte for each row.
    folds = check_count("folds", folds, least=2, most=max(rows, 2), each=words)
    count = check_count(
        "repeats", 1 if repeats is None else repeats, most=10_000, each=folds * words
    )
    live = np.ones(rows, bool) if where is None else where
    groups = None if groups is None else read_groups(groups, rows, where)
    inputs = typed_key(key), positive, live, groups
    engine = choose_engine(rows * count, HostLimit.ROWS, inputs)
    masks = _assign(*move(inputs, engine), folds=folds, count=count) & valid
    require(masks.any(axis=-1), f"There are fewer rows or groups than the {folds} `folds`.")
    return to_device(masks[0] if repeats is None else masks)


@program("folds", "count")
def _assign(
    key: Array, positive: Array, live: Array, groups: Array | None, *, folds: int, count: int
) -> Array:
    """Sort the units, those with most positives first, and assign them round robin."""
    xp = namespace(live)
    positives, sizes = (positive & live).astype(np.int32), live.astype(np.int32)
    if groups is not None:
        positives, sizes = (indexed(xp.zeros_like(of))[groups].add(of) for of in (positives, sizes))
    priority = xp.where(positives > 0, -positives, len(live) - sizes)

    def assign(key: chex.PRNGKey) -> Array:
        shuffle, for_rounds = split_key(key)
        shuffled = _shuffled(shuffle, xp.arange(len(live), dtype=np.int32))
        ranked = shuffled[sort_by_key(priority[shuffled])[1]]
        rounds = xp.tile(xp.arange(folds, dtype=np.int32), (len(live) // folds + 1, 1))
        if groups is not None:
            # Else the first fold would get the largest group of every round, in every repeat.
            rounds = _shuffled(for_rounds, rounds)
            rounds = _with_negatives_in_each(rounds, (sizes > positives)[ranked])
        fold = unsort(rounds.ravel()[: len(live)], ranked)
        fold = fold if groups is None else fold[groups]
        return (fold[None] == xp.arange(folds, dtype=np.int32)[:, None]) & live[None]

    return map_in_turn(assign, split_key(key, count))


def _with_negatives_in_each(rounds: Array, holds_negative: Array) -> Array:
    """If a fold would get no negative, deal the groups that hold one to each fold in turn.

    Each round still gives every fold one group, so the positives stay as even as they were.
    """
    xp, folds = namespace(rounds), rounds.shape[1]
    holds = xp.pad(holds_negative, (0, rounds.size - len(holds_negative))).reshape(rounds.shape)
    covered = indexed(xp.zeros(folds, bool))[rounds].max(holds).all()
    before = running_total(holds.ravel())[:-1].reshape(rounds.shape)
    earlier = before - before[:, :1]
    others = xp.arange(folds, dtype=np.int32)[None] - earlier
    turn = xp.where(holds, earlier, holds.sum(axis=1, keepdims=True, dtype=np.int32) + others)
    return xp.where(covered, rounds, (before[:, :1] + turn) % folds)


def _shuffled(key: Array, values: Array) -> Array:
    """`jax.random.permutation` of the last axis, in another way for each leading index."""
    xp = namespace(key, values)
    # Sort by random words often enough to break their ties.
    for _ in range(math.ceil(3 * math.log(max(1, values.size)) / math.log(2**32 - 1))):
        key, own = split_key(key)
        order = xp.argsort(random_bits(own, values.shape), stable=True)
        values = xp.take_along_axis(values, order, axis=-1)
    return values
