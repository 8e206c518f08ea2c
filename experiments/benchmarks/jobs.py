"""Every row of the table. The functions here run in the measuring process."""

import warnings
from typing import Any

import jax

from experiments.benchmarks import (
    factorisation,
    gan,
    logistic,
    losses,
    metrics,
    neighbours,
    sparse,
    training,
    trees,
    uncertainty,
)
from experiments.benchmarks.harness import measure

_PARTS = (
    metrics,
    logistic,
    sparse,
    losses,
    training,
    neighbours,
    trees,
    factorisation,
    gan,
    uncertainty,
)
JOBS = {name: job for part in _PARTS for name, job in part.JOBS.items()}
try:
    from experiments.benchmarks import networks
except ImportError as error:
    warnings.warn(f"The rows of Flax networks are left out: {error}", stacklevel=1)
else:
    JOBS |= networks.JOBS


def measure_job(name: str) -> dict[str, Any]:
    return measure(JOBS[name]())


def describe_device() -> dict[str, Any]:
    return {"device": jax.devices()[0].device_kind, "jax": jax.__version__}
