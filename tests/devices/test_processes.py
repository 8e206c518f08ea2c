"""Two real processes, in a network namespace that has only the loopback interface."""

import os
import shutil
import subprocess
import sys

import jax
import pytest
from jax.sharding import NamedSharding, PartitionSpec

from tests.devices.jobs import JOBS, make_rows
from tests.support import assert_close

ADDRESS = "127.0.0.1:29517"
NAMES = "roc_auc", "fit_logistic", "fit_tree", "fit_low_rank", "train in batches"


@pytest.mark.release
def test_two_processes_get_the_answer_of_one():
    isolated = ["unshare", "-n", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "ip link set lo up"]).returncode:
        pytest.skip("No network namespace can be made here, and gloo would leave loopback.")
    worker = 'timeout 300 "$0" -m tests.devices.test_processes'
    script = f"ip link set lo up || exit; {worker} 0 & {worker} 1 && wait $!"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    done = subprocess.run(
        [*isolated, script, sys.executable], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-5000:]
    assert done.stdout.count("agrees") == 2 * len(NAMES)


def work(process):
    jax.distributed.initialize(
        coordinator_address=ADDRESS,
        coordinator_bind_address=ADDRESS,
        num_processes=2,
        process_id=process,
        cluster_detection_method="deactivate",
    )
    whole, mesh = make_rows(800), jax.make_mesh((2,), ("rows",))
    sharding = NamedSharding(mesh, PartitionSpec("rows"))
    own = jax.tree.map(lambda column: column[400 * process :][:400], whole)
    rows = jax.make_array_from_process_local_data(sharding, own)
    for name in NAMES:
        actual = jax.device_put(JOBS[name](rows), NamedSharding(mesh, PartitionSpec()))
        assert_close(jax.device_get(actual), jax.device_get(JOBS[name](whole)), 2e-3)
        print(name, "agrees", flush=True)


if __name__ == "__main__":
    work(int(sys.argv[1]))
