"""Folds that train on the past and test on what follows."""

import datetime
from typing import Any

import numpy as np

from jaxclf._core.backend import is_traced, to_device
from jaxclf._core.base import PerRow
from jaxclf._core.inputs import Folds, as_array, check_count, check_penalty, difference


def forward_folds(times: PerRow, *, folds: int = 5, gap: Any = 0) -> Folds:
    """Cut the rows, in order of time, into `folds + 1` blocks, and test on all but the first.

    A fold trains on the rows with `time < the first time that it tests - gap`. The blocks are as
    even as they can be while rows with one time stay together.

    Args:
        times: `(n,)` numbers, dates or datetimes, in any order. They cannot be traced.
        folds: how many folds.
        gap: the time to leave between training and test rows, in the units of `times`. For dates it
            is a duration, such as `timedelta(days=7)`.

    Returns:
        A `Folds` for `cross_validate` or `logistic_path`, with masks of shape `(folds, n)`.

    Raises:
        ValueError: if a time is missing or traced, there are fewer than `folds + 1` distinct times,
            or `gap` is negative or leaves the first fold nothing to train on.

    >>> from jaxclf.training import forward_folds
    >>> split = forward_folds([1, 2, 3, 4, 4, 5, 6], folds=2, gap=1)
    >>> print(split.train.astype(int) + 2 * split.test.astype(int))
    [[1 1 0 2 2 0 0]
     [1 1 1 0 0 2 2]]
    """
    values, gap = _read_times(times, gap)
    distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    folds = check_count("folds", folds, each=len(values) // 2)
    if folds >= len(distinct):
        raise ValueError(f"{folds} `folds` need {folds + 1} distinct `times`, not {len(distinct)}.")
    order = np.arange(folds)
    wanted = len(values) - (folds - order) * (len(values) // (folds + 1))
    starts = np.searchsorted(np.cumsum(counts) - counts / 2, wanted)
    # Many rows at one time must not leave a block empty.
    starts = np.maximum.accumulate(np.clip(starts - order, 1, len(distinct) - folds)) + order
    ends = np.append(starts[1:], len(distinct))
    if gap and distinct.dtype.kind == "f":  # In floats, 2.0 - 1.9 is more than 0.1.
        gap = gap + float(np.spacing(np.abs(distinct[starts]).max())) + np.spacing(gap)
    train = np.array([(difference(distinct[[at]], distinct) > gap)[places] for at in starts])
    if not train[0].any():
        raise ValueError("`gap` leaves the first fold no rows to train on. Lower it, or `folds`.")
    test = (places >= starts[:, None]) & (places < ends[:, None])
    return Folds(train=to_device(train), test=to_device(test))


def _read_times(times: Any, gap: Any) -> tuple[np.ndarray, Any]:
    if is_traced(times, gap):
        raise ValueError("`times` and `gap` cannot be traced. Make the folds outside `jit`.")
    values = np.asarray(times)
    if values.dtype == object and any(isinstance(v, datetime.date) for v in values.flat):
        values = np.array([_without_zone(v) for v in values.flat], "datetime64[us]")
    if values.dtype.kind in "mM":
        missing = np.isnat(values)
        gap, values = _in_units(gap, values.dtype), values.astype(np.int64)
    else:
        values = np.asarray(as_array("times", times, advice="Convert text to dates or numbers."))
        missing = ~np.isfinite(values)
    if values.ndim != 1:
        raise ValueError(f"`times` must have one entry for each row, not shape {values.shape}.")
    if missing.any():
        raise ValueError(f"`times` has no finite value in row {missing.argmax()}. Leave it out.")
    return values, check_penalty("gap", gap)[0]


def _in_units(gap: Any, dtype: np.dtype) -> Any:
    if isinstance(gap, datetime.timedelta):
        gap = np.timedelta64(gap)
    if isinstance(gap, int | float | np.number) and not gap:
        return 0
    if not isinstance(gap, np.timedelta64) or np.datetime_data(gap.dtype)[0] == "generic":
        raise ValueError("With dates, `gap` must be a duration, such as `timedelta(days=7)`.")
    try:
        unit: Any = np.datetime_data(dtype)
        return gap / np.timedelta64(1, unit)
    except TypeError:
        raise ValueError(
            "Months and years vary in length, so `gap` and `times` must both be in such units, or "
            "neither. Give both in days."
        ) from None


def _without_zone(moment: Any) -> Any:
    if not isinstance(moment, datetime.date) or moment != moment:
        return None
    if not isinstance(moment, datetime.datetime) or moment.tzinfo is None:
        return moment
    return moment.astimezone(datetime.UTC).replace(tzinfo=None)
