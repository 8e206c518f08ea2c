"""A user's model as something that the loop can train rightly, and back."""

import dataclasses
import sys
from typing import Any

import jax
import numpy as np
import optax

from jaxclf._core.backend import is_float, is_transformed
from jaxclf._core.faces import Calibration, Faces
from jaxclf._core.frames import Encoder, as_frame, encode_for_fit
from jaxclf._core.loop import (
    NETWORK_RECIPE,
    Columns,
    Learner,
    Network,
    came_from_nnx,
    check_network,
    keyed_by_class,
    table_reader,
    trained_part,
    uncalibrated,
)

_LEARNT: dict[str, Any] = {"calibration": Calibration, "encoder": Encoder, "columns": Columns}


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


def as_model(network: Any, line: Calibration | None, columns: Encoder | Columns | None) -> Any:
    """Undo `as_trainable`, and fill in what the model has fields for."""
    if came_from_nnx(network):
        return network.apply.module_of(network)
    learnt = {"calibration": line, "encoder": columns, "columns": columns}
    fields: dict[str, Any] = {
        name: value if isinstance(value, _LEARNT[name]) else None
        for name, value in learnt.items()
        if _asks_for(network, name)
    }
    if line is not None and getattr(network, "needs_offset", False):
        fields["needs_offset"] = False
    return dataclasses.replace(network, **fields) if fields else network


def _asks_for(model: Any, name: str) -> bool:
    """Whether it has `Faces`, and a field of this name that holds nothing of its user's."""
    has_field = isinstance(model, Faces) and name in getattr(model, "__dataclass_fields__", ())
    return has_field and isinstance(getattr(model, name), _LEARNT[name] | None)


def takes_calibration(network: Any) -> bool:
    return _asks_for(network, "calibration") and not came_from_nnx(network)


def scores_rows_alone(network: Any) -> bool:
    """Asking for a calibration promises it. In training, a `Network` may yet mix rows."""
    return takes_calibration(network) and not isinstance(network, Network)


def keeps_statistics(network: Any) -> bool:
    return isinstance(network, Network) and any(map(is_float, jax.tree.leaves(network.state)))


def columns_of(model: Any) -> Encoder | Columns | None:
    """What it reads frames by already."""
    readers = [getattr(model, name, None) for name in ("encoder", "columns")]
    readers.append(getattr(table_reader(model), "encoder", None))
    return next((each for each in readers if isinstance(each, Encoder | Columns)), None)


def columns_for(network: Any, x: Any, labels: Any, where: Any) -> Encoder | Columns | None:
    """What it is to read frames by, if these rows hold any."""
    if type(x) is type(labels) is np.ndarray:
        return None
    if _asks_for(network, "encoder") and as_frame(x) is not None:
        return encode_for_fit(x, None, None, where if np.ndim(where) == 1 else None)[1]
    return Columns.of(x, labels)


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

    @keyed_by_class
    def moved(model: Any) -> Any:
        return Learner.start(model, optimizer).descend(optimizer, total)[0].network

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
    before = [] if is_transformed() else statistics_of(model)  # They may be frozen by a mask.
    if before and not all(map(np.array_equal, before, statistics_of(moved(model)))):
        raise ValueError(
            f"`model` holds batch statistics, which would be trained too. {NETWORK_RECIPE}"
        )
