"""The one training loop: repeat a step, record it, and keep the last good state."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Int

from jaxclf._core.backend import (
    as_loop_state,
    fetch,
    is_compiling,
    is_float,
    is_traced,
    lies_on_cpu,
    select,
    to_device,
)
from jaxclf._core.base import Run, warn_unconverged
from jaxclf._core.inputs import check_count, nan_unless
from jaxclf._core.loop._progress import interruptible, run_in_stages

_STEPS_PER_CALL = 1024
_MOST_STEPS = 10**8


class Outcome(NamedTuple):
    """What a `Step` returns."""

    state: Any
    record: dict[str, jax.Array]
    finite: jax.Array
    idle: Any = False
    """Whether the run was over before this step."""


class Step(Protocol):
    """One pure step. It is a static argument of `jit`, so equal steps must hash alike."""

    def __call__(self, state: Any, data: Any, time: Int[jax.Array, ""], /) -> Outcome:
        """The next state has the structure, shapes and dtypes of `state`. Records are scalars."""


class _Carry(NamedTuple):
    state: Any
    kept: Any
    """The last state from which a whole step could be taken. A finite state may not be one."""
    time: jax.Array
    live: jax.Array
    diverged: jax.Array


def all_finite(*trees: chex.ArrayTree) -> jax.Array:
    return functools.reduce(
        jnp.logical_and, [jnp.isfinite(x).all() for x in jax.tree.leaves(trees)]
    )


def check_steps(steps: Any) -> int:
    try:
        return check_count("steps", steps, least=0, most=_MOST_STEPS)
    except ValueError as error:
        raise ValueError(f"{error} Each is recorded; go on for longer with `state=`.") from None


def repeat(
    step: Step,
    state: Any,
    data: Any,
    *,
    steps: int,
    title: str | None,
    finish: Callable[[Any, dict[str, jax.Array], jax.Array], Run],
    watch: Callable[[Any], None] | None = None,
    watch_every: int = 1,
) -> Run:
    """`finish` the last good state, the records (NaN after the end), and whether it diverged.

    `state.steps` counts the steps so far. `watch` sees the state at multiples of `watch_every`.
    """
    state, data = as_loop_state(state), to_device(data)
    carry = _Carry(state, state, *to_device((state.steps, True, False)))
    program, (_, record) = jax.make_jaxpr(functools.partial(_once, step), return_shape=True)(
        carry, data
    )
    if is_traced(carry, data, program.consts) or is_compiling():
        if watch is not None:
            raise ValueError("A traced run cannot call back. Train in parts, with `state=`.")
        carry, records = lax.scan(lambda carry, _: _once(step, carry, data), carry, length=steps)
        return finish(select(carry.live, carry.state, carry.kept), records, carry.diverged)

    # On a CPU, XLA gives a convolution its fast kernel only outside of loops.
    unrolled = lies_on_cpu((carry, data)) and _convolves(program)
    first, parts = int(state.steps), []

    def result(carry: _Carry, count: int) -> Run:
        records = {name: np.full(steps, np.nan, leaf.dtype) for name, leaf in record.items()}
        for taken, part in parts[:count]:
            for name, values in part.items():
                records[name][taken : taken + len(values)] = values
        final = carry.state if carry.live else carry.kept
        return finish(final, jax.device_put(records), carry.diverged)

    def advance(carry: _Carry, stop: int) -> tuple[_Carry, bool]:
        while (taken := int(carry.time) - first) < stop and carry.live:
            count = 1 if unrolled else min(stop - taken, _STEPS_PER_CALL)
            if watch is not None:
                count = min(count, watch_every - (first + taken) % watch_every)
            carry, part = _once(step, carry, data) if unrolled else _many(step, carry, data, count)
            parts.append(
                (taken, {name: np.ravel(fetch(x))[:count].copy() for name, x in part.items()})
            )
            keep(carry, len(parts))
            if watch is not None and carry.live and int(carry.time) % watch_every == 0:
                watch(carry.state)
        return carry, not carry.live

    with interruptible(result) as keep:
        keep(carry, 0)
        return result(
            run_in_stages(advance, carry, steps=steps, inputs=(), title=title), len(parts)
        )


def finish_run(
    name: str, model: Any, losses: jax.Array, history: dict, state: Any, diverged: Any, valid: Any
) -> Run:
    if not is_traced(diverged) and diverged:
        warn_unconverged(
            f"{name} diverged after step {state.steps}: a loss or a parameter turned non-finite. "
            "The last good state is returned. Lower the learning rate, or scale the inputs."
        )
    model = jax.tree.map(lambda leaf: nan_unless(leaf, valid) if is_float(leaf) else leaf, model)
    return Run(
        model=model,
        losses=losses,
        history=history,
        steps=state.steps,
        diverged=diverged,
        state=state,
    )


@functools.partial(jax.jit, static_argnums=0)
def _once(step: Step, carry: _Carry, data: Any) -> tuple[_Carry, dict[str, jax.Array]]:
    outcome = step(carry.state, data, carry.time)
    chex.assert_trees_all_equal_shapes(outcome.state, carry.state)
    chex.assert_rank([outcome.finite, *outcome.record.values()], 0)
    idle, finite = jnp.asarray(outcome.idle), outcome.finite
    working = carry.live & ~idle
    onward = _Carry(
        state=outcome.state,
        kept=select(carry.live & (idle | finite), carry.state, carry.kept),
        time=carry.time + 1,
        live=working & finite,
        diverged=carry.diverged | (working & ~finite),
    )
    return onward, {name: jnp.where(working, x, jnp.nan) for name, x in outcome.record.items()}


@functools.partial(jax.jit, static_argnums=0)
def _many(step: Step, carry: _Carry, data: Any, count: int) -> tuple[_Carry, dict[str, jax.Array]]:
    """The count is traced, so that one compilation serves runs of any length."""

    def body(both: tuple) -> tuple:
        now, records = both
        after, record = _once(step, now, data)
        return after, jax.tree.map(lambda a, b: a.at[now.time - carry.time].set(b), records, record)

    def unfinished(both: tuple) -> jax.Array:
        return both[0].live & (both[0].time < carry.time + count)

    _, shapes = jax.eval_shape(functools.partial(_once, step), carry, data)
    blank = jax.tree.map(lambda leaf: jnp.full(_STEPS_PER_CALL, jnp.nan, leaf.dtype), shapes)
    return lax.while_loop(unfinished, body, (carry, blank))


def _convolves(program: Any) -> bool:
    return any(
        equation.primitive.name == "conv_general_dilated"
        or any(_convolves(inner) for inner in equation.params.values())
        for equation in getattr(program, "eqns", ())
    )
