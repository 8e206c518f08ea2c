"""Running long work in stages, so that it can show progress and be interrupted."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from jaxclf._core.backend import default_float, is_traced, is_transformed
from jaxclf._core.base import Interrupted

State = TypeVar("State")

_STAGE_SECONDS = 0.5
_QUIET_SECONDS = 2.0


class Records:
    """Each step's numbers by name, and NaN where none was written."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._arrays = {name: np.zeros(0, default_float()) for name in names}

    def write(self, start: int, part: dict[str, np.ndarray]) -> None:
        for name, values in part.items():
            self._arrays.setdefault(name, values[:0])
            self._reaching(name, start + len(values))[start:] = values

    def first(self, steps: int) -> dict[str, np.ndarray]:
        return {name: self._reaching(name, steps) for name in self._arrays}

    def padded(self, steps: int, length: int) -> dict[str, np.ndarray]:
        return {name: _lengthened(array, length) for name, array in self.first(steps).items()}

    def _reaching(self, name: str, steps: int) -> np.ndarray:
        if len(self._arrays[name]) < steps:
            self._arrays[name] = _lengthened(self._arrays[name], 2 * steps)
        return self._arrays[name][:steps]


def _lengthened(array: np.ndarray, length: int) -> np.ndarray:
    return np.pad(array, (0, length - len(array)), constant_values=np.nan)


def progress_bar(title: str | None, total: int | None, unit: str = "step") -> tqdm:
    """A bar that appears only on long runs, and never without a title."""
    silent: dict[str, Any] = {"disable": True} if title is None else {}
    return tqdm(desc=title, total=total, unit=unit, delay=_QUIET_SECONDS, leave=False, **silent)


@contextlib.contextmanager
def interruptible(result_of: Callable[..., Any]) -> Iterator[Callable[..., None]]:
    """Yields `keep(*work)`. Ctrl-C then raises `Interrupted(result_of(*work))` of the last kept."""
    kept: list = []
    try:
        yield lambda *work: kept.__setitem__(slice(None), work)
    except KeyboardInterrupt:
        if not kept or is_traced(kept):
            raise
        raise Interrupted(result_of(*kept)) from None


def run_in_stages(
    advance: Callable[[State, int], tuple[State, Any]],
    state: State,
    *,
    steps: int | None,
    title: str | None,
    open_ended: bool = False,
    inputs: Any = (),
    keep: Callable[[State], None] = lambda state: None,
) -> State:
    """Call `advance(state, stop)` with `stop` rising to `steps`, until it says that it is done.

    `advance` takes steps until `stop` have been taken in all, and returns `(state, done)`. If
    `state`, its other `inputs` or the caller is traced there is one stage. `keep` sees each
    stage's state. If the work is `open_ended`, and seldom takes all `steps`, the bar shows no end.
    """
    total, steps = None if open_ended else steps, sys.maxsize if steps is None else steps
    if is_traced(state, inputs) or is_transformed():
        return advance(state, steps)[0]
    taken, stage = min(1, steps), 1
    state, done = advance(state, taken)  # Compiling is no part of the bar's estimate.
    keep(state)
    with progress_bar(title, total) as bar:
        bar.update(taken)
        while taken < steps and not done:
            start, stage = time.perf_counter(), min(stage, steps - taken)
            state, done = advance(state, taken + stage)
            done, taken = bool(done), taken + stage
            keep(state)
            bar.update(stage)
            stage = max(1, int(stage * min(16, _STAGE_SECONDS / (time.perf_counter() - start))))
    return state
