"""A GPU, emulated on a CPU, for `--accelerator-branch`."""

import jax
import numpy as np
from jax import lax
from jax.interpreters import mlir

from jaxclf._core.backend import _platform


def emulate():
    """The CPU passes for an accelerator, gets its programs, and divides float32 as inexactly."""
    _platform._platform_of = lambda device: "gpu"
    lax.platform_dependent = lambda *arguments, cpu, default: default(*arguments)
    exact = mlir._lowerings[lax.div_p].rule
    inexact = mlir.lower_fun(lambda a, b: lax.mul(a, lax.integer_pow(b, -1)), False)

    def divide(context, a, b):
        return (inexact if context.avals_out[0].dtype == np.float32 else exact)(context, a, b)

    mlir.register_lowering(lax.div_p, divide, platform="cpu")
    jax.clear_caches()
