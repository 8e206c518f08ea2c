"""Run the benchmarks on JAX's default device, print a table and save it as JSON."""

import argparse
import json
import multiprocessing
import os
import platform
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from experiments.benchmarks.harness import failure
from experiments.benchmarks.jobs import JOBS, describe_device, measure_job


def table_row(name: str, result: dict[str, Any] | str) -> str:
    if isinstance(result, str):
        return f"| {name} | | {result} | | |"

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


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def is_sound(result: dict[str, Any] | str, *, must_agree: bool) -> bool:
    """Whether the row and each peer that is installed ran."""
    return isinstance(result, dict) and all(
        outcome == "missing" if isinstance(outcome, str) else outcome["agrees"] or not must_agree
        for outcome in result["peers"].values()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="run only the rows whose names contain one of these"
    )
    parser.add_argument("--json", type=Path, default=Path("results/benchmarks.json"))
    parser.add_argument(
        "--rehearse", action="store_true", help="only try the rows out, on small data"
    )
    options = parser.parse_args()
    names = [name for name in JOBS if any(part in name for part in options.only or [""])]
    if not names:
        parser.error(f"no row matches; the rows are: {'; '.join(JOBS)}")

    # Or JAX would leave PyTorch none of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    setting = in_fresh_process(describe_device)
    setting |= {"python": platform.python_version(), "cores": os.cpu_count()}
    print(", ".join(f"{key} {value}" for key, value in setting.items()), end="\n\n")
    print("| Work | Time, ms | Speed beside peers | Compile, s | Peak, MB |")
    print("|---|--:|---|--:|--:|")
    results = {}
    for name in names:
        try:
            results[name] = in_fresh_process(measure_job, name, options.rehearse)
        except Exception as error:  # Such as a lack of memory. The other rows still count.
            results[name] = failure(error)
        print(table_row(name, results[name]), flush=True)
        if not options.rehearse:
            options.json.parent.mkdir(parents=True, exist_ok=True)
            options.json.write_text(json.dumps({"setting": setting, "results": results}, indent=2))

    # The tolerances suit the full sizes.
    if not all(is_sound(result, must_agree=not options.rehearse) for result in results.values()):
        raise SystemExit("Some rows failed, or their answers disagree.")


if __name__ == "__main__":
    main()
