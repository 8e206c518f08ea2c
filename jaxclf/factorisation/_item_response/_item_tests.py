"""Tests of items, among students matched on their total score."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxclf._core.backend import fetch, is_traced, ratio
from jaxclf._core.base import Array, PerRow, warn_caller
from jaxclf._core.inputs import as_array, paired
from jaxclf.factorisation._cell_model import check_model
from jaxclf.factorisation._item_response._model import ItemResponse
from jaxclf.factorisation._responses import (
    MAX_SIZE,
    check_responses,
    check_row_weights,
    check_shape,
    people_per_weight,
)

_MOST_ITEMS = 1000
_ABILITIES = np.linspace(-8, 8, 321)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ItemFit:
    """How well each item follows its fitted curve, as `item_fit` finds it.

    Attributes:
        statistic: `(items,)`, Orlando and Thissen's S-X2.
        df: `(items,)`, its degrees of freedom.
        p_value: `(items,)`, small for a poor fit; NaN where pooling leaves no degree of freedom.

    >>> from jaxclf import datasets, factorisation
    >>> test = factorisation.read_responses(datasets.lsat())
    >>> model = factorisation.fit_item_response(*test.triples, shape=test.shape).model
    >>> print(factorisation.item_fit(model, *test.triples).df)
    [2 2 1 2 2]
    """

    statistic: Float[Array, " columns"]
    df: Int[Array, " columns"]
    p_value: Float[Array, " columns"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ItemBias:
    """Whether each item favours one of two groups, as `item_bias` finds it.

    All three are NaN if no total score lets the groups be compared.

    Attributes:
        odds_ratio: `(items,)`, Mantel and Haenszel's common odds ratio. Above 1, it favours the
            reference group.
        statistic: `(items,)`, their chi-square statistic, with one degree of freedom.
        p_value: `(items,)`, small for an item that treats the groups differently.

    >>> from jaxclf.factorisation import item_bias, read_responses
    >>> test = read_responses([[1, 0], [0, 1], [1, 0], [0, 1]])
    >>> result = item_bias(*test.triples, shape=test.shape, focal=[0, 0, 1, 1])
    >>> print(result.odds_ratio, result.p_value)
    [1. 1.] [1. 1.]
    """

    odds_ratio: Float[Array, " columns"]
    statistic: Float[Array, " columns"]
    p_value: Float[Array, " columns"]


@paired
def item_fit(
    model: ItemResponse,
    rows: PerRow,
    columns: PerRow,
    labels: PerRow,
    *,
    row_weights: PerRow | None = None,
    where: PerRow | None = None,
) -> ItemFit:
    """Orlando and Thissen's (2000) S-X2: does each item follow its curve, at each total score?

    It is Pearson's statistic over the totals between none and all right. A total that expects
    fewer than 1 right or wrong answer is pooled with the smaller of its neighbours, lowest first.
    Only students who answered every item have a total: others are left out, with a warning.

    Args:
        model: the fitted items, at most 1,000.
        rows, columns, labels: `(n,)`, each response's student, item and correctness, with no pair
            twice. They cannot be traced.
        row_weights: `(students,)` counts of people or, if not all whole, a survey's weights. None
            takes those that `model` was fitted with, so pass ones for other students.
        where: `(n,)`, True for the responses to keep. None keeps all.

    Returns:
        An `ItemFit`, whose `statistic`, `df` and `p_value` have shape `(items,)`. A small `p_value`
        says that the item does not follow the model.

    Raises:
        ValueError: if anything is traced, `model` is not one `ItemResponse`, an index or label is
            invalid, a pair repeats, or no student answered every item.

    >>> from jaxclf import datasets, factorisation
    >>> test = factorisation.read_responses(datasets.lsat())
    >>> model = factorisation.fit_item_response(*test.triples, shape=test.shape).model
    >>> print((factorisation.item_fit(model, *test.triples).p_value > 0.05).all())
    True
    """
    from scipy.special import chdtrc

    if not isinstance(model, ItemResponse) or is_traced(model):
        raise ValueError("`model` must be an untraced `ItemResponse`, such as `fit.model`.")
    if (items := check_model(model)) > _MOST_ITEMS:
        raise ValueError(f"`item_fit` takes at most {_MOST_ITEMS:,} items, not {items:,}.")
    if row_weights is None:
        row_weights = _weights_of(model, rows, where)
    shape = MAX_SIZE if row_weights is None else as_array("row_weights", row_weights).size, items
    table, counts, _ = _complete_rows(rows, columns, labels, shape, row_weights, where)
    right, sizes = (part[1:-1] for part in _by_total(table, counts))
    model = fetch(model)
    slopes, intercepts = (part.astype(float) for part in model._column_terms())
    log_odds = model._log_odds(slopes.T * _ABILITIES[:, None] + intercepts, np.arange(items)[None])
    chances = np.exp(-np.logaddexp(0, np.stack([-log_odds.T, log_odds.T])))
    others = _totals_without_each(np.exp(-(_ABILITIES[None] ** 2) / 2), *chances)
    results = []
    for item, totals in enumerate(others):
        joint = np.column_stack([totals[:-1] @ chances[0, item], totals[1:] @ chances[1, item]])
        expected = sizes[:, None] * np.nan_to_num(ratio(joint, joint.sum(axis=1, keepdims=True)))
        observed = np.column_stack([right[:, item], sizes - right[:, item]])
        results.append(_pooled_statistic(observed[sizes > 0], expected[sizes > 0]))
    statistic, cells = np.array(results).T
    fitted = 1 + (np.ptp(slopes) > 0) + model.guessing_fitted
    df = np.maximum(cells - fitted, 0).astype(int)
    return ItemFit(statistic=statistic, df=df, p_value=np.where(df, chdtrc(df, statistic), np.nan))


def _weights_of(model: ItemResponse, rows: PerRow, where: PerRow | None) -> Array | None:
    """The model's own `row_weights`, unless it counted each student once."""
    if model.row_weights is None or np.isin(weights := np.asarray(model.row_weights), (0, 1)).all():
        return None
    students = np.asarray(as_array("rows", rows))
    if students.max(where=True if where is None else np.asarray(where, bool), initial=0) >= len(
        weights
    ):
        raise ValueError(
            f"`model` was fitted with `row_weights` for {len(weights):,} students, but `rows` "
            "holds others. Pass their `row_weights`, or ones."
        )
    return weights


