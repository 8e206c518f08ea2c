"""What runs in each new process."""

import contextlib
import gc
import io
import statistics
import warnings
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import blas

from experiments.benchmarks.harness import compilations_from_now, figure, timed
from experiments.first_call.calls import RACES, Call, table

INTERFACES = "eager", "jit", "estimator"
_REPEATS, _SECONDS = 5, 2.0


class Waits(NamedTuple):
    """In seconds."""

    first: float
    compiled: bool
    repeated: float | None = None
    new_count: float | None = None
    """The first call on 6/7 of the rows."""

    def shown(self, call: str = "first") -> str:
        """A * marks a first call that compiled."""
        seconds = getattr(self, call)
        if seconds is None:
            return ""
        return figure(seconds) + "*" * (self.compiled and call == "first")


def contenders(name: str) -> dict[str | int, Call]:
    """jaxclf's calls by interface, and the peers' by number."""
    race = RACES[name]
    eager, jitted = (partial(call, **race.penalties) for call in (race.ours, jax.jit(race.ours)))
    calls = eager, race.traceable and jitted, race.estimator
    ours = {interface: call for interface, call in zip(INTERFACES, calls, strict=True) if call}
    return ours | {number: call for number, (_, call) in enumerate(race.peers)}


def settle() -> None:
    """Pay what a fork has left to pay: copies of its objects' pages, and both BLAS's threads.

    A first call then takes what it does in a process that made its own imports.
    """
    gc.collect()
    square = np.ones((300, 300))
    blas.dgemm(1.0, square @ square, square)


def waits(name: str, who: str | int, data: str, rows: int, *, once: bool = False) -> Waits:
    call, (x, labels), events = contenders(name)[who], table(data, rows), compilations_from_now()

    def run_on(count: int) -> Call:
        return partial(call, *RACES[name].prepare(x[:count], labels[:count]))

    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        first = timed(run := run_on(len(x)))[0]
        compiled = bool(events)
        if once:
            return Waits(first, compiled)
        later = _repeated(run, events)
        fewer = timed(run_on(len(x) * 6 // 7))[0] if who == "eager" and first < 5 else None
    return Waits(first, compiled, later, fewer)


def _repeated(run: Call, compilations: list) -> float:
    """Large work that repeats is compiled on the way. The calls up to that one are left out."""
    times: list[float] = []
    for _ in range(2 * _REPEATS):
        compilations.clear()
        seconds = timed(run)[0]
        times = [] if compilations else [*times, seconds]
        if len(times) == _REPEATS or sum(times) > _SECONDS:
            break
    return statistics.median(times or [seconds])
