"""The one device switch.

A choice is made when a program is lowered, or by the device that holds the data. The machine that
traces has no say, so an exported program suits its target. Only the choice of an engine for
untraced work asks what the machine has.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax

from jaxclf._core.backend._arrays import is_traced

T = TypeVar("T")


def by_platform(cpu: Callable[..., T], accelerator: Callable[..., T], *arguments: Any) -> T:
    """Call one of two equivalent functions. Both are traced, and one is compiled."""
    return lax.platform_dependent(*arguments, cpu=cpu, default=accelerator)


def loop_on_cpu(loop: Callable[..., T], parallel: Callable[..., T], *arguments: Any) -> T:
    """`by_platform` for a loop over single rows, which must be compiled and on one device."""
    if jax.device_count() > 1 or jax.config.values["jax_disable_jit"]:
        return parallel(*arguments)
    return by_platform(loop, parallel, *arguments)


def is_cpu(device: Any) -> bool:
    return _platform_of(device) == "cpu"


def _platform_of(device: Any) -> str:
    return device if isinstance(device, str) else device.platform  # A default may be a name.


def has_accelerator() -> bool:
    """Whether XLA would run work on host data anywhere but on a CPU."""
    return not is_cpu(jax.config.values["jax_default_device"] or jax.default_backend())


def lies_on_cpu(tree: Any) -> bool:
    """Whether all the JAX arrays of a pytree are concrete, and on CPU devices."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    return all(not is_traced(each) and all(map(is_cpu, each.devices())) for each in arrays)
