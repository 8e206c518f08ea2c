"""Run the battery and the benchmarks on this machine's GPU, and write a report that names it.

Each part is stopped after nine minutes. Parts that were run before stay in the report.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

SECONDS = 540
TESTS = "pytest", "-q", "--xla-defaults", "--tb=line"
BENCHMARKS = "experiments.benchmarks"
PARTS = {
    "metrics-battery": (*TESTS, "tests/test_battery.py", "-k", "not _loss"),
    "losses-battery": (*TESTS, "tests/test_battery.py", "-k", "_loss"),
    "fits": (*TESTS, "tests/test_engines.py", "-k", "agree"),
    "metrics": (BENCHMARKS, "jit", "AUC loss, logistic, 1e", "AUC loss, hinge, 1e"),
    "training": (BENCHMARKS, "MLP", "GAN"),
    "models": (BENCHMARKS, "5e6 x 100", "tree, 5e6", "10,000 queries", "1e7 in", "1,000 x 1e6"),
}
NAME_THE_DEVICE = "import jax; d = jax.devices()[0]; print(d.platform, d.device_kind, sep='\\n')"


def run_part(name: str) -> tuple[str, bool]:
    """Its section of the report, and whether it passed."""
    command = [sys.executable, "-u", "-m", *PARTS[name]]
    try:
        done = subprocess.run(command, capture_output=True, timeout=SECONDS)
        output, passed = (
            done.stdout + done.stderr[-4000:] * bool(done.returncode),
            not done.returncode,
        )
        verdict = "Passed" if passed else "FAILED"
    except subprocess.TimeoutExpired as stopped:
        output, passed, verdict = stopped.stdout or b"", False, f"STOPPED after {SECONDS} s"
    return f"## {name}\n\n{verdict}.\n\n```text\n{output.decode().strip()}\n```\n", passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--folder", type=Path, default=Path("results"))
    parser.add_argument("--allow-cpu", action="store_true", help="to try the command out")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    found = subprocess.check_output([sys.executable, "-c", NAME_THE_DEVICE], text=True)
    platform, card = found.splitlines()
    if platform == "cpu" and not options.allow_cpu:
        raise SystemExit(
            'JAX finds no GPU here. Install its CUDA build: pip install "jax[cuda12]".'
        )
    folder = options.folder / f"gpu-{re.sub(r'[^a-z0-9]+', '-', card.lower())}"
    folder.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in options.parts or PARTS:
        section, passed = run_part(name)
        (folder / f"{name}.txt").write_text(section)
        failed += [] if passed else [name]
        sections = [path.read_text() for part in PARTS if (path := folder / f"{part}.txt").exists()]
        (folder / "report.md").write_text("\n".join([f"# jaxclf on {card}\n", *sections]))
        print(section, flush=True)
    print(f"Wrote {folder / 'report.md'}")
    if failed:
        raise SystemExit(f"These parts did not pass: {', '.join(failed)}")


if __name__ == "__main__":
    main()
