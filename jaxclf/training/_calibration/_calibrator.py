"""The calibration of a network as it stands, in inference mode."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    default_float,
    fetch,
    is_sharded,
    is_transformed,
    map_in_turn,
    move,
    program,
    to_device,
)
from jaxclf._core.base import Array
from jaxclf._core.faces import Calibration
from jaxclf._core.inputs import StaticFunction, StaticLoss
from jaxclf._core.loop import Network, Rows, came_from_nnx
from jaxclf._core.solver import LossTraits, fit_calibration, probe_loss
from jaxclf.scorers import MLP, Linear
from jaxclf.training._step import rows_at_once, score_rows


def takes_calibration(network: Any) -> bool:
    """Whether the trained model will have jaxclf's `predict_proba`."""
    return isinstance(network, Linear | MLP | Network) and not came_from_nnx(network)


@dataclasses.dataclass(frozen=True)
class Calibrator:
    traits: LossTraits
    augment: StaticFunction | None
    batch_size: int

    @classmethod
    def of(cls, loss: StaticLoss, augment: StaticFunction | None, shape: tuple) -> "Calibrator":
        """For steps whose labels have this shape, to which the loss may have bound arrays."""
        labels = np.zeros(shape, default_float())
        labels[::2] = 1
        weights = np.ones_like(labels) if loss.invites_weights else None

        def value(scores: Array) -> Array:
            try:
                mean = fetch(loss.of_each_label(*to_device((scores, labels, weights)))).mean()
            except ValueError:  # Such scores may be none that the model gives.
                return np.array(np.nan, labels.dtype)
            return mean.astype(labels.dtype)

        sign = to_device(2 * labels - 1) if is_transformed() else 2 * labels - 1
        with np.errstate(all="ignore"):
            return cls(probe_loss(value, sign, labels.mean()), augment, shape[0])

    def __call__(self, network: Any, rows: Rows) -> Calibration:
        """`rows` stand for those that the model will meet. Their weights are not None."""
        scores, labels, weights = fetch((self._scores(network, rows), *rows[1:]))
        assert weights is not None
        arrays = scores, labels, weights / weights.max()
        arrays = jax.tree.map(lambda array: array.astype(default_float()), arrays)
        engine = choose_engine(labels.size, HostLimit.ROWS, arrays)
        (scores, labels, weights), traits = move((arrays, self.traits), engine)
        return to_device(_fit(scores, labels, weights, traits, differentiable=is_transformed()))

    def _scores(self, network: Any, rows: Rows) -> Array:
        x, count, row = rows.x, len(rows.labels), rows.labels.shape[1:]
        augment = self.augment if self._needs_augment(x) else None
        most = rows_at_once(x) if augment is None else self.batch_size
        plain = type(network) in (Linear, MLP) and augment is None
        if is_transformed() or is_sharded((network, x)):
            # Their layers are known to be small, and each tile costs a GPU its launches.
            return score_rows(network, x, row, 16 * most if plain else most, augment)
        if plain:  # They need not compile.
            return fetch(network(x)).reshape(rows.labels.shape)
        # Whole tiles, so that other counts of rows find their program compiled.
        index = np.resize(np.arange(count), count + -count % most)
        x = jax.tree.map(lambda array: array[index], fetch(x))
        return fetch(score_rows(network, x, row, most, augment))[:count]

    def _needs_augment(self, x: Any) -> bool:
        """Whether the model takes rows only in the shape or the dtype that `augment` gives them."""
        if self.augment is None:
            return False

        def batch(array: Array) -> jax.ShapeDtypeStruct:
            dtype = jax.dtypes.canonicalize_dtype(array.dtype)
            return jax.ShapeDtypeStruct((self.batch_size, *array.shape[1:]), dtype)

        function, before = self.augment.function, jax.tree.map(batch, x)
        after = jax.eval_shape(lambda x: function(jax.random.key(0), x), before)
        return jax.tree.flatten(jax.tree.map(batch, after)) != jax.tree.flatten(before)


@program("differentiable")
def _fit(
    scores: Array, labels: Array, weights: Array, traits: LossTraits, *, differentiable: bool
) -> Calibration:
    def one(rows: tuple) -> Calibration:
        return fit_calibration(rows[0], rows[1], rows[2], traits, differentiable=differentiable)

    if labels.ndim == 1:
        return one((scores, labels, weights))
    return dataclasses.replace(map_in_turn(one, (scores.T, labels.T, weights.T)), per_label=True)
