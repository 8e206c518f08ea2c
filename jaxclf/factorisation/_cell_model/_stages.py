"""Running a kernel's steps in stages, between which a bar can move and Ctrl-C be heard."""

from collections.abc import Callable
from typing import Any, TypeVar

from jaxclf._core.backend import hide_constants, program, while_loop
from jaxclf._core.base import Array
from jaxclf._core.loop import run_in_stages

State = TypeVar("State")


def iterate(
    step: Callable[[Any, State], State],
    problem: Any,
    start: State,
    *,
    steps: int,
    title: str | None,
    keep: Callable[[Any, State], None],
) -> State:
    """Repeat `state = step(problem, state)` until `state.done` or `state.steps == steps`."""
    return run_in_stages(
        lambda state, stop: _advance(problem, state, stop, step=step),
        start,
        steps=steps,
        inputs=problem,
        title=title,
        keep=lambda state: keep(problem, state),
    )


@program("step")
def _advance(problem: Any, state: Any, stop: Any, *, step: Callable) -> tuple[Any, Array]:
    problem = hide_constants(problem)
    state = while_loop(
        lambda state: (state.steps < stop) & ~state.done, lambda state: step(problem, state), state
    )
    return state, state.done
