"""What fitting, training and estimating return."""

import contextlib
import contextvars
import dataclasses
import enum
import inspect
import warnings
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import jax
from jaxtyping import Bool, Float, Int

from jaxclf._core.base._types import Array

Model = TypeVar("Model")


class ConvergenceWarning(UserWarning):
    """An untraced fit did not reach its optimum, or a run diverged. The message says why.

    Under `jit` nothing can warn, so check `Fit.converged` or `Run.diverged` there.

    >>> import warnings, jaxclf
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = jaxclf.scorers.fit_logistic([-1.0, 1.0], [0, 1], l2=0)
    >>> print(fit.converged, caught[0].category.__name__)
    False ConvergenceWarning
    """


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped training, or the fit of an ensemble, a network or a factorisation.

    Attributes:
        result: the `Run` or `Fit` so far. Use it, save it, or go on from it: a run with
            `state=result.state`, and a factorisation with `start=result.model`.

    >>> import jaxclf
    >>> try:
    ...     fit = jaxclf.factorisation.fit_item_response([0, 0], [0, 1], [1, 0], shape=(1, 2))
    ... except jaxclf.Interrupted as stop:
    ...     fit = stop.result
    >>> fit.model.shape
    (1, 2)
    """

    def __init__(self, result: Any) -> None:
        super().__init__("The work so far is this exception's `result`.")
        self.result = result

    def __reduce__(self) -> tuple:
        return type(self), (self.result,)


_held: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("held", default=None)


@contextlib.contextmanager
def warnings_held() -> Iterator[list[str]]:
    """Collect the messages in place of warning.

    No argument could pass through a user's `fit`, and `warnings.catch_warnings` would take other
    threads' warnings too.
    """
    messages: list[str] = []
    token = _held.set(messages)
    try:
        yield messages
    finally:
        _held.reset(token)


def warn_unconverged(message: str) -> None:
    if (messages := _held.get()) is not None:
        messages.append(message)
    else:
        warn_caller(message, ConvergenceWarning)


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Blame the first caller outside jaxclf, however many wrappers lie between."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("jaxclf."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class Reason(enum.IntEnum):
    """Why a fit stopped. Compare `Fit.reason` with these; that works under `jit` too.

    Attributes:
        CONVERGED: the model is the optimum.
        MAX_STEPS: it ran out of steps.
        SEPARATION: no finite optimum exists, because the classes can be parted, one is missing, or
            an item's slope runs away.
        INVALID_INPUT: traced input held what an untraced fit would refuse, such as NaN.
        ROUNDING: rounding errors stopped it, or would spoil the model's scores.
        UNIDENTIFIED: the data say nothing of some parameter, and no penalty settles it.
        UNKNOWN: it did not converge, and was loaded from a file that does not say why.
        INTERRUPTED: Ctrl-C stopped it, and it came as the `result` of an `Interrupted`.
        RAN_AWAY: a loss that corrects for noisy labels fell below 0, by fitting their noise.
        DIVERGED: the loss or a parameter turned non-finite.
        STALLED: training left the loss on held-out rows where it started.

    >>> import jax, jaxclf
    >>> fit = jax.jit(lambda x: jaxclf.scorers.fit_logistic(x, [0, 1], l2=0))([[-1.0], [1.0]])
    >>> print(fit.converged, jaxclf.Reason(int(fit.reason)).name)
    False SEPARATION
    """

    CONVERGED = 0
    MAX_STEPS = 1
    SEPARATION = 2
    INVALID_INPUT = 3
    ROUNDING = 4
    UNIDENTIFIED = 5
    UNKNOWN = 6
    INTERRUPTED = 7
    RAN_AWAY = 8
    DIVERGED = 9
    STALLED = 10


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit(Generic[Model]):
    """A fitted model, and how the fit went.

    Fields that do not apply to a fit are None. Under `vmap`, every array gains a leading axis.

    Attributes:
        model: the callable pytree.
        converged: whether `model` is the optimum. Check it under `jit`, where nothing can warn.
        steps: the number of solver steps taken.
        objective: the summed loss plus the penalty, at `model`.
        standard_errors: if they were asked for, a pytree like `model` that holds them.
        history: for `fit_low_rank`, `(max_steps,)`, the objective after each step. The last value
            fills it up.
        l2: for `fit_low_rank`, the penalty that was given or chosen.
        reason: why the fit stopped, as the int32 value of a `Reason`.
        covariance: with a logistic regression's standard errors, `(d + 1, d + 1)` for the
            coefficients and, last, the intercept.
        details: what else `jaxclf.summary` needs. Its contents are private.

    >>> from jaxclf.scorers import fit_logistic
    >>> fit = fit_logistic([-1.0, 1.0], [0, 1])
    >>> print(fit.converged, f"{fit.objective:.3f}", fit.model.predict([2.0]))
    True 1.051 [ True]
    """

    model: Model
    converged: Bool[Array, "*stack"]
    steps: Int[Array, "*stack"]
    objective: Float[Array, "*stack"]
    standard_errors: Model | None = None
    history: Float[Array, "*stack max_steps"] | None = None
    l2: Float[Array, "*stack"] | None = None
    reason: Int[Array, "*stack"]
    covariance: Float[Array, "*stack terms terms"] | None = None
    details: dict[str, Array] | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Run(Generic[Model]):
    """A trained model, and how the training went.

    Attributes:
        model: the callable pytree.
        losses: `(steps,)`, the loss before each step of this call; NaN once the run had stopped. A
            GAN's are `(steps, 2)`.
        history: all that was recorded, by name, each of shape `(steps,)`.
        steps: how many steps lie behind `state`, earlier calls included.
        diverged: whether a loss or a parameter turned non-finite. `model` and `state` are then the
            last good ones. It is also True if a loss that corrects for noisy labels ran away below
            0. Check it under `jit`, where nothing can warn.
        state: a pytree to go on from: a `training.State`, or for a GAN, a private one.

    >>> import jax, optax
    >>> from jaxclf import losses, scorers, training
    >>> key, options = jax.random.key(0), {"loss": losses.hinge_loss, "optimizer": optax.sgd(0.1)}
    >>> model = scorers.init_mlp(key, inputs=1, hidden=())
    >>> run = training.train(key, model, [[-1.0], [1.0]], [0, 1], steps=5, **options)
    >>> print(run.steps, run.losses.shape, run.diverged)
    5 (5,) False
    """

    model: Model
    losses: Float[jax.Array, "..."]
    history: dict[str, Float[jax.Array, "*stack steps"]]
    steps: Int[jax.Array, "*stack"]
    diverged: Bool[jax.Array, "*stack"]
    state: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Interval:
    """An estimate between two bounds. For a metric that gives a pytree, each field is one.

    Attributes:
        estimate: the value on the data as given.
        low: the lower bound.
        high: the upper bound.
        undefined: for a bootstrap, how many resamples gave NaN, and otherwise None. The bounds
            leave those resamples out.

    >>> from jaxclf.uncertainty import delong
    >>> auc = delong([1, 2, 3, 4, 5, 6, 7, 8], [0, 0, 0, 1, 0, 1, 1, 1])
    >>> print(f"{auc.estimate:.2f} [{auc.low:.2f}, {auc.high:.2f}]")
    0.94 [0.30, 1.00]
    """

    estimate: Any
    low: Any
    high: Any
    undefined: Any = None
