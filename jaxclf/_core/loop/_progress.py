"""Running a compiled loop in stages, so that it can show progress and be interrupted."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from tqdm import tqdm

from jaxclf._core.backend import is_compiling, is_traced

State = TypeVar("State")

_STAGE_SECONDS = 1.0
_QUIET_SECONDS = 2.0


def run_in_stages(
    advance: Callable[[State, int], tuple[State, Any]],
    state: State,
    *,
    steps: int,
    inputs: Any,
    title: str | None,
) -> State:
    """Call `advance(state, stop)` with `stop` rising to `steps`, until it says that it is done.

    `advance` takes steps until `stop` have been taken in all, and returns `(state, done)`. If
    `state` or its other `inputs` are traced there is one stage. A bar appears only on long runs.
    """
    if is_traced(state, inputs) or is_compiling():
        return advance(state, steps)[0]
    taken, stage = min(1, steps), 1
    state, done = advance(state, taken)  # Compiling is no part of the bar's estimate.
    options = {"delay": _QUIET_SECONDS, "leave": False, "disable": title is None}
    with tqdm(desc=title, total=steps, initial=taken, unit="step", **options) as bar:
        while taken < steps and not done:
            start, stage = time.perf_counter(), min(stage, steps - taken)
            state, done = advance(state, taken + stage)
            done, taken = bool(done), taken + stage
            bar.update(stage)
            stage = max(1, int(stage * min(16, _STAGE_SECONDS / (time.perf_counter() - start))))
    return state
