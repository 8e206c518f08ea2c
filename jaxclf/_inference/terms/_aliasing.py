"""Naming the terms that the data cannot estimate."""

import dataclasses
from typing import Any

import numpy as np

from jaxclf._core.backend import fetch, host_tiles, indexed, threads_for
from jaxclf._core.base import Array, warn_unconverged
from jaxclf._core.frames import Encoder, term_names, terms_by_column
from jaxclf._core.inputs import Table, difference, is_sparse
from jaxclf._inference.terms._standard_errors import MAX_COLUMNS

Dependencies = dict[int, list[int]]
"""For each column that is a linear function of earlier ones, those that it needs."""

_UNEXPLAINED = 1e-12
"""A share of a column's sum of squares that rounding alone leaves."""
_LEAST_SAMPLE = 2048
_MOST_NAMED = 12


def without_aliased(
    table: Table, free: Array, encoder: Encoder, intercept: bool
) -> tuple[Table, int | None]:
    """With zeros in each unpenalised column that repeats others; and how many, if that is known."""
    x: Any = table.x if is_sparse(table.x) else np.asarray(table.x)
    columns = np.flatnonzero(np.broadcast_to(free, x.shape[1:]))
    if not 0 < len(columns) <= MAX_COLUMNS:
        return table, None
    own = x if len(columns) == x.shape[1] else x[:, columns]
    own = own.toarray() if is_sparse(own) else own
    aliased = _dependencies(own, np.asarray(table.weights) > 0, intercept=intercept)
    if aliased:
        names = np.array(encoder.names, object)[columns].tolist()
        warn_unconverged(
            f"fit_logistic cannot estimate every term: {_describe_aliased(aliased, names)}. Each "
            "such term is held at 0, and the others are fitted without it. Drop or merge them."
        )
        x, held = x.copy(), columns[list(aliased)]
        if is_sparse(x):
            x.data[np.isin(x.indices, held)] = 0
        else:
            x[:, held] = 0
    return dataclasses.replace(table, x=x), len(aliased)


def name_separation(table: Table, left: Array, encoder: Encoder | None, intercept: bool) -> str:
    """What the warning says, if the rows that are `left` have an optimum and so can tell."""
    x = fetch(table.x)
    if not isinstance(x, np.ndarray) or x.shape[1] > MAX_COLUMNS:
        return ""
    live = np.asarray(table.weights) > 0
    left = _among_all(left, live)
    if not (parted := (live & ~left).sum()):
        return ""
    terms = _describe_separated(x, live, left, encoder, intercept=intercept)
    return terms and (
        f"the data show separation by {terms}, which predicts {parted:,} rows perfectly, so no "
        "finite optimum exists. The other terms have their right estimates, unless they are "
        "measured against it, as against a reference level. Pool or drop such a term, or "
        "set `l2` > 0."
    )


