"""How the networks of other libraries are told their mode, and give their scores."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax

MODE_FLAGS = {
    **dict.fromkeys(("train", "training", "is_train", "is_training", "enable_dropout"), True),
    **dict.fromkeys(("deterministic", "use_running_average", "inference", "eval"), False),
}
"""The usual names, and the value that each has in training."""


def call_parameters(module: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    if not callable(module):
        raise ValueError(f"The model must be callable, but {type(module).__name__} is not.")
    return inspect.signature(type(module).__call__).parameters


def mode_options(names: Iterable[str], training: bool) -> dict[str, Any]:
    return {name: MODE_FLAGS[name] == training for name in names if name in MODE_FLAGS}


def flatten_column(scores: Any) -> Any:
    """A last layer with one unit gives `(n, 1)`."""
    return scores[:, 0] if isinstance(scores, jax.Array) and scores.shape[1:] == (1,) else scores
