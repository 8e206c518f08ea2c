"""Memory and memory maps over 500 row counts, each fitted and predicted. It needs Linux."""

import resource
from collections.abc import Iterator
from pathlib import Path

from experiments.benchmarks.harness import markdown_row
from experiments.first_call.calls import RACES, table

FITS = "fit_logistic", "fit_tree, depth 8", "fit_knn", "fit_platt", "fit_isotonic", "train"


def growth() -> list[str]:
    return ["| Row counts | Peak, MB | Memory maps |", "|--:|--:|--:|", *_rows()]


def _rows() -> Iterator[str]:
    x, labels = table("caravan", 2000)
    for done in range(1, 501):
        rows = 2000 - 3 * done
        for name in FITS:
            RACES[name].ours(*RACES[name].prepare(x[:rows], labels[:rows]))
        if done in (1, 100, 500):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
            maps = len(Path("/proc/self/maps").read_text().splitlines())
            yield markdown_row(done, f"{peak:.0f}", f"{maps:,}")