@paired
def item_bias(
    rows: PerRow,
    columns: PerRow,
    labels: PerRow,
    *,
    shape: tuple[int, int],
    focal: PerRow,
    row_weights: PerRow | None = None,
    where: PerRow | None = None,
) -> ItemBias:
    """Mantel and Haenszel's (1959) test: is an item harder for one group, at equal total scores?

    The total includes the item. The statistic has the continuity correction of 1/2, unless the
    difference is smaller than that. Only students who answered every item have a total: others are
    left out, with a warning.

    Args:
        rows, columns, labels: `(n,)`, each response's student, item and correctness, with no pair
            twice. They cannot be traced.
        shape: the numbers of students and items.
        focal: `(students,)`, True for the focal group and False for the reference group.
        row_weights: `(students,)` counts of people or, if not all whole, a survey's weights. None
            counts each student once.
        where: `(n,)`, True for the responses to keep. None keeps all.

    Returns:
        An `ItemBias`, whose `odds_ratio`, `statistic` and `p_value` have shape `(items,)`. The
        ratio is the reference group's odds over the focal group's.

    Raises:
        ValueError: if anything is traced, an index or label is invalid, a pair repeats, or a group
            has no student who answered every item.

    >>> import numpy as np
    >>> from jaxclf.factorisation import item_bias, read_responses
    >>> test = read_responses([[1, 0], [1, 0], [0, 1], [1, 0], [0, 1], [0, 1]])
    >>> print(item_bias(*test.triples, shape=test.shape, focal=np.arange(6) >= 3).odds_ratio)
    [4.   0.25]
    """
    from scipy.special import chdtrc

    shape = check_shape(shape)
    focal = as_array("focal", focal, advice='Name the group, as in `sex == "M"`.')
    if is_traced(focal) or focal.shape != shape[:1] or not np.isin(focal, (0, 1)).all():
        raise ValueError(f"`focal` must be True or False for each of the {shape[0]} students.")
    table, counts, students = _complete_rows(rows, columns, labels, shape, row_weights, where)
    focal = np.asarray(focal, bool)[students]
    if focal.all() or not focal.any():
        raise ValueError("`focal` must leave both groups some students who answered every item.")
    (a, reference), (c, others) = (_by_total(table, counts * side) for side in (~focal, focal))
    used = (reference > 0) & (others > 0)
    a, c, reference, others = a[used], c[used], reference[used, None], others[used, None]
    b, d, n = reference - a, others - c, reference + others
    gap = np.abs((a - reference * (a + c) / n).sum(axis=0))
    # Survey weights can leave a total with about one student, whose variance would swamp the rest.
    freedom = np.maximum(n - 1, n / 2)
    variance = (reference * others * (a + c) * (b + d) / (n**2 * freedom)).sum(axis=0)
    statistic = np.where(gap >= 0.5, gap - 0.5, gap) ** 2 / np.where(variance > 0, variance, np.nan)
    odds_ratio = ratio((a * d / n).sum(axis=0), (b * c / n).sum(axis=0))
    return ItemBias(odds_ratio=odds_ratio, statistic=statistic, p_value=chdtrc(1, statistic))


