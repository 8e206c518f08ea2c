"""Compile the main jobs for an NVIDIA H100, which need not be present, and count their kernels.

Nothing is run. A loop's body counts once for each trip if the compiler knows the trips, and else
once. Of a conditional's branches, the longest counts.
"""

import argparse
import importlib.metadata
import re
from collections import Counter

import jax
from jax.experimental import topologies

from experiments.gpu.jobs import JOBS, Job

CARD = "NVIDIA H100 80GB HBM3"
MOST_SCRATCH_BYTES = 6 * 10**9
KERNELS = {"fusion", "custom-call", "sort", "copy", "scatter"}


def absent_card() -> jax.sharding.Sharding:
    """XLA's CUDA plugin holds a text description of each card that it knows."""
    files = importlib.metadata.files("jax-cuda12-pjrt")
    plugin = next(file for file in files if file.name == "xla_cuda_plugin.so").read_binary()
    before, name, _ = plugin.partition(f'device_description_str: "{CARD}"'.encode())
    description = (before[before.rindex(b"gpu_device_info {") :] + name).decode()
    options = {"platform": "cuda", "target_config": description, "topology": "1x1x1"}
    return jax.sharding.make_single_device_sharding(
        topologies.get_topology_desc(**options).devices[0]
    )


def count_kernels(program: str) -> Counter:
    """The `launches` of optimised HLO, with its `slow sorts` and its kernels in `float64`."""
    computations: dict[str, list[str]] = {}
    for line in program.splitlines():
        if header := re.match(r"(ENTRY )?(%[\w.-]+) \(", line):
            lines = computations.setdefault("entry" if header[1] else header[2], [])
        elif line.startswith("  ") and computations:
            lines.append(line)

    def of_instruction(line: str) -> Counter:
        operation = re.search(r"[\]})] ([a-z-]+)\(", line)[1]
        inner = [name for name in re.findall(r"%[\w.-]+", line)[1:] if name in computations]
        if operation == "while":
            trips = re.search(r'known_trip_count":{"n":"(\d+)', line)
            body = of_computation(re.search(r"body=(%[\w.-]+)", line)[1])
            body["launches"] *= int(trips[1]) if trips else 1
            return body
        if operation in ("conditional", "call"):
            return max(map(of_computation, inner), key=lambda counts: counts["launches"])
        if operation not in KERNELS:
            return Counter()
        code = "".join([line, *(each for name in inner for each in computations[name])])
        return Counter({"launches": 1, "slow sorts": " sort(" in code, "float64": "f64[" in code})

    def of_computation(name: str) -> Counter:
        return sum(map(of_instruction, computations[name]), Counter())

    return of_computation("entry")


def survey(job: Job, card: jax.sharding.Sharding) -> tuple[Counter, int]:
    arguments = [each.update(sharding=card) for each in job.arguments]
    compiled = jax.jit(job.function).lower(*arguments).compile()
    return count_kernels(compiled.as_text()), compiled.memory_analysis().temp_size_in_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="take only the jobs that contain one of these")
    words = parser.parse_args().only or [""]
    jax.config.update("jax_platforms", "cpu")
    card, missed = absent_card(), []
    print(f"{CARD}, JAX {jax.__version__}\n")
    print("| Job | Launches | Bar | Slow sorts | Kernels in float64 | Scratch, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, job in JOBS.items():
        if any(word in name for word in words):
            counts, scratch = survey(job, card)
            cells = counts["launches"], job.launches, counts["slow sorts"], counts["float64"]
            print(
                "|", name, *(f"| {cell:,}" for cell in (*cells, scratch // 10**6)), "|", flush=True
            )
            sorts = job.slow_sorts is not None and counts["slow sorts"] > job.slow_sorts
            if counts["launches"] > job.launches or sorts or scratch > MOST_SCRATCH_BYTES:
                missed.append(name)
    if missed:
        raise SystemExit(f"Over the bar: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
