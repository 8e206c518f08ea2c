"""Time everything in one run, and write the tables of the page on performance.

Nothing else should run meanwhile. The page is left as it is if a benchmark fails.
"""

import argparse
import platform
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

from experiments.benchmarks import table as benchmarks
from experiments.benchmarks.harness import figure, markdown_row
from experiments.benchmarks.jobs import JOBS
from experiments.first_call import memory, script
from experiments.first_call.calls import CARAVAN_ROWS, RACES
from experiments.first_call.survey import SIZES, Result, measurer, race
from experiments.first_call.timing import INTERFACES

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
_PATIENCE = 10
_FITS = "fit_", "logistic_path", "train", "cross_validate", "report"


def caravan() -> Iterator[str]:
    measure = measurer(RACES, "caravan")
    yield markdown_row(
        "Seconds", "First", "Beside the peer", "A new row count", "Repeated",
        "Estimator, first", "In `jit`, first", "In `jit`, repeated",
    )  # fmt: skip
    yield "|---|--:|---|--:|--:|--:|--:|--:|"
    for name in (name for name in RACES if name.startswith(_FITS)):
        eager, *others = race(name, measure, [CARAVAN_ROWS], INTERFACES, _PATIENCE)
        waits = {each.via: each.own for each in others}
        cells = [eager.own.shown(), eager.versus("first")]
        cells += map(eager.own.shown, ["new_count", "repeated"])
        for via, call in ("estimator", "first"), ("jit", "first"), ("jit", "repeated"):
            cells.append(waits[via].shown(call) if via in waits else "")
        yield markdown_row(_as_code(name), *cells)


def sizes() -> Iterator[str]:
    def cell(result: Result) -> str:
        speeds = (result.speed(call) for call in ("first", "repeated"))
        ratios = " / ".join(figure(speed) for speed in speeds if speed)
        return result.own.shown() + (ratios and f" ({ratios})")

    measure = measurer(RACES, "normal")
    yield markdown_row("Rows", *(f"{rows:,}" for rows in SIZES), "Peers")
    yield "|---|" + "--:|" * len(SIZES) + "---|"
    for name in (name for name in RACES if RACES[name].peers):
        results = list(race(name, measure, SIZES, ["eager"], _PATIENCE))
        cells = [*map(cell, results), *[""] * (len(SIZES) - len(results))]
        peers = dict.fromkeys(peer for peer, _ in results[0].peers)
        yield markdown_row(_as_code(name), *cells, ", ".join(peers))


def whole_script() -> Iterator[str]:
    seconds = script.medians()
    yield markdown_row("A whole script", *seconds)
    yield "|---|--:|--:|"
    yield markdown_row("Seconds", *(f"{each:.1f}" for each in seconds.values()))


def growth() -> list[str]:
    return benchmarks.in_fresh_process(memory.growth)


def repeated() -> Iterator[str]:
    yield from benchmarks.HEADER
    for name, result in benchmarks.results(JOBS):
        yield benchmarks.table_row(name, result)
        if not benchmarks.is_sound(result):
            raise SystemExit(f"{name} failed, or its answers disagree.")


TABLES = {table.__name__: table for table in (caravan, sizes, whole_script, growth, repeated)}


def _as_code(name: str) -> str:
    return re.sub(r"^\w+", r"`\g<0>`", name)


def filled(page: str, name: str, lines: Iterable[str]) -> str:
    """The page, with these lines between the two comments that bear the name."""
    before, _, after = re.split(f"<!-- /?{name} -->", page)
    return "\n\n".join([f"{before}<!-- {name} -->", "\n".join(lines), f"<!-- /{name} -->{after}"])


def _printed(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        print(line, flush=True)
        if re.search(r"\b(inf|nan)x?\b", line):
            raise SystemExit("A call in that row failed.")
        yield line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machine", help='such as "two cores of an AMD EPYC (Zen 3)"')
    if not (machine := parser.parse_args().machine):
        parser.error("name the machine")
    setting = (
        f"All tables come from one run on {machine}, with JAX {version('jax')} "
        f"and NumPy {version('numpy')} on Python {platform.python_version()}."
    )
    tables = {name: list(_printed(table())) for name, table in TABLES.items()}
    page = PAGE.read_text()
    for name, lines in {"machine": [setting], **tables}.items():
        page = filled(page, name, lines)
    PAGE.write_text(page)


if __name__ == "__main__":
    main()