def _complete_rows(
    rows: PerRow,
    columns: PerRow,
    labels: PerRow,
    shape: tuple[int, int],
    row_weights: PerRow | None,
    where: PerRow | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The table of the students who answered everything, their weights, and their numbers."""
    if labels is None or is_traced(rows, columns, labels, row_weights, where):
        raise ValueError("Item tests need `labels`, and run outside `jit`, `vmap` and `grad`.")
    triples = fetch(check_responses(rows, columns, labels, shape, None, where)[0])
    people, items, signed = (np.asarray(part[triples.signed != 0]) for part in triples)
    weights = (
        None if row_weights is None else np.asarray(check_row_weights(row_weights, shape[0])[0])
    )
    cells = np.sort(people.astype(np.int64) * shape[1] + items)
    if len(twice := cells[1:][cells[1:] == cells[:-1]]):
        raise ValueError(
            f"Student {twice[0] // shape[1]} answered item {twice[0] % shape[1]} twice, so has no "
            "total score. Keep one answer, as with `where=`."
        )
    students, places, answers = np.unique(people, return_inverse=True, return_counts=True)
    counts = np.ones(len(students)) if weights is None else weights[students].astype(float)
    complete = (answers == shape[1]) & (counts > 0)
    if not complete.any():
        raise ValueError(
            "No student answered every item, so none has a total score. Test each booklet apart, "
            "or score the missing answers as wrong."
        )
    if left_out := (~complete & (counts > 0)).sum():
        warn_caller(
            f"{left_out:,} students have incomplete rows, and so no total score. They are left "
            f"out, and the test uses the other {complete.sum():,}."
        )
    table, kept = np.zeros((complete.sum(), shape[1]), bool), complete[places]
    table[(np.cumsum(complete) - 1)[places[kept]], items[kept]] = signed[kept] > 0
    counts = counts[complete]
    return table, counts * people_per_weight(counts), students[complete]


def _by_total(table: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each total score, the right answers to each item, and the students."""
    totals, length = table.sum(axis=1), table.shape[1] + 1
    right = [np.bincount(totals, counts * answers, length) for answers in table.T]
    return np.column_stack(right), np.bincount(totals, counts, length)


def _totals_without_each(
    totals: np.ndarray, right: np.ndarray, wrong: np.ndarray
) -> Iterator[np.ndarray]:
    """Lord and Wingersky's recursion: `(scores, abilities)` chances, without each item in turn."""
    if len(right) == 1:
        yield totals
        return
    halves = np.array_split(np.arange(len(right)), 2)
    for inner, outer in halves, halves[::-1]:
        grown = np.pad(totals, ((0, len(outer)), (0, 0)))
        for item in outer:
            grown[1:] = grown[1:] * wrong[item] + grown[:-1] * right[item]
            grown[0] *= wrong[item]
        yield from _totals_without_each(grown, right[inner], wrong[inner])


def _pooled_statistic(observed: np.ndarray, expected: np.ndarray) -> tuple[Array, int]:
    """Pearson's statistic of `(totals, 2)` counts, and how many totals are left after pooling."""
    cells = np.stack([observed, expected], axis=1)
    while len(cells) > 1 and (sparse := (cells[:, 1] < 1).any(axis=1)).any():
        at, sizes = sparse.argmax(), np.pad(cells[:, 0].sum(axis=1), 1, constant_values=np.inf)
        cells[at - 1 if sizes[at] <= sizes[at + 2] else at + 1] += cells[at]
        cells = np.delete(cells, at, axis=0)
    return ratio((cells[:, 0] - cells[:, 1]) ** 2, cells[:, 1]).sum(), len(cells)
