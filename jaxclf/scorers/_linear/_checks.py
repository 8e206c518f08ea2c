"""What a linear fit checks, beyond its table."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxclf._core.backend import (
    all_of,
    default_float,
    fetch,
    is_float,
    is_traced,
    is_transformed,
    known_or,
    move,
    namespace,
)
from jaxclf._core.base import Array, ArrayLike, Ids, PerRow
from jaxclf._core.design import Scaled
from jaxclf._core.faces import LabelNoise
from jaxclf._core.frames import Encoder, FrameNeeded, terms_by_column
from jaxclf._core.inputs import (
    StaticLoss,
    Table,
    as_array,
    check_choice,
    check_option,
    check_penalty,
    is_sparse,
    read_rows,
    require,
    require_both_classes,
    require_finite,
    require_rows,
)
from jaxclf._core.order import read_groups
from jaxclf._inference.terms import MAX_COLUMNS
from jaxclf.scorers._linear._model import Linear

_SPREAD_LIMIT = 1e30


def dense_terms(factor: Any = None, **penalties: Any) -> int:
    """Up to this many terms a frame stays dense, so that those without an estimate are named."""
    if is_traced(penalties):
        return 0
    penalised = any(check_penalty(*each)[0] > 0 for each in penalties.items())
    return 0 if penalised and factor is None else MAX_COLUMNS


def check_max_steps(value: ArrayLike) -> tuple[Array, Any]:
    steps, valid = check_option("max_steps", value, lambda s: s >= 1, "at least 1")
    return steps.clip(max=2**30), valid


def split_soft_labels(labels: PerRow, loss: StaticLoss) -> tuple[Any, Array | None]:
    """Hard labels for the usual checks; and the labels as given, if some may be soft."""
    if not loss.may_take_soft_labels:
        return labels, None
    given = read_rows(labels, None, None)["labels"]
    if not is_float(given):
        return labels, None
    xp, fractional = namespace(given), (given > 0) & (given < 1)
    if not (is_traced(given) or fractional.any()):
        return labels, None
    return xp.where(fractional, xp.round(given), given), given


def check_classes(table: Table, targets: Array | None, loss: StaticLoss) -> Any:
    """Both must be there, in shares that any noise which the loss declares can explain."""
    valid = _check_both_classes(table, targets, loss)
    if (noise := LabelNoise.declared_by(loss)) is None:
        return valid
    labels = table.positive if targets is None else targets.clip(min=0)
    return valid & noise.require_possible(labels, table.weights)


def _check_both_classes(table: Table, targets: Array | None, loss: StaticLoss) -> Any:
    """A soft label counts for both classes, and the loss is shown one so that it may refuse it."""
    live = table.weights > 0
    if targets is None:
        return require_both_classes(table.positive, live)
    xp, soft = namespace(targets, live), (targets > 0) & (targets < 1)
    if not is_traced(targets, live) and not is_transformed():
        shown = np.where(fetch(soft & live), 0.5, fetch(table.positive)).astype(np.float32)
        loss(shown, shown, fetch(table.weights) if table.weighted else None)
    sides = xp.concatenate([table.positive | soft, table.positive & ~soft])
    return require_both_classes(sides, xp.concatenate([live, live]))


def check_columns(table: Table, data: Scaled, *penalties: Array) -> Any:
    """Raise for what scaling found, which spares the data a pass of its own."""
    spread = data.design.spread
    limit = _SPREAD_LIMIT if spread.dtype == np.float32 else _SPREAD_LIMIT**5
    if is_traced(data):
        return all_of(spread <= limit)
    # Only a penalty makes it right to ignore a column too small for the solver's floats.
    unpenalised = not is_traced(penalties) and not any(penalty > 0 for penalty in penalties)
    spread = np.asarray(spread)
    beyond = ~(spread <= limit)
    if is_sparse(table.x):
        beyond |= (spread > 0) & (spread < 1 / limit) & unpenalised
    elif beyond.any():
        require_finite(table.x, table.where)
    elif unpenalised:
        tiny = np.flatnonzero(spread < 1 / limit)
        values = np.asarray(table.x[:, tiny][table.weights > 0], float) - data.origin[tiny]
        beyond[tiny] = (np.ptp(values, axis=0) > 0) & (np.abs(values).max(axis=0) < 1 / limit)
    return require(
        ~beyond,
        lambda: (
            f"Column {beyond.argmax()} of `x` varies on a scale outside {1 / limit:g} to "
            f"{limit:g}, the limit in {spread.dtype}. Rescale it."
        ),
    )


def check_scaled_penalty(name: str, value: ArrayLike, scale: Any) -> tuple[Array, Any]:
    """A penalty, for weights that were divided by `scale`. It neither overflows nor vanishes."""
    penalty, valid = check_penalty(name, value)
    if scale == 1:
        return penalty, valid
    limits = np.finfo(default_float())
    with np.errstate(over="ignore", divide="ignore"):
        scaled = (penalty / scale).clip(float(limits.tiny), float(limits.max) / 16)
    return namespace(penalty).where(penalty > 0, scaled, 0), valid


def check_penalty_factor(
    value: Any, columns: int, encoder: Encoder | None, given: Encoder | None = None
) -> tuple[Any, Any]:
    """One for each column, or None. A dict gives them by a frame's column, or by term.

    They are written for the `given` encoder, which a fold may have learnt again as `encoder`.
    """
    if value is None:
        return None, True
    if given and encoder and given.names != encoder.names:
        factor, valid = check_penalty_factor(value, len(given.names), given)
        return _carried_over(factor, given, encoder), valid
    if hasattr(value, "iloc") and value.index.dtype.kind not in "iu":
        value = value.to_dict()
    if isinstance(value, Mapping):
        if encoder is None:
            raise FrameNeeded(
                "`penalty_factor` names columns, but `x` is not a frame. Pass the frame, or a list "
                "with a factor for each column."
            )
        terms = _terms(encoder)
        factors = {str(name): factor for name, factor in value.items()}
        if unknown := factors.keys() - {name for pair in terms for name in pair}:
            raise ValueError(f"`penalty_factor` names {min(unknown)!r}, which no column of `x` is.")
        value = [factors.get(term, factors.get(column, 1.0)) for column, term in terms]
    factor = fetch(as_array("penalty_factor", value)).astype(float)
    if factor.shape != (columns,):
        raise ValueError(
            f"`penalty_factor` must have shape ({columns},), one for each coefficient, not "
            f"{factor.shape}. For a frame it may be a dict by name."
        )
    message = "`penalty_factor` must be finite and not negative."
    return factor, require(((factor >= 0) & (factor < np.inf)).all(), message)


def _terms(encoder: Encoder) -> list[tuple[str, str]]:
    return [(column, term) for column, titles, _ in terms_by_column(encoder) for term in titles]


def _carried_over(factor: Array, old: Encoder, new: Encoder) -> Array:
    """A term that only `new` has, such as a pool, takes the mean factor of its column."""
    xp, places = namespace(factor), collections.defaultdict(list)
    for at, (column, term) in enumerate(_terms(old)):
        places[column, term].append(at)
        places[column, ""].append(at)

    def of(pair: tuple[str, str]) -> Array:
        own = places[pair] or places[pair[0], ""]
        return factor[np.array(own)].mean() if own else xp.ones((), factor.dtype)

    return xp.array([of(pair) for pair in _terms(new)], factor.dtype)


def check_offset(value: Any, table: Table) -> tuple[Array | None, Any]:
    if value is None:
        return None, True
    offset = as_array("offset", value)
    if offset.shape != table.positive.shape:
        raise ValueError(f"`offset` must have shape {table.positive.shape}, not {offset.shape}.")
    xp, offset = namespace(offset), offset.astype(float)
    usable = xp.abs(offset) <= 1e4
    advice = "It is added to the log-odds, so it must be finite and at most 1e4 in size."
    valid = require_rows("offset", offset, usable, table.weights > 0, advice)
    return xp.where(usable, offset, 0), valid


def for_solver(values: Array | None, table: Table, data: Scaled) -> Any:
    """Values of the table's rows, for those that the solver has kept."""
    if values is None:
        return None
    if len(data.sign) < len(values):
        values = np.asarray(values)[np.asarray(table.weights) > 0]
    return move(
        values.astype(data.sign.dtype) if values.dtype.kind == "f" else values, namespace(data)
    )


