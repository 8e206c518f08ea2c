"""Every row of the table. The functions here run in the measuring process."""

from typing import Any

import jax

from experiments.benchmarks import factorisation, logistic, metrics
from experiments.benchmarks.harness import measure

JOBS = metrics.JOBS | logistic.JOBS | factorisation.JOBS


def measure_job(name: str) -> dict[str, Any]:
    return measure(JOBS[name]())


def describe_device() -> dict[str, Any]:
    return {"device": jax.devices()[0].device_kind, "jax": jax.__version__}
