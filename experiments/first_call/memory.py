"""Memory and memory maps over 500 row counts, each fitted and predicted. It needs Linux."""

import resource
from pathlib import Path

from experiments.first_call.calls import RACES, table

FITS = "fit_logistic", "fit_tree, depth 8", "fit_knn", "fit_platt", "fit_isotonic", "train"


def main() -> None:
    x, labels = table("caravan", 2000)
    print("| Row counts | Peak, MB | Maps |\n|--:|--:|--:|")
    for done in range(1, 501):
        rows = 2000 - 3 * done
        for name in FITS:
            RACES[name].ours(*RACES[name].prepare(x[:rows], labels[:rows]))
        if done in (1, 10, 100, 250, 500):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
            maps = len(Path("/proc/self/maps").read_text().splitlines())
            print(f"| {done} | {peak:.0f} | {maps} |", flush=True)


if __name__ == "__main__":
    main()
