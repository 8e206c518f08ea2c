"""Time each call in new processes, with no compilation cache, and print a table."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from experiments.first_call.calls import RACES
from experiments.first_call.timing import waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the rows that contain one of these")
    parser.add_argument("--table", choices=["caravan", "normal", "mixed"], default="caravan")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--rounds", type=int, default=3, help="processes for each median")
    parser.add_argument("--jit", action="store_true", help="time the call inside `jax.jit`")
    options = parser.parse_args()
    names = [name for name in RACES if any(part in name for part in options.only or [""])]

    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    print("| Call | First, s | A new row count | Repeated | scikit-learn, first |")
    print("|---|--:|--:|--:|--:|")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh_process:

        def run(name: str, side: str) -> list[float]:
            task = name, side, options.table, options.rows, options.jit
            return fresh_process.submit(waits, *task).result()

        for name in names:
            sides = ["ours"] if options.jit or not RACES[name].peer else ["ours", "peer"]
            rounds = [
                [wait for side in sides for wait in run(name, side)] for _ in range(options.rounds)
            ]
            cells = [f"{seconds:.2f}" for seconds in np.median(rounds, axis=0)]
            print("|", " | ".join([name, *cells, ""][:5]), "|", flush=True)


if __name__ == "__main__":
    main()
