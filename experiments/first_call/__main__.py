"""Time each call in a new process beside its fastest peer, and rank the ratios, the worst first.

A ratio above 1 means that jaxclf is faster. A * marks a first call that compiled.
"""

import argparse
import itertools
import math
from collections.abc import Iterator

from experiments.benchmarks.harness import markdown_row
from experiments.first_call.calls import CARAVAN_ROWS, RACES
from experiments.first_call.survey import SIZES, Measure, Result, measurer, race
from experiments.first_call.timing import INTERFACES


def losses(result: Result, noticed: float) -> Iterator[tuple[float, str]]:
    """Where a peer is faster. No peer compiles, so the first call in `jit` is left out."""
    name, rows, via, own, _ = result
    for call in ["repeated"] if via == "jit" else ["first", "repeated"]:
        ours, rival = getattr(own, call), result.rival(call)
        if rival and ours - rival[0] > noticed:
            cells = name, f"{rows:,}", f"{via}, {call}", result.versus(call)
            yield result.speed(call), markdown_row(*cells, f"{ours - rival[0]:.2f}")


def cliff(name: str, measure: Measure, options: argparse.Namespace) -> tuple[float, str]:
    """The most that twice the rows lengthen an eager first call, as where the engine changes."""
    least, most, ladder = min(options.rows), max(options.rows), []
    for halvings in reversed(range(int(math.log2(most / least)) + 1)):
        rows = most >> halvings
        ladder.append((rows, measure(name, "eager", rows, once=True)))
        if 2 * ladder[-1][1].first > options.patience:
            break
    steps = (
        (growth, markdown_row(name, f"{rows:,}", a.shown(), b.shown(), f"{growth:.1f}"))
        for (rows, a), (_, b) in itertools.pairwise(ladder)
        if (growth := b.first / a.first) and b.first > options.noticed
    )
    return max(steps, default=(0, ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", help="run only the calls whose names contain one of these")
    add("--table", choices=["normal", "mixed", "caravan"], default="normal")
    add("--rows", nargs="+", type=lambda text: int(float(text)), help="by default 1e3 to 1e6")
    add("--via", nargs="*", choices=INTERFACES, default=INTERFACES)
    add("--cliffs", action="store_true", help="double the rows instead, from the least to the most")
    add("--patience", type=float, default=30, help="skip a size that should take more seconds")
    add("--noticed", type=float, default=0.05, help="rank no loss of fewer seconds")
    options = parser.parse_args()
    options.rows = sorted(options.rows or ([CARAVAN_ROWS] if options.table == "caravan" else SIZES))
    names = [name for name in RACES if any(part in name for part in options.only or [""])]
    if not names:
        parser.error(f"no call matches; the calls are: {'; '.join(RACES)}")

    measure = measurer(names, options.table)
    if options.cliffs:
        print("| Call | Rows | First, s | With twice the rows | Growth |\n|---|--:|--:|--:|--:|")
        cliffs = sorted((cliff(name, measure, options) for name in names), reverse=True)
        print(*(row for _, row in cliffs if row), sep="\n")
        return
    print("| Call | Rows | Via | First, s | A new row count | Repeated | First | Repeated |")
    print("|---|--:|---|--:|--:|--:|---|---|")
    lost = []
    for name in names:
        for result in race(name, measure, options.rows, options.via, options.patience):
            own = result.own
            times = own.shown(), own.shown("new_count"), own.shown("repeated")
            ratios = result.versus("first"), result.versus("repeated")
            print(markdown_row(name, f"{result.rows:,}", result.via, *times, *ratios), flush=True)
            lost += losses(result, options.noticed)
    print("\n| Where a peer wins | Rows | Via | Speed | Lost, s |\n|---|--:|---|---|--:|")
    print(*(row for _, row in sorted(lost)), sep="\n")


if __name__ == "__main__":
    main()
