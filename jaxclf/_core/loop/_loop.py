"""The one training loop: repeat a step, record it, and keep the last good state."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Int

from jaxclf._core.backend import (
    fetch,
    is_float,
    is_transformed,
    known_or,
    lies_on_cpu,
    select,
    to_device,
)
from jaxclf._core.base import Run, warn_unconverged
from jaxclf._core.inputs import StaticFunction, check_count, nan_unless
from jaxclf._core.loop._conventions import keyed_by_class
from jaxclf._core.loop._learner import as_loop_state
from jaxclf._core.loop._progress import Records, interruptible, run_in_stages

_STEPS_PER_CALL = 1024
_STEPS_PER_BLOCK = 64
"""A traced run asks after so many steps, at most, whether it can skip the rest."""
_MOST_STEPS = 10**8


class Outcome(NamedTuple):
    """What a `Step` returns."""

    state: Any
    record: dict[str, jax.Array]
    finite: jax.Array


class Step(Protocol):
    """One pure step. It is a static argument of `jit`, so equal steps must hash alike."""

    def __call__(self, state: Any, data: Any, time: Int[jax.Array, ""], /) -> Outcome:
        """The next state has the structure, shapes and dtypes of `state`. Records are scalars."""

    def __hash__(self) -> int: ...


class Review(Protocol):
    """Pure work between steps, such as validation. Python drives it unless the run is traced."""

    @property
    def names(self) -> tuple[str, ...]:
        """Those of its records."""

    def __call__(self, state: Any, /) -> tuple[Any, dict[str, Any]]: ...

    def is_over(self, state: Any, /) -> Any: ...


class Plan(NamedTuple):
    """What to do, besides stepping, whenever `state.steps` is a multiple of `every`."""

    every: int
    review: Review | None = None
    watch: Callable[[Any, dict[str, np.ndarray]], bool] | None = None
    """Sees the state and the records so far, and says whether to stop."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Flat:
    """A pytree as its leaves. Rebuilding a network's objects can take longer than its step."""

    leaves: list
    structure: Any = dataclasses.field(metadata={"static": True})
    classes: int = dataclasses.field(metadata={"static": True})
    """The structure's hash. Two dataclasses have equal structures, and only this parts them."""

    @staticmethod
    def of(tree: Any) -> "_Flat":
        leaves, structure = jax.tree.flatten(tree)
        return _Flat(leaves, structure, hash(structure))

    @property
    def tree(self) -> Any:
        return jax.tree.unflatten(self.structure, self.leaves)

    def holding(self, tree: Any) -> "_Flat":
        return _Flat(jax.tree.leaves(tree), self.structure, self.classes)


class _Carry(NamedTuple):
    state: _Flat
    kept: Any
    """The last state from which a whole step could be taken. A finite state may not be one.

    It is None while the `_Driver` holds it.
    """
    time: jax.Array
    live: jax.Array
    diverged: jax.Array


def all_finite(*trees: chex.ArrayTree) -> jax.Array:
    finite = [jnp.isfinite(x).all() for x in jax.tree.leaves(trees)]
    return functools.reduce(jnp.logical_and, finite) if finite else jnp.asarray(True)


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
    steps: int | None,
    title: str | None,
    finish: Callable[[Any, dict[str, jax.Array], jax.Array], Run],
    plan: Plan,
    open_ended: bool = False,
) -> Run:
    """`finish` the last good state, the records (NaN after the end), and whether it diverged.

    `state.steps` counts the steps so far. If `data` is an iterator each step takes its next item,
    and the run and its records end with it. An error gets the run so far as its `result`.
    """
    state = _Flat.of(as_loop_state(state))
    carry = _Carry(state, state, *to_device((state.tree.steps, True, False)))
    data = data if isinstance(data, Iterator) else to_device(data)
    if is_transformed():
        carry, records = _scan(step, carry, data, steps, plan)
        return finish(_last_good(carry).state.tree, records, carry.diverged)
    driver = _Driver(step, carry, data, plan)
    del state, carry  # Or the first state would take memory to the end.

    def result() -> Run:
        carry, taken = driver.read(driver.reached)
        length = taken if steps is None or driver.streams else steps
        records = jax.device_put(driver.records.padded(taken, length))
        return finish(carry.state.tree, records, carry.diverged)

    with interruptible(lambda _: result()) as keep:
        try:
            keep(None)
            run_in_stages(driver.advance, None, steps=steps, title=title, open_ended=open_ended)
            return result()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if (driver.streams or driver.reached.taken) and not hasattr(error, "result"):
                with contextlib.suppress(Exception):  # The first error is the one to show.
                    vars(error)["result"] = result()
                    error.add_note("The run so far is this exception's `result`.")
            raise


