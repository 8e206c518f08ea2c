"""A user's model as something that the loop can train rightly, and back."""

import sys
from typing import Any

import jax
import numpy as np
import optax

from jaxclf._core.backend import is_float, is_transformed
from jaxclf._core.inputs import StaticFunction
from jaxclf._core.loop import (
    NETWORK_RECIPE,
    Learner,
    Network,
    came_from_nnx,
    check_network,
    trained_part,
    uncalibrated,
)


def as_trainable(model: Any, optimizer: optax.GradientTransformation) -> Any:
    """A callable pytree. An NNX module becomes a `Network`."""
    if is_nnx(model):
        from jaxclf._core.loop._nnx import from_nnx

        model = from_nnx(model)
        _check_masks(optimizer, model)
    check_network("model", model)
    # A calibration rides along only for an optimiser whose mask was laid over it too.
    if (bare := uncalibrated(model)) is not model and _start_error(optimizer, bare) is None:
        model = bare
    if not jax.tree.leaves(trained_part(model)):
        raise ValueError(f"`model` holds no float parameters to train. {NETWORK_RECIPE}")
    if not isinstance(model, Network):
        _refuse_hidden_state(model, optimizer)
    return model


def as_model(network: Any) -> Any:
    """Undo `as_trainable`."""
    return network.apply.module_of(network) if came_from_nnx(network) else network


def check_inference(
    network: Any, x: Any, augment: StaticFunction | None, rows: int | None = None
) -> None:
    """Fail now, and not after the run, if a network cannot infer."""
    if not isinstance(network, Network):
        return
    x = jax.tree.map(lambda array: array[:rows], x)
    if not getattr(network.apply, "may_vary", False) or is_transformed():
        _try.eval_shape(network, x, 0, augment)
        return
    (first, state), (second, _) = (_try(network, x, seed, augment) for seed in range(2))
    pairs = zip(*map(jax.tree.leaves, ((first, state[1]), (second, network.state[1]))), strict=True)
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
        raise ValueError(
            "After `model.eval()`, its call still draws random numbers or changes its state. Let "
            "`eval()` set `deterministic` and `use_running_average`, and do not fix them in the "
            "call. Or say what inference is, with `training.Network`."
        )


@jax.jit(static_argnums=3)
def _try(network: Network, x: Any, seed: int, augment: StaticFunction | None) -> tuple:
    x = x if augment is None else augment.function(jax.random.key(0), x)
    return network.apply(network.params, network.state, x, key=jax.random.key(seed), training=False)


def is_nnx(model: Any) -> bool:
    return isinstance(model, getattr(sys.modules.get("flax.nnx"), "Module", ()))


def _start_error(optimizer: optax.GradientTransformation, network: Any) -> Exception | None:
    try:
        jax.eval_shape(optimizer.init, trained_part(network))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return error
    return None


def _check_masks(optimizer: optax.GradientTransformation, network: Network) -> None:
    if error := _start_error(optimizer, network):
        raise ValueError(
            "`optimizer` cannot start from the parameters of `model`. Lay its masks and labels "
            "over `nnx.state(model, nnx.Param)`, and not over the module itself."
        ) from error


def _refuse_hidden_state(model: Any, optimizer: optax.GradientTransformation) -> None:
    """Inside another pytree, a layer's mode stays fixed and its statistics pass for parameters."""
    statistics = getattr(sys.modules.get("flax.nnx"), "BatchStat", ())

    def statistics_of(model: Any) -> list:
        parts = jax.tree.leaves_with_path(model, lambda part: isinstance(part, statistics))
        return jax.tree.leaves(
            [
                part
                for path, part in parts
                if isinstance(part, statistics) or jax.tree_util.DictKey("batch_stats") in path
            ]
        )

    def total(model: Any) -> tuple[Any, None]:
        floats = filter(is_float, jax.tree.leaves(model))
        return sum(leaf.sum().astype(float) for leaf in floats), None

    parts = jax.tree.leaves(model, lambda part: is_nnx(part) or isinstance(part, Network))
    for part in filter(is_nnx, parts):
        from jaxclf._core.loop._nnx import infers

        if not infers(part):
            raise ValueError(
                "`model` wraps an NNX module that has dropout or batch statistics. Pass an NNX "
                "module itself: to change what it returns, wrap it in another `nnx.Module`."
            )
    if any(isinstance(part, Network) and jax.tree.leaves(part.state) for part in parts):
        raise ValueError("`model` wraps a `Network` with state. Pass a `Network` itself.")
    if statistics_of(model) and not is_transformed():  # They may be frozen by a mask.
        moved = Learner.start(model, optimizer).descend(optimizer, total)[0].network
        if not all(map(np.array_equal, statistics_of(model), statistics_of(moved))):
            raise ValueError(
                f"`model` holds batch statistics, which would be trained too. {NETWORK_RECIPE}"
            )
