"""A Flax NNX module as a `Network`, and back."""

import dataclasses
from collections.abc import Collection
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import nnx

from jaxclf._core.loop._conventions import (
    MODE_FLAGS,
    call_parameters,
    flatten_column,
    mode_options,
)
from jaxclf._core.loop._network import Network

_FLAGS = "deterministic", "use_running_average"
_NOTE = "_jaxclf_frozen"
"""A trained module infers throughout, so it carries the flags that were frozen before that."""


def from_nnx(module: nnx.Module) -> Network:
    parameters = call_parameters(module)
    for name, parameter in parameters.items():
        if name in MODE_FLAGS and parameter.default is MODE_FLAGS[name]:
            raise ValueError(
                f"`model` has the default `{name}={parameter.default}`, so the trained model would "
                f"not infer. Make it `{name}={not parameter.default}`."
            )
    graph, params, *state = nnx.split(_in_mode(module, False), nnx.Param, nnx.RngState, ...)
    frozen = getattr(module, _NOTE) if hasattr(module, _NOTE) and infers(module) else _set(module)
    apply = NNXApply(
        inference=graph,
        training=nnx.graphdef(_in_mode(module, True, frozen)),
        frozen=frozen,
        may_vary="rngs" in parameters or bool(jax.tree.leaves(state)),
        given_inferring=infers(module),
    )
    return Network(apply=apply, params=params, state=tuple(state))


def infers(module: nnx.Module) -> bool:
    return nnx.graphdef(_plain(module)) == nnx.graphdef(_in_mode(module, False))


def _set(module: nnx.Module) -> frozenset[tuple]:
    """The place and the name of each flag that puts a layer in inference mode."""
    return frozenset(
        (path, flag)
        for path, layer in nnx.iter_modules(module)
        for flag in _FLAGS
        if getattr(layer, flag, None) is True
    )


def _in_mode(module: nnx.Module, training: bool, frozen: Collection[tuple] = ()) -> nnx.Module:
    module = _plain(module)
    module.train() if training else module.eval()
    for path, layer in nnx.iter_modules(module):
        for flag in _FLAGS:
            if (path, flag) in frozen:
                setattr(layer, flag, True)
    return module


def _plain(module: nnx.Module) -> nnx.Module:
    module = nnx.clone(module)
    vars(module).pop(_NOTE, None)
    return module


def _copy(tree: Any) -> Any:
    """New variables that hold the same arrays."""
    return jax.tree.map(lambda leaf: leaf, tree)


@dataclasses.dataclass(frozen=True)
class NNXApply:
    inference: Any
    training: Any
    frozen: frozenset[tuple]
    """The flags that stay in inference mode while it trains."""
    may_vary: bool
    """Whether a call has random numbers to draw, or state to change."""
    given_inferring: bool
    """The mode that the user's module was in. `load` needs it for runs of the first release."""

    def module_of(self, network: Any) -> nnx.Module:
        """A module of the user's own class, in inference mode."""
        module = nnx.merge(self.inference, *_copy((network.params, *network.state)))
        if self.training != self.inference:
            vars(module)[_NOTE] = self.frozen
        return module

    def __call__(
        self, params: Any, state: tuple, x: Any, *, key: chex.PRNGKey, training: bool
    ) -> tuple[jax.Array, tuple]:
        rngs, rest = state
        leaves, structure = jax.tree.flatten(rngs)
        *keys, spare = jax.random.split(key, len(leaves) + 1)
        streams = jax.tree.unflatten(structure, map(_reseeded, leaves, keys))
        graph = self.training if training else self.inference
        module = nnx.merge(graph, streams, *_copy((params, rest)))
        names = call_parameters(module)
        options = mode_options(names, training) | (
            {"rngs": nnx.Rngs(spare)} if "rngs" in names else {}
        )
        scores = module(x, **options)
        # Whatever the call has sown is left behind.
        now = dict(nnx.to_flat_state(nnx.state(module)))
        kept = [leaf for path, _ in nnx.to_flat_state(rest) for leaf in jax.tree.leaves(now[path])]
        return flatten_column(scores), (rngs, jax.tree.unflatten(jax.tree.structure(rest), kept))


def _reseeded(leaf: jax.Array, key: chex.PRNGKey) -> jax.Array:
    if not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return leaf
    return jax.random.split(key, leaf.shape) if leaf.ndim else key
