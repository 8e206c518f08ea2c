"""Time each call in a new process beside its fastest peer, and rank the ratios, the worst first.

A ratio above 1 means that jaxclf is faster. A * marks a first call that compiled.
"""

import argparse
import importlib.util
import itertools
import math
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

from experiments.benchmarks.harness import failure
from experiments.first_call.calls import RACES
from experiments.first_call.timing import INTERFACES, Waits, contenders, settle, waits

Measure = Callable[..., Waits]


def shown(wait: Waits) -> str:
    return f"{wait.first:.3f}" + "*" * wait.compiled


def race(name: str, measure: Measure, options: argparse.Namespace) -> Iterator[tuple[float, str]]:
    """Print a row for each size and interface, and yield each ratio with its description."""
    peers = {number: module.split(".")[0] for number, (module, _) in enumerate(RACES[name].peers)}
    peers = {number: module for number, module in peers.items() if importlib.util.find_spec(module)}
    running = [who for who in contenders(name) if who in options.via or who in peers]
    for rows, more in itertools.pairwise([*options.rows, 0]):
        times = {who: measure(name, who, options.table, rows) for who in running}
        for who in (each for each in running if each not in peers):
            own, fewer = times[who], times[who].new_count
            cells = [shown(own), "" if fewer is None else f"{fewer:.3f}", f"{own.repeated:.4f}"]
            for call in "first", "repeated":
                rivals = [(getattr(times[n], call), peers[n]) for n in running if n in peers]
                seconds, peer = min(rivals, default=(0, ""))
                ratio = seconds / getattr(own, call)
                cells.append(peer and f"{ratio:.2f}x {peer}")
                lost = getattr(own, call) - seconds
                if peer and lost > options.noticed:
                    yield ratio, f"{name} | {rows:,} | {who}, {call} | {cells[-1]} | {lost:.2f}"
            print(f"| {name} | {rows:,} | {who} |", " | ".join(cells), "|", flush=True)
        running = [who for who in running if times[who].repeated * more / rows < options.patience]


def cliff(name: str, measure: Measure, options: argparse.Namespace) -> tuple[float, str]:
    """The most that twice the rows lengthen an eager first call, as where the engine changes."""
    least, most, ladder = min(options.rows), max(options.rows), []
    for halvings in reversed(range(int(math.log2(most / least)) + 1)):
        rows = most >> halvings
        ladder.append((rows, measure(name, "eager", options.table, rows, once=True)))
        if 2 * ladder[-1][1].first > options.patience:
            break
    steps = (
        (b.first / a.first, f"{name} | {rows:,} | {shown(a)} | {shown(b)}")
        for (rows, a), (_, b) in itertools.pairwise(ladder)
        if b.first > options.noticed
    )
    return max(steps, default=(0, ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add, sizes = parser.add_argument, [10**power for power in range(3, 7)]
    add("only", nargs="*", help="run only the calls whose names contain one of these")
    add("--table", choices=["normal", "mixed", "caravan"], default="normal")
    add("--rows", nargs="+", type=lambda text: int(float(text)), help="by default 1e3 to 1e6")
    add("--via", nargs="*", choices=INTERFACES, default=INTERFACES)
    add("--cliffs", action="store_true", help="double the rows instead, from the least to the most")
    add("--patience", type=float, default=30, help="skip a size that should take more seconds")
    add("--noticed", type=float, default=0.05, help="rank no loss of fewer seconds")
    options = parser.parse_args()
    options.rows = sorted(options.rows or ([5822] if options.table == "caravan" else sizes))
    names = [name for name in RACES if any(part in name for part in options.only or [""])]
    if not names:
        parser.error(f"no call matches; the calls are: {'; '.join(RACES)}")

    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    # Each process is a copy of one that has made the imports, and has called nothing.
    server = multiprocessing.get_context("forkserver")
    modules = {module for name in names for module, _ in RACES[name].peers}
    server.set_forkserver_preload([waits.__module__, "jaxclf.sklearn", *sorted(modules)])

    def measure(*task: object, **once: bool) -> Waits:
        with ProcessPoolExecutor(1, server, settle) as fresh_process:
            try:
                return fresh_process.submit(waits, *task, **once).result()
            except Exception as error:  # Such as a lack of memory, which should not end the survey.
                print(*task, failure(error), file=sys.stderr)
                return Waits(math.inf, compiled=False, repeated=math.inf)

    if options.cliffs:
        print("| Call | Rows | First, s | With twice the rows | Growth |\n|---|--:|--:|--:|--:|")
        for growth, row in sorted((cliff(name, measure, options) for name in names), reverse=True):
            print(f"| {row} | {growth:.1f} |\n" if row else "", end="")
        return
    print("| Call | Rows | Via | First, s | A new row count | Repeated | First | Repeated |")
    print("|---|--:|---|--:|--:|--:|---|---|")
    losses = sorted(loss for name in names for loss in race(name, measure, options))
    print("\n| Where a peer wins | Rows | Via | Speed | Lost, s |\n|---|--:|---|---|--:|")
    print(*(f"| {row} |" for _, row in losses), sep="\n")


if __name__ == "__main__":
    main()