def watcher(callback: Any, finish: Callable[[Any, dict, jax.Array], Run]) -> Callable | None:
    """A user's `callback(run)` as a plan's `watch`."""
    if callback is None:
        return None
    StaticFunction(callback).require_arguments("callback", "callback(run)", 1)

    def watch(state: Any, history: dict) -> bool:
        answer = callback(finish(state, *to_device((history, False))))
        # What a logging call happens to return, such as a count of bytes, stops nothing.
        is_bool = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool
        return is_bool and bool(answer)

    return watch


def finish_run(
    name: str, model: Any, losses: jax.Array, history: dict, state: Any, diverged: Any, valid: Any
) -> Run:
    if known_or(diverged, False):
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


def _scan(step: Step, carry: _Carry, data: Any, steps: Any, plan: Plan) -> tuple[_Carry, dict]:
    """The whole run as one program. Unlike a `while_loop`, it can be differentiated."""
    if plan.watch is not None:
        raise ValueError("A traced run cannot call back. Train in parts, with `state=`.")
    if isinstance(data, Iterator) and steps != 0:
        raise ValueError("A stream cannot be traced. Call `train_stream` outside `jit` and `vmap`.")
    if isinstance(data, Iterator):
        return carry, {}
    review = plan.review

    def ended_if_over(carry: _Carry) -> _Carry:
        over = False if review is None else carry.live & review.is_over(carry.state.tree)
        return carry._replace(kept=select(over, carry.state, carry.kept), live=carry.live ^ over)

    def body(carry: _Carry, _: None) -> tuple[_Carry, dict]:
        carry, record = _once(step, carry, data)
        if review is None:
            return carry, record
        blank = {name: jnp.array(np.nan, float) for name in review.names}
        due = carry.time % plan.every == 0
        state, found = lax.cond(due, review, lambda state: (state, blank), carry.state.tree)
        carry = carry._replace(state=carry.state.holding(state))
        return ended_if_over(carry), record | select(carry.live, found, blank)

    size = max(size for size in range(1, _STEPS_PER_BLOCK + 1) if steps % size == 0)

    def taken(carry: _Carry) -> tuple[_Carry, dict]:
        return lax.scan(body, carry, length=size)

    def skipped(carry: _Carry) -> tuple[_Carry, dict]:
        return carry, {name: jnp.full(size, np.nan, each.dtype) for name, each in shapes.items()}

    def block(carry: _Carry, _: None) -> tuple[_Carry, dict]:
        return lax.cond(_in_any_run(carry.live), taken, skipped, carry)

    _, shapes = jax.eval_shape(taken, carry)
    carry, records = lax.scan(block, ended_if_over(carry), length=steps // size)
    return carry, jax.tree.map(jnp.ravel, records)


@jax.custom_batching.custom_vmap
def _in_any_run(live: jax.Array) -> jax.Array:
    """One answer for all the runs of a `vmap`, under which `cond` would take both branches."""
    return live


_in_any_run.def_vmap(lambda size, batched, live: (_in_any_run(live.any()), False))


class _Call(NamedTuple):
    """The result of the steps from `start` to `taken`, which may still be under way."""

    carry: _Carry
    record: dict[str, jax.Array]
    start: int
    taken: int
    shared: bool
    """Whether the caller, a review or a hook may hold on to its state."""


class _Driver:
    """The run from Python. It reads a call's results only once the next is under way.

    Each call writes its result over `kept`, which no one else has seen, and spares the state that
    it starts from. So two states take turns, and `reached` is whole whenever Ctrl-C comes.
    """

    def __init__(self, step: Step, carry: _Carry, data: Any, plan: Plan) -> None:
        self.step, self.data, self.plan, self.first = step, data, plan, int(carry.time)
        self.streams = self.unrolled = isinstance(data, Iterator)
        self.records = Records(() if plan.review is None else plan.review.names)
        self.reached = _Call(carry._replace(kept=None), {}, 0, 0, shared=True)
        self.kept = _copy(carry.state, like=carry.state)
        self.over = plan.review is not None and bool(plan.review.is_over(carry.state.tree))
        if not self.streams:
            leaves, structure = jax.tree.flatten((carry, data))
            dtypes, convolves = _inspect(step, structure, tuple(map(jax.typeof, leaves)))
            self.records.write(0, {name: np.zeros(0, dtype) for name, dtype in dtypes.items()})
            # On a CPU, XLA gives a convolution its fast kernel only outside of loops.
            self.unrolled = convolves and lies_on_cpu(leaves)

    def advance(self, _: None, stop: int) -> tuple[None, bool]:
        every, review, watch = self.plan
        while (taken := self.reached.taken) < stop and not self.over:
            if (data := next(self.data, None) if self.streams else self.data) is None:
                return None, True
            pauses = review is not None or watch is not None
            until = every - (self.first + taken) % every if pauses else stop + 1
            count = 1 if self.unrolled else min(stop - taken, _STEPS_PER_CALL, until)
            call = _Call(*self._take(data, count), taken, taken + count, shared=count == until)
            if not self._is_live(self.reached):
                break
            if call.shared and self._is_live(call):
                self._pause(call)
            else:
                self.reached = call
        return None, not self._is_live(self.reached) or self.over

    def read(self, call: _Call) -> tuple[_Carry, int]:
        """Wait for a call, and write its records."""
        count = call.taken - call.start
        record = {name: np.asarray(x).ravel()[:count] for name, x in call.record.items()}
        self.records.write(call.start, record)
        return call.carry, call.taken

    def _is_live(self, call: _Call) -> bool:
        return bool(np.asarray(self.read(call)[0].live))

    def _take(self, data: Any, count: int) -> tuple[_Carry, dict]:
        before = self.reached
        if not self.unrolled:
            carry, self.kept, record = _many(self.step, before.carry, self.kept, data, count)
            return carry, record
        carry, record = _one(self.step, before.carry, self.kept, data)
        state = before.carry.state
        self.kept = _copy(state, like=carry.state) if before.shared else state
        return carry, record

    def _pause(self, call: _Call) -> None:
        carry, (_, review, watch) = call.carry, self.plan
        if review is not None:
            state, found = review(carry.state.tree)
            carry = carry._replace(state=carry.state.holding(state))
            self.over = bool(review.is_over(state))
            self.records.write(call.taken - 1, {k: np.ravel(fetch(x)) for k, x in found.items()})
        self.reached = call._replace(carry=carry)
        if watch is not None:
            self.over |= watch(carry.state.tree, self.records.first(call.taken))


def _copy(state: _Flat, like: _Flat) -> _Flat:
    """In memory of its own. If it were placed unlike the other state, the step would recompile."""
    places = [leaf.sharding if leaf.committed else None for leaf in like.leaves]
    return state.holding(jax.device_put(state.leaves, places, may_alias=False))


def _last_good(carry: _Carry) -> _Carry:
    return carry._replace(state=select(carry.live, carry.state, carry.kept), kept=None)


@jax.jit(static_argnums=0)
def _once(step: Step, carry: _Carry, data: Any) -> tuple[_Carry, dict[str, jax.Array]]:
    outcome = step(carry.state.tree, data, carry.time)
    chex.assert_trees_all_equal_shapes(outcome.state, carry.state.tree)
    chex.assert_rank([outcome.finite, *outcome.record.values()], 0)
    live = carry.live & outcome.finite
    onward = _Carry(
        state=carry.state.holding(outcome.state),
        kept=select(live, carry.state, carry.kept),
        time=carry.time + 1,
        live=live,
        diverged=carry.diverged | (carry.live & ~outcome.finite),
    )
    return onward, {name: jnp.where(carry.live, x, jnp.nan) for name, x in outcome.record.items()}


@keyed_by_class
@jax.jit(static_argnums=0, donate_argnums=2)
def _one(step: Step, carry: _Carry, kept: _Flat, data: Any) -> tuple[_Carry, dict[str, jax.Array]]:
    after, record = _once(step, carry._replace(kept=kept), data)
    return _last_good(after._replace(kept=kept)), record


@keyed_by_class
@jax.jit(static_argnums=0, donate_argnums=2)
def _many(
    step: Step, carry: _Carry, kept: _Flat, data: Any, count: int
) -> tuple[_Carry, _Flat, dict[str, jax.Array]]:
    """The count is traced, so that one compilation serves runs of any length."""

    def body(both: tuple) -> tuple:
        now, records = both
        after, record = _once(step, now, data)
        return after, jax.tree.map(lambda a, b: a.at[now.time - carry.time].set(b), records, record)

    def unfinished(both: tuple) -> jax.Array:
        return both[0].live & (both[0].time < carry.time + count)

    carry = carry._replace(kept=kept)
    _, shapes = jax.eval_shape(functools.partial(_once, step), carry, data)
    blank = jax.tree.map(lambda leaf: jnp.full(_STEPS_PER_CALL, jnp.nan, leaf.dtype), shapes)
    after, records = lax.while_loop(unfinished, body, (carry, blank))
    return _last_good(after), after.kept, records


@functools.lru_cache(16)
def _inspect(step: Step, structure: Any, types: tuple) -> tuple[dict[str, np.dtype], bool]:
    """The dtypes of a step's records, and whether it holds a convolution."""
    program = _once.trace(step, *jax.tree.unflatten(structure, types))
    return {name: each.dtype for name, each in program.out_info[1].items()}, _convolves(
        program.jaxpr
    )


def _convolves(program: Any) -> bool:
    return any(
        equation.primitive.name == "conv_general_dilated"
        or any(_convolves(inner) for inner in equation.params.values())
        for equation in getattr(program, "eqns", ())
    )
