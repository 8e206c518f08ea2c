"""What fitting, training and estimating return."""

import dataclasses
import inspect
import warnings
from typing import Any, Generic, TypeVar

import jax

from jaxclf._core._arrays import Array

Model = TypeVar("Model")


class ConvergenceWarning(UserWarning):
    """An untraced fit did not reach its optimum, or a run diverged. The message says why."""


def warn_unconverged(message: str) -> None:
    """Blame the first caller outside jaxclf, however many wrappers lie between."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("jaxclf."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit(Generic[Model]):
    """A fitted model, and how the fit went.

    Attributes:
        model: the callable pytree.
        converged: whether `model` is the optimum. Check it under `jit`, where nothing can warn.
        steps: the number of solver steps taken.
        objective: the summed loss plus the penalty, at `model`.
        standard_errors: if they were asked for, a pytree like `model` that holds them.
        history: for a factorisation, the objective after each step; the last value fills it up.
        l2: for a factorisation, the penalty that was given or chosen.
    """

    model: Model
    converged: Array
    steps: Array
    objective: Array
    standard_errors: Model | None = None
    history: Array | None = None
    l2: Array | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Run(Generic[Model]):
    """A trained model, and how the training went.

    Attributes:
        model: the callable pytree.
        losses: the loss before each step of this call; NaN once the run had stopped.
        history: the same for all that was recorded, by name.
        steps: how many steps lie behind `state`, earlier calls included.
        diverged: whether a loss or a parameter turned non-finite. `model` and `state` are then the
            last good ones. Check it under `jit`, where nothing can warn.
        state: a pytree to go on from. Its contents are private.
    """

    model: Model
    losses: jax.Array
    history: dict[str, jax.Array]
    steps: jax.Array
    diverged: jax.Array
    state: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Interval:
    """An estimate between two bounds. For a metric that gives a pytree, each field is one.

    Attributes:
        estimate: the value on the data as given.
        low: the lower bound.
        high: the upper bound.
        undefined: for a bootstrap, how many resamples gave NaN. The bounds leave those out.
    """

    estimate: Any
    low: Any
    high: Any
    undefined: Any = None
