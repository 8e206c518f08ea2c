"""Run rows of the benchmarks, each in a process of its own, and show them as Markdown."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from experiments.benchmarks.harness import failure, figure, markdown_row
from experiments.benchmarks.jobs import measure_job

HEADER = "| Work | Time, ms | Speed beside peers | Compile, s | Peak, MB |", "|---|--:|---|--:|--:|"
Result = dict[str, Any] | str
"""Figures, or why there are none."""


def results(names: Iterable[str], *, rehearse: bool = False) -> Iterator[tuple[str, Result]]:
    for name in names:
        try:
            yield name, in_fresh_process(measure_job, name, rehearse)
        except Exception as error:  # Such as a lack of memory. The other rows still count.
            yield name, failure(error)


def table_row(name: str, result: Result) -> str:
    if isinstance(result, str):
        return markdown_row(name, "", result, "", "")

    def versus(peer: str, outcome: dict[str, Any] | str) -> str:
        if isinstance(outcome, str):
            return f"{peer} {outcome}"
        warning = "" if outcome["agrees"] else f" (DISAGREES by {outcome['gap']:.1e})"
        return f"{figure(outcome['ratio'])}x {peer}{warning}"

    peers = ", ".join(versus(*item) for item in result["peers"].items())
    if share := result["bandwidth_share"]:
        peers += "; " * bool(peers) + f"{share:.1%} of memory bandwidth"
    costs = f"{result['compile_seconds']:.1f}", f"{result['peak_bytes'] / 1e6:,.0f}"
    return markdown_row(name, figure(result["seconds"] * 1e3), peers, *costs)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def is_sound(result: Result, *, must_agree: bool = True) -> bool:
    """Whether the row and each peer that is installed ran."""
    return isinstance(result, dict) and all(
        outcome == "missing" if isinstance(outcome, str) else outcome["agrees"] or not must_agree
        for outcome in result["peers"].values()
    )
