"""How networks of any kind are told their mode, give their scores, and are told apart."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

import jax

Function = TypeVar("Function", bound=Callable[..., Any])

MODE_FLAGS = {
    **dict.fromkeys(("train", "training", "is_train", "is_training", "enable_dropout"), True),
    **dict.fromkeys(("deterministic", "use_running_average", "inference", "eval"), False),
}
"""The usual names, and the value that each has in training."""
_CLASSES = jax.make_user_context()


def keyed_by_class(function: Function) -> Function:
    """For a function that takes a user's model to `jit`, its own or one of optax's.

    JAX calls the structures of two dataclasses equal if their fields are alike, and only their
    hashes differ. Its caches would now and then run one class's program for the other.
    """

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        with _CLASSES(hash(jax.tree.structure(arguments))):
            return function(*arguments)

    return cast(Function, run)


def call_parameters(module: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    if not callable(module):
        raise ValueError(f"The model must be callable, but {type(module).__name__} is not.")
    return inspect.signature(type(module).__call__).parameters


def mode_options(names: Iterable[str], training: bool) -> dict[str, Any]:
    return {name: MODE_FLAGS[name] == training for name in names if name in MODE_FLAGS}


def flatten_column(scores: Any) -> Any:
    """A last layer with one unit gives `(n, 1)`."""
    return scores[:, 0] if isinstance(scores, jax.Array) and scores.shape[1:] == (1,) else scores
