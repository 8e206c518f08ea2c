"""Arguments pair up by position. Those whose own names say otherwise are refused."""

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from jaxclf._core.inputs._reading import frame_columns

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

_MOST_PARTS = 256
"""A longer tuple or dict is data, and holds no tables."""


def paired(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """For a function whose arguments describe the same rows."""
    positional = list(inspect.signature(function).parameters.values())

    def name(place: int) -> str:
        last = next(
            (each for each in positional[: place + 1] if each.kind is each.VAR_POSITIONAL), None
        )
        return f"{last.name}[{place - positional.index(last)}]" if last else positional[place].name

    @functools.wraps(function)
    def checked(*args: Arguments.args, **options: Arguments.kwargs) -> T:
        tables = {key: value for key, value in options.items() if _has_names(value)}
        for key, value in options.items():
            for path, part in _parts(value):
                tables |= {key + path + at: table for at, table in _bound_tables(part)}
        for place, value in enumerate(args):
            for path, part in _parts(value):
                for at, table in [("", part)] if _has_names(part) else _bound_tables(part):
                    tables[name(place) + path + at] = table
        refuse_crossed(tables)
        return function(*args, **options)

    return checked


def refuse_crossed(tables: Mapping[str, Any], *, rows: bool = True) -> None:
    """Refuse two tables with the same columns, or the same index of `rows`, in another order."""
    named = [(name, table) for name, table in tables.items() if _has_names(table)]
    for (first, ours), (second, theirs) in itertools.combinations(named, 2):
        if (
            rows
            and hasattr(ours, "iloc")
            and hasattr(theirs, "iloc")
            and _is_shuffled(ours.index, theirs.index)
        ):
            fix = (
                f"To pair them by the index, pass `{second}.loc[{first}.index]`."
                if ours.index.is_unique
                else "The index repeats, so take both from one frame, after any sorting."
            )
            raise ValueError(
                f"`{first}` and `{second}` have the same index in another order, but rows pair up "
                f"by position. {fix} If the positions are right, call `reset_index(drop=True)` on "
                "both."
            )
        if hasattr(ours, "columns") and hasattr(theirs, "columns"):
            own, other = ([title for title, _ in frame_columns(t) or ()] for t in (ours, theirs))
            if own != other and set(own) == set(other):
                raise ValueError(
                    f"`{first}` and `{second}` have the same columns in another order, but columns "
                    f"pair up by position. Pass `{second}[{first}.columns]`."
                )


def _parts(value: Any) -> list[tuple[str, Any]]:
    if type(value) is dict and len(value) <= _MOST_PARTS:
        return [(f"[{key!r}]", part) for key, part in value.items()]
    if type(value) in (tuple, list) and len(value) <= _MOST_PARTS:
        return [(f"[{place}]", part) for place, part in enumerate(value)]
    return [("", value)]


def _bound_tables(value: Any) -> list[tuple[str, Any]]:
    """Those of a fit, a loss or a metric, such as its `groups`."""
    bound = value.keywords if isinstance(value, functools.partial) else {}
    return [(f".keywords[{key!r}]", part) for key, part in bound.items() if _has_names(part)]


def _has_names(value: Any) -> bool:
    return hasattr(type(value), "iloc") or hasattr(type(value), "columns")


def _is_shuffled(ours: Any, theirs: Any) -> bool:
    if len(ours) != len(theirs) or ours.nlevels != theirs.nlevels or ours.equals(theirs):
        return False
    return bool(ours.isin(theirs).all() and theirs.isin(ours).all())
