"""Time one job beside its peers, and check that they all did the same work."""

import dataclasses
import functools
import importlib.util
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_SECONDS = 4
_PATIENCE = 8
"""Seconds of its own, after which a contender takes no more rounds."""
_ROUNDS = range(5, 41)


@dataclasses.dataclass(frozen=True)
class Peer:
    name: str
    module: str
    """What must be installed. `run` imports it."""
    run: Callable[[], Any]
    same_work: bool = True
    """False for a yardstick, whose answer is another one."""


@dataclasses.dataclass(frozen=True)
class Job:
    run: Callable[[], Any]
    peers: tuple[Peer, ...] = ()
    quality: Callable[[Any], Any] = np.asarray
    """Turns an answer into the numbers on which all must agree. It is not timed."""
    tolerance: float = 1e-6
    """Relative to the largest of those numbers."""
    input_bytes: int | None = None
    """For work that memory bounds: what must be read at least once."""


def on_device(*arrays: Any) -> tuple:
    """On the accelerator if there is one, so that no transfer is timed."""
    return arrays if jax.default_backend() == "cpu" else jax.device_put(arrays)


def failure(error: Exception) -> str:
    return " ".join(f"FAILED with {type(error).__name__}: {error}".split())[:300]


def markdown_row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def figure(number: float) -> str:
    """Two digits, or all those before the point. A third would only be noise."""
    return f"{number:,.0f}" if number >= 9.95 else f"{number:#.2g}"


def measure(job: Job, *, once: bool = False) -> dict[str, Any]:
    """Median times over interleaved rounds. Call it in a fresh process, for the sake of memory."""
    compilations = compilations_from_now()
    first, answer = timed(job.run)
    memory = _peak_bytes()
    ours = np.asarray(job.quality(answer), float)
    runs, firsts, gaps, faults = {"jaxclf": job.run}, {}, {}, {}
    for peer in job.peers:
        try:
            if importlib.util.find_spec(peer.module):
                firsts[peer.name], theirs = timed(peer.run)
                gaps[peer.name] = _gap(job.quality(theirs), ours) if peer.same_work else 0.0
                runs[peer.name] = peer.run
        except Exception as error:
            faults[peer.name] = failure(error)

    times: dict[str, list[float]] = {name: [] for name in runs}
    for name in [name for name in firsts if firsts[name] > 2 * _PATIENCE]:
        times[name].append(firsts[name])  # Beside so long a call, warming up is nothing.
        del runs[name]
    warming, own = [first], times["jaxclf"]
    for _ in range(1, 2 if once else _ROUNDS.stop):
        for name, run in runs.items():
            compilations.clear()
            times[name].append(timed(run)[0])
            if compilations and name == "jaxclf":  # Large work that repeats moves to XLA.
                warming += own
                own.clear()
        # A slow peer leaves early, so that it takes none from the others.
        runs = {name: run for name, run in runs.items() if sum(times[name]) < _PATIENCE}
        enough = all(len(times[name]) in _ROUNDS for name in runs)
        if not runs or (enough and sum(sum(times[name]) for name in runs) > _SECONDS):
            break
    seconds = {name: statistics.median(values or warming) for name, values in times.items()}

    def compare(name: str) -> dict[str, Any] | str:
        if name not in seconds:
            return faults.get(name, "missing")
        return {
            "seconds": seconds[name],
            "ratio": seconds[name] / seconds["jaxclf"],
            "gap": gaps[name],
            "agrees": gaps[name] <= job.tolerance,
        }

    return {
        "seconds": seconds["jaxclf"],
        "compile_seconds": max(sum(warming) - len(warming) * seconds["jaxclf"], 0),
        "peak_bytes": memory,
        "bandwidth_share": job.input_bytes and job.input_bytes / seconds["jaxclf"] / _bandwidth(),
        "peers": {peer.name: compare(peer.name) for peer in job.peers},
    }


def compilations_from_now() -> list[str]:
    """A list that grows whenever XLA compiles."""
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.extend([event] * ("backend_compile" in event))
    )
    return events


def _bandwidth() -> float:
    """The bytes a second that the device reads and writes in an update in place."""
    update, array = jax.jit(lambda x: x + 1, donate_argnums=0), jax.numpy.zeros(2**27, "float32")
    times = []
    for _ in range(5):
        seconds, array = timed(functools.partial(update, array))
        times.append(seconds)
    return 2 * array.nbytes / min(times)


def _gap(theirs: Any, ours: np.ndarray) -> float:
    return float(np.abs(np.asarray(theirs, float) - ours).max() / np.abs(ours).max())


def _wait_until_idle() -> None:
    """A peer's threads go on spinning or freeing memory after it returns."""
    if jax.default_backend() != "cpu":  # A card would slow its clock meanwhile.
        return
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.03)
        if time.process_time() - before < 0.002:
            return


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    _wait_until_idle()
    start = time.perf_counter()
    answer = jax.block_until_ready(run())
    return time.perf_counter() - start, answer


def _peak_bytes() -> int:
    """The accelerator's peak, or on a CPU the whole process's, with its data and JAX itself."""
    if stats := jax.devices()[0].memory_stats():
        return stats["peak_bytes_in_use"]
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
