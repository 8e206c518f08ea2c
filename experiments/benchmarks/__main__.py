"""Run the benchmarks on JAX's default device, print a table and save it as JSON."""

import argparse
import json
import multiprocessing
import os
import platform
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from experiments.benchmarks.jobs import JOBS, describe_device, measure_job


def table_row(name: str, result: dict[str, Any]) -> str:
    def versus(peer: str, outcome: dict[str, Any] | str) -> str:
        if isinstance(outcome, str):
            return f"{peer} {outcome}"
        warning = "" if outcome["agrees"] else f" (DISAGREES by {outcome['gap']:.1e})"
        return f"{outcome['ratio']:.2f}x {peer}{warning}"

    peers = ", ".join(versus(*item) for item in result["peers"].items())
    if share := result["bandwidth_share"]:
        peers += "; " * bool(peers) + f"{share:.1%} of memory bandwidth"
    return (
        f"| {name} | {result['seconds'] * 1e3:,.2f} | {peers} "
        f"| {result['compile_seconds']:.1f} | {result['peak_bytes'] / 1e6:,.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="run only the rows whose names contain one of these"
    )
    parser.add_argument("--json", type=Path, default=Path("results/benchmarks.json"))
    options = parser.parse_args()
    names = [name for name in JOBS if any(part in name for part in options.only or [""])]
    if not names:
        parser.error(f"no row matches; the rows are: {'; '.join(JOBS)}")

    # Or JAX would leave PyTorch none of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh_process:
        setting = fresh_process.submit(describe_device).result()
        setting |= {"python": platform.python_version(), "cores": os.cpu_count()}
        print(", ".join(f"{key} {value}" for key, value in setting.items()), end="\n\n")
        print("| Work | Time, ms | Speed beside peers | Compile, s | Peak, MB |")
        print("|---|--:|---|--:|--:|")
        results = {}
        for name in names:
            results[name] = fresh_process.submit(measure_job, name).result()
            print(table_row(name, results[name]), flush=True)

    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps({"setting": setting, "results": results}, indent=2))
    outcomes = [outcome for result in results.values() for outcome in result["peers"].values()]
    if any(outcome != "missing" and not outcome["agrees"] for outcome in outcomes):
        raise SystemExit("Some answers disagree.")


if __name__ == "__main__":
    main()
