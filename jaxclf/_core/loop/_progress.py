"""Running long work in stages, so that it can show progress and be interrupted."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

from jaxclf._core.backend import is_compiling, is_traced
from jaxclf._core.base import Interrupted

State = TypeVar("State")

_STAGE_SECONDS = 0.5
_QUIET_SECONDS = 2.0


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
    steps: int,
    inputs: Any,
    title: str | None,
    keep: Callable[[State], None] = lambda state: None,
) -> State:
    """Call `advance(state, stop)` with `stop` rising to `steps`, until it says that it is done.

    `advance` takes steps until `stop` have been taken in all, and returns `(state, done)`. If
    `state` or its other `inputs` are traced there is one stage. `keep` sees each stage's state.
    """
    if is_traced(state, inputs) or is_compiling():
        return advance(state, steps)[0]
    taken, stage = min(1, steps), 1
    state, done = advance(state, taken)  # Compiling is no part of the bar's estimate.
    keep(state)
    with progress_bar(title, steps) as bar:
        bar.update(taken)
        while taken < steps and not done:
            start, stage = time.perf_counter(), min(stage, steps - taken)
            state, done = advance(state, taken + stage)
            done, taken = bool(done), taken + stage
            keep(state)
            bar.update(stage)
            stage = max(1, int(stage * min(16, _STAGE_SECONDS / (time.perf_counter() - start))))
    return state