def check_errors(choice: Any, groups: Ids | None, table: Table) -> tuple[str, Any, Any]:
    """The kind of standard errors, or ""; the clusters' numbers; and whether they are valid."""
    if isinstance(choice, str):
        check_choice("standard_errors", choice, ["sandwich"])
    kind = choice if isinstance(choice, str) else "hessian" * bool(choice)
    if kind and (table.x.shape[1] > MAX_COLUMNS or is_sparse(table.x)):
        raise ValueError(f"`standard_errors` takes a dense `x` of at most {MAX_COLUMNS:,} columns.")
    if groups is None:
        return kind, None, True
    if kind != "sandwich":
        raise ValueError('`groups` clusters the errors, so it needs `standard_errors="sandwich"`.')
    live = table.weights > 0
    ids = fetch(read_groups(groups, len(live), live))
    several = (live & (ids != ids[live.argmax()])).any()
    return kind, ids, require(several, "`groups` must hold two clusters or more.")


def are_sampled(table: Table) -> Array | None:
    """Whether some weight is not whole, and so counts no rows. None if that is sure to be False."""
    sampled: Any = fetch((table.weights % 1 > 0).any())
    return sampled if known_or(sampled, True) else None


def check_start(start: Linear | None, columns: int) -> Linear | None:
    if start is None:
        return None
    if np.shape(getattr(start, "coef", ())) != (columns,):
        raise ValueError(f"`start` must be one `Linear` of {columns} columns.")
    return Linear(coef=start.coef, intercept=start.intercept)
