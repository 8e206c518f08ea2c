"""Every row of the table. The functions here run in the measuring process."""

import warnings
from functools import partial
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
_REHEARSED_SIZE = 5000
JOBS = {name: job for part in _PARTS for name, job in part.JOBS.items()}
try:
    from experiments.benchmarks import networks
except Exception as error:  # NNX reads JAX's private names, and can fail in any way.
    warnings.warn(f"The rows of Flax networks are left out: {error!r}", stacklevel=1)
else:
    JOBS |= networks.JOBS


def measure_job(name: str, rehearse: bool) -> dict[str, Any]:
    make = JOBS[name]
    if rehearse and isinstance(make, partial):
        make = partial(make.func, *jax.tree.map(_shrunk, make.args), **make.keywords)
    return measure(make(), once=rehearse)


def _shrunk(argument: Any) -> Any:
    """A row's sizes are its whole-numbered arguments."""
    return min(argument, _REHEARSED_SIZE) if type(argument) is int else argument


def describe_device() -> dict[str, Any]:
    return {"device": jax.devices()[0].device_kind, "jax": jax.__version__}
