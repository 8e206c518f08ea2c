"""The one device switch.

A choice is made when a program is lowered, or by the device that holds the data. The machine that
traces has no say, so an exported program suits its target.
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


def cpu_count_of(array: jax.Array) -> int:
    """How many CPU devices hold an array: 0 if it is traced, or lies on an accelerator."""
    return 0 if is_traced(array) else sum(each.platform == "cpu" for each in array.devices())


def lies_on_cpu(tree: Any) -> bool:
    """Whether all the JAX arrays of a concrete pytree are on CPU devices."""
    return all(cpu_count_of(leaf) for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
