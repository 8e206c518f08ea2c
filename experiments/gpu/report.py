"""Run tests and benchmarks on this machine's GPU, and write a report that names it.

It uses the Python that runs it, and installs nothing. Each part writes its results as it goes, and
is stopped before nine minutes. Parts that were run before stay in the report.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

SECONDS = 510
BENCHMARKS = {
    "metrics": ("jit", "AUC loss, logistic, 1e", "AUC loss, hinge, 1e"),
    "training": ("MLP", "GAN", "NNX"),
    "scorers": ("5e6 x 100", "tree, 5e6", "160 trees", "10,000 queries"),
    "others": ("1e7 in", "2e5 x 100", "1,000 x 1e6"),
}
TESTS = {
    "fits": ("tests/devices/test_card.py", "tests/test_engines.py", "-k", "agree or test_card"),
    "metrics-battery": ("tests/test_battery.py", "-k", "not _loss"),
    "losses-battery": ("tests/test_battery.py", "-k", "_loss"),
}
PARTS = [*BENCHMARKS, *TESTS]
PACKAGES = "jax", "jaxlib", "numpy", "optax", "flax", "torch", "torchmetrics"
NAME_THE_DEVICE = "import jax; d = jax.devices()[0]; print(d.platform, d.device_kind, sep='\\n')"


def command_of(part: str, *, rehearse: bool) -> list[str]:
    if part in BENCHMARKS:
        options = ["--rehearse"] if rehearse else ["--json", os.devnull]
        return ["experiments.benchmarks", *BENCHMARKS[part], *options]
    command = ["pytest", "-q", "--tb=line", "-p", "experiments.gpu.report", *TESTS[part]]
    if rehearse:
        return [*command, "--accelerator-branch", "-m", "not ci and not release"]
    if importlib.util.find_spec("xdist"):  # Nearly all the time is the host's, compiling.
        command += ["--numprocesses", "auto", "--maxprocesses", "8"]
    return [*command, "--xla-defaults", "-m", "not release"]


def pytest_runtest_logreport(report: Any) -> None:
    """Name a failure at once. A part that is stopped never reaches pytest's summary."""
    if report.failed:
        print(f"\nFAILED {report.nodeid}", flush=True)


def run_part(command: list[str], log: Path) -> str:
    """Echo its output, and add it to the `log`. Returns the verdict."""
    with log.open("a") as output, log.open(errors="replace") as echo:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", *command], stdout=output, stderr=output, process_group=0
        )
        deadline = time.monotonic() + SECONDS
        try:
            while process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.2)
                print(echo.read(), end="", flush=True)
        finally:
            status = process.poll()
            with contextlib.suppress(ProcessLookupError):  # Its workers would keep the card.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        print(echo.read(), end="", flush=True)
    return f"STOPPED after {SECONDS} s" if status is None else "FAILED" if status else "Passed"


def versions() -> str:
    def version(name: str) -> str:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            return "missing"

    return ", ".join(f"{name} {version(name)}" for name in PACKAGES)


def write_report(folder: Path, title: str) -> None:
    logs = [path for part in PARTS if (path := folder / f"{part}.txt").exists()]
    sections = [f"## {log.stem}\n\n```text\n{log.read_text(errors='replace')}```\n" for log in logs]
    (folder / "report.md").write_text("\n".join([f"# {title}\n\n{versions()}\n", *sections]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--folder", type=Path, default=Path("results"))
    parser.add_argument(
        "--rehearse", action="store_true", help="try it out on small data, with or without a GPU"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TQDM_DISABLE", "1")
    found = subprocess.run(
        [sys.executable, "-c", NAME_THE_DEVICE], text=True, stdout=subprocess.PIPE
    )
    platform, card = found.stdout.splitlines()[-2:] or (None, "")
    if platform is None or (platform == "cpu" and not options.rehearse):
        raise SystemExit(
            f"JAX finds no GPU in {sys.executable}. Pass `PYTHON=` one that has JAX's CUDA build."
        )
    title = f"{'Rehearsal' if options.rehearse else 'jaxclf'} on {card}"
    folder = options.folder / re.sub(r"[^a-z0-9]+", "-", title.lower())
    folder.mkdir(parents=True, exist_ok=True)
    failed = []
    for part in options.parts or PARTS:
        (log := folder / f"{part}.txt").write_text("")
        verdict = run_part(command_of(part, rehearse=options.rehearse), log)
        with log.open("a") as output:
            for file in output, sys.stdout:
                print(f"\n{part}: {verdict}.", file=file, flush=True)
        write_report(folder, title)
        failed += [] if verdict == "Passed" else [part]
    print(f"Wrote {folder / 'report.md'}")
    if failed:
        raise SystemExit(f"These parts did not pass: {', '.join(failed)}")


if __name__ == "__main__":
    main()
