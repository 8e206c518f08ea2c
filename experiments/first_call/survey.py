"""Each call beside its fastest peer, at several sizes, in processes that have called nothing."""

import importlib.util
import itertools
import math
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from experiments.benchmarks.harness import failure, figure
from experiments.first_call.calls import RACES
from experiments.first_call.timing import Waits, contenders, settle, waits

SIZES = 1_000, 10_000, 100_000, 1_000_000
Measure = Callable[..., Waits]


class Result(NamedTuple):
    name: str
    rows: int
    via: str
    own: Waits
    peers: list[tuple[str, Waits]]

    def rival(self, call: str) -> tuple[float, str] | None:
        """The fastest peer's seconds for the "first" or a "repeated" call, and its name."""
        return min(((getattr(wait, call), peer) for peer, wait in self.peers), default=None)

    def speed(self, call: str) -> float:
        """Beside the fastest peer, or 0 if none ran."""
        return (self.rival(call) or (0,))[0] / getattr(self.own, call)

    def versus(self, call: str) -> str:
        return f"{figure(self.speed(call))}x {rival[1]}" if (rival := self.rival(call)) else ""


def measurer(names: Iterable[str], table: str) -> Measure:
    """`waits`, each time in a copy of a process that has made the imports."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    server = multiprocessing.get_context("forkserver")
    modules = {module for name in names for module, _ in RACES[name].peers}
    server.set_forkserver_preload([waits.__module__, "jaxclf.sklearn", *sorted(modules)])

    def measure(name: str, who: str | int, rows: int, *, once: bool = False) -> Waits:
        with ProcessPoolExecutor(1, server, settle) as fresh_process:
            try:
                return fresh_process.submit(waits, name, who, table, rows, once=once).result()
            except Exception as error:  # Such as a lack of memory, which should not end the survey.
                print(name, who, rows, failure(error), file=sys.stderr)
                return Waits(math.inf, compiled=False, repeated=math.inf)

    return measure


def race(
    name: str, measure: Measure, sizes: Sequence[int], via: Sequence[str], patience: float
) -> Iterator[Result]:
    """A contender drops out before a size that should take it over `patience` seconds."""
    peers = {number: module.split(".")[0] for number, (module, _) in enumerate(RACES[name].peers)}
    peers = {number: module for number, module in peers.items() if importlib.util.find_spec(module)}
    running = [who for who in contenders(name) if who in via or who in peers]
    for rows, more in itertools.pairwise([*sizes, 0]):
        times = {who: measure(name, who, rows) for who in running}
        theirs = [(peers[who], times[who]) for who in running if who in peers]
        yield from (Result(name, rows, who, times[who], theirs) for who in via if who in running)
        running = [who for who in running if times[who].repeated * more / rows < patience]
