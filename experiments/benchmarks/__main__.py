"""Run the benchmarks on JAX's default device, print a table and save it as JSON."""

import argparse
import json
import os
import platform
from pathlib import Path

from experiments.benchmarks.jobs import JOBS, describe_device
from experiments.benchmarks.table import HEADER, in_fresh_process, is_sound, results, table_row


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
    print(*HEADER, sep="\n")
    done = {}
    for name, result in results(names, rehearse=options.rehearse):
        done[name] = result
        print(table_row(name, result), flush=True)
        if not options.rehearse:
            options.json.parent.mkdir(parents=True, exist_ok=True)
            options.json.write_text(json.dumps({"setting": setting, "results": done}, indent=2))

    # The tolerances suit the full sizes.
    if not all(is_sound(result, must_agree=not options.rehearse) for result in done.values()):
        raise SystemExit("Some rows failed, or their answers disagree.")


if __name__ == "__main__":
    main()
