"""What an older file lacks, or lays out in another way.

The first release trained each NNX module as one pytree. The second did so if it held only
parameters, and showed the whole module to an optimiser whose mask was laid over it. Such runs hold
a module where there is now a `Network`, or where an optimiser now holds only its parameters.

The first release's generator of images had no encoder, nor had the second's below a `latent` of 8.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import namespace
from jaxclf._core.base import Reason, Run
from jaxclf._core.frames import Source
from jaxclf._core.loop import Network, came_from_nnx
from jaxclf.gan import State as GameState
from jaxclf.gan._images import is_autoencoder, without_prior
from jaxclf.training._step import State
from jaxclf.training._stream import StreamState

Node = dict[str, Any]


def with_new_fields(tag: str, fields: dict[str, Any]) -> dict[str, Any]:
    if tag == "Fit" and fields.get("reason") is None:
        converged = fields["converged"]
        reason = np.where(converged, Reason.CONVERGED, Reason.UNKNOWN).astype(np.int32)
        return fields | {"reason": namespace(converged).asarray(reason)}
    if tag == "Encoder" and fields["_means"] is not None:
        return fields | {"_sources": tuple(_with_shares(fields))}
    return fields


def _with_shares(encoder: dict[str, Any]) -> Iterator[Source]:
    """The second release kept no shares of levels, but if it scaled, its means are those."""
    means, dropped = iter(encoder["_means"]), encoder["_drop_first"]
    for source in encoder["_sources"]:
        if source.levels is None:
            next(means)
        elif source.titles():
            shares = [next(means) for _ in source.titles()[dropped:]]
            if source.shares is None:
                source = dataclasses.replace(source, shares=(*[1 - sum(shares)] * dropped, *shares))
        yield source


def with_learnt_parts_as_saved(node: Node, like: Any) -> tuple[Node, Any]:
    """`like` cannot know what a network or a run learnt of its rows, and older files lack it."""
    if isinstance(like, GameState):
        return _with_whole_game(node, like)
    if not isinstance(like, Network | State | StreamState) or node["type"] != "foreign":
        return node, like
    learnt = (name for name in ("calibration", "columns") if hasattr(like, name))
    blank: dict[str, Any] = dict.fromkeys(learnt)
    saved = {name for name, _ in node["children"]}
    absent = [[name, {"type": "value", "value": None}] for name in blank if name not in saved]
    like = (
        dataclasses.replace(like, **blank) if isinstance(like, Network) else like._replace(**blank)
    )
    return node | {"children": node["children"] + absent}, like


def _with_whole_game(node: Node, like: Any) -> tuple[Node, Any]:
    """The first two releases' runs of a GAN have other units, and no field from `turn` on."""
    blank: dict[str, Any] = dict.fromkeys(("units", "class_shares"))
    if len(saved := node.get("children", ())) == 7:
        nothing = {"type": "value", "value": None}
        later = [["turn", {"type": "value", "value": 0}], ["class_shares", nothing]]
        node = node | {"children": [*saved, *later, ["images", nothing]]}
    return node, dataclasses.replace(like, **blank)


def with_generators_as_saved(node: Node, like: Any) -> Any:
    """Runs of the first two releases have other units, and no field from `turn` on."""
    if not any(map(is_autoencoder, jax.tree.leaves(like, is_autoencoder))):
        return like
    was_saved = _holds(node, "Autoencoder")

    def guide(part: Any) -> Any:
        if not is_autoencoder(part):
            return part
        return without_prior(part) if was_saved else None

    return jax.tree.map(guide, like, is_leaf=is_autoencoder)


def _holds(node: Node, tag: str) -> bool:
    return node["type"] == tag or any(_holds(child, tag) for _, child in node.get("children", ()))


def predates_network(node: Node | None, like: Any) -> bool:
    """Whether the file has a whole NNX module where `like` has parts of one."""
    in_parts = came_from_nnx(like) or isinstance(like, Mapping)
    if node is None or node["type"] != "foreign" or not in_parts:
        return False
    return any(name in ("_pytree__state", "_object__state") for name, _ in node["children"])


def parts_of_module(node: Node, like: Any, decode: Callable[..., Any], path: str) -> Any:
    """Fill `like` by name. `decode(node, like, path)` reads one array."""
    if type(like) is Network:
        parts = (parts_of_module(node, part, decode, path) for part in (like.params, *like.state))
        return dataclasses.replace(like, params=next(parts), state=tuple(parts))

    def read(keys: tuple, leaf: Any) -> Any:
        names = [jax.tree_util.keystr((key,), simple=True) for key in keys]
        place = "/".join([path, *names])
        if (found := _below(node, *names)) is None:
            raise ValueError(f"`like` has an array at {place}, but the file does not.")
        return decode(found, leaf, place)

    return jax.tree.map_with_path(read, like)


def with_model_as_given(node: Node, like: Any) -> Any:
    """An older run's module scores as it did only in the mode that it was given in."""
    if type(like) is not Run or not hasattr(like.state, "learner"):
        return like
    network = like.state.learner.network
    if not predates_network(_below(node, "state", "learner", "network"), network):
        return like
    module = network.apply.module_of(network)
    if not network.apply.given_inferring:
        module.train()
    return dataclasses.replace(like, model=module)


def _below(node: Node, *names: str) -> Node | None:
    if not names:
        return node
    for key, child in node.get("children", ()):
        if str(key.get("value") if node["type"] == "dict" else key) == names[0]:
            return _below(child, *names[1:])
    return None