def terms_without_estimate(table: Table, left: Array | None, intercept: bool) -> np.ndarray | None:
    """Those that the rows `left`, or else all rows, cannot tell apart. The intercept is first.

    None for a table that cannot be examined: one that is sparse, very wide, or not on this host.
    """
    x, weights = fetch((table.x, table.weights))
    if (
        not (isinstance(x, np.ndarray) and isinstance(weights, np.ndarray))
        or x.shape[1] > MAX_COLUMNS
    ):
        return None
    rows = weights > 0 if left is None else _among_all(left, weights > 0)
    # What a sample of the rows tells apart, all of them do. That spares most tables a pass.
    index, sample = np.flatnonzero(rows), np.zeros_like(rows)
    sample[index[:: max(1, len(index) // max(_LEAST_SAMPLE, 4 * x.shape[1]))]] = True
    suspects = _involved(_dependencies(x, sample, intercept=intercept, least=1e-8))
    lost = np.zeros(1 + x.shape[1], bool)
    if len(suspects):
        x = x[:, suspects]
        found = _dependencies(x, rows, intercept=intercept)
        lost[1 + suspects[_involved(found)]] = True
        if intercept and found:
            lost[0] = len(_dependencies(x, rows, intercept=False)) < len(found)
    return lost


def _among_all(left: Array, live: np.ndarray) -> np.ndarray:
    """The solver may have kept only the `live` rows."""
    left = np.asarray(left)
    return indexed(live.copy())[np.flatnonzero(live)].set(left) if len(left) < len(live) else left


def _involved(dependencies: Dependencies) -> np.ndarray:
    return np.array(sorted(set(dependencies).union(*dependencies.values())), int)


def _dependencies(
    x: np.ndarray, rows: np.ndarray, *, intercept: bool, least: float = 1e-4
) -> Dependencies:
    """By a Cholesky factorisation in the columns' order, so the later of two twins is named.

    A column is needed if its weight, beside the columns' lengths, is above `least`.
    """
    columns, index = x.shape[1], np.flatnonzero(rows)
    origin = x[index[0]] if intercept else np.zeros(columns, x.dtype)
    gram, totals = np.zeros((columns, columns)), np.zeros(columns)
    for tile in host_tiles(len(index), min(columns, 32)):
        block = np.asarray(difference(x[index[tile]], origin))
        with threads_for(block, gram):
            gram += block.T @ block
        totals += block.sum(axis=0)
    lengths = np.sqrt(np.diag(gram))
    gram -= intercept * np.outer(totals, totals) / len(index)
    lengths = np.where(lengths > 0, lengths, 1)
    gram /= np.outer(lengths, lengths)
    if _is_clearly_regular(gram):
        return {}
    found: Dependencies = {}
    inverse = np.zeros_like(gram)
    for column in range(columns):
        known = inverse[:column, :column]
        projection = known @ gram[:column, column]
        recipe, rest = projection @ known, gram[column, column] - projection @ projection
        if rest <= _UNEXPLAINED * max(1.0, float(recipe @ recipe)):
            found[column] = np.flatnonzero(np.abs(recipe) > least).tolist()
        else:
            inverse[column, : column + 1] = np.append(-recipe, 1) / np.sqrt(rest)
    return found


def _is_clearly_regular(gram: np.ndarray) -> bool:
    """LAPACK tells that far sooner than a loop over the columns."""
    try:
        with threads_for(gram):
            np.linalg.cholesky(gram - 100 * _UNEXPLAINED * np.eye(len(gram)))
    except np.linalg.LinAlgError:
        return False
    return True


def _describe_aliased(aliased: Dependencies, names: list[str]) -> str:
    def describe(column: int, needs: list[int]) -> str:
        others = _listed([names[each] for each in needs])
        verb = "repeats" if len(needs) == 1 else "is a combination of"
        return f"`{names[column]}` {verb} {others}" if needs else f"`{names[column]}` is constant"

    facts = [describe(*each) for each in aliased.items()]
    return "; ".join(facts[:_MOST_NAMED]) + "; and more" * (len(facts) > _MOST_NAMED)


def _describe_separated(
    x: np.ndarray, live: np.ndarray, left: np.ndarray, encoder: Encoder | None, *, intercept: bool
) -> str:
    """The terms that all `live` rows can tell apart, and those `left` cannot. Perhaps none."""
    before, after = (_dependencies(x, rows, intercept=intercept) for rows in (live, left))
    lost = {each for column in after.keys() - before.keys() for each in (column, *after[column])}
    names = dict(enumerate(term_names(encoder, x.shape[1])))
    named, first = [], 0
    for _, titles, reference in terms_by_column(encoder) if encoder else ():
        own, first = range(first, first + len(titles)), first + len(titles)
        if reference and own and lost >= set(own):
            at_reference = (x[:, own] == x[live][:, own].min(axis=0)).all(axis=1)
            if not (at_reference & left).any():
                named.append(reference)
                lost -= {each for each in own if (x[left, each] > x[live, each].min()).any()}
    return _listed(named + [names[column] for column in sorted(lost)])


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return ", ".join(f"`{name}`" for name in names[:_MOST_NAMED]) + more
