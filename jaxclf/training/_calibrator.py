"""Giving a trained model probabilities, from a sample of the rows that it is meant for."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    default_float,
    fetch,
    is_sharded,
    is_traced,
    is_transformed,
    map_in_turn,
    move,
    namespace,
    program,
    row_axes,
    to_device,
)
from jaxclf._core.base import Array
from jaxclf._core.faces import Calibration, LabelNoise
from jaxclf._core.inputs import StaticFunction, StaticLoss
from jaxclf._core.loop import Rows, cells_per_row
from jaxclf._core.order import evenly_spaced
from jaxclf._core.solver import LossTraits, fit_calibration, probe_loss
from jaxclf.training._judging import on_trial
from jaxclf.training._models import scores_rows_alone
from jaxclf.training._scoring import rows_at_once, score_rows


def traits_of(loss: StaticLoss, shape: tuple[int, ...], per_row: dict[str, Array]) -> LossTraits:
    """In steps whose labels have this shape."""
    return _probe(loss, shape, per_row) if per_row or is_transformed() else _known(loss, shape)


def _probe(loss: StaticLoss, shape: tuple[int, ...], per_row: dict[str, Array]) -> LossTraits:
    value, sign = on_trial(loss, shape, per_row)
    with np.errstate(all="ignore"):
        share = (sign > 0).mean(dtype=sign.dtype)
        traits = probe_loss(value, to_device(sign) if is_transformed() else sign, share)
    return traits.declaring(LabelNoise.declared_by(loss))


_known = functools.lru_cache(16)(functools.partial(_probe, per_row={}))


@dataclasses.dataclass(frozen=True)
class Calibrator:
    traits: LossTraits
    rows: Rows | None
    """They stand for those that the model will meet. A stream may have none."""
    resampled: bool = False
    augment: StaticFunction | None = None
    batch_size: int = 0

    @property
    def gives_log_odds(self) -> Any:
        """Whether the steps take the log loss of rows that are drawn as they come."""
        return not self.resampled and self.traits.is_log_loss

    def __call__(self, network: Any) -> Calibration | None:
        """That of the network as it stands, in inference mode."""
        if (rows := self.rows) is None:
            nan, by_sign = np.full((), np.nan), 1.0 * self.traits.has_margin
            unknown = Calibration(slope=nan, intercept=nan, by_sign=by_sign)
            return None if self.gives_log_odds else to_device(unknown)
        scores, labels, weights = fetch((self._scores(network, rows), rows.labels, rows.weights))
        assert weights is not None
        arrays = [
            each.astype(default_float()) for each in (scores, labels, weights / weights.max())
        ]
        engine = choose_engine(labels.size, HostLimit.ROWS, arrays)
        return to_device(
            _fit(*move((arrays, self.traits), engine), differentiable=is_transformed())
        )

    def _scores(self, network: Any, rows: Rows) -> Array:
        x, count, row = rows.x, len(rows.labels), rows.labels.shape[1:]
        augment = self.augment if self._needs_augment(x) else None
        most = rows_at_once(x) if augment is None else self.batch_size
        plain = scores_rows_alone(network) and augment is None
        if is_transformed() or is_sharded((network, x)):  # Each tile costs a GPU its launches.
            return score_rows(network, x, row, 16 * most if plain else most, augment)
        if plain:  # Untraced, it may compile nothing.
            return fetch(network(to_device(x))).reshape(rows.labels.shape)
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
def _fit(arrays: list[Array], traits: LossTraits, *, differentiable: bool) -> Calibration:
    def one(arrays: list[Array]) -> Calibration:
        scores, labels, weights = arrays
        return fit_calibration(scores, labels, weights, traits, differentiable=differentiable)

    if arrays[0].ndim == 1:
        return one(arrays)
    return dataclasses.replace(map_in_turn(one, [each.T for each in arrays]), per_label=True)


def sample_of(rows: Rows) -> Rows:
    """All the rows, unless scoring them would hold a run up. Sharded rows stay where they lie.

    Half of a sample stands for the positives and half for the negatives, however rare, and each
    class keeps its total weight.
    """
    count = int(np.clip(2**23 // cells_per_row(rows.x), 2**11, 2**15))
    if len(rows.labels) <= count or row_axes(len(rows.labels)):
        return rows
    labels, weights = fetch((rows.labels, rows.weights))
    assert weights is not None
    xp = namespace(labels, weights)
    labels, weights = labels.astype(float), weights.astype(float)

    def drawn(mass: Array) -> tuple[Array, Array]:
        cells = mass.reshape(len(mass), -1)
        totals = cells.sum(axis=0, keepdims=True)
        chance = (cells / xp.where(totals > 0, totals, 1)).sum(axis=1)
        index = evenly_spaced(chance, count // 2)
        times = chance[index] * (count // 2) / xp.maximum(chance.sum(), 1)
        own = cells[index] / xp.where(times > 0, times, 1)[:, None]
        return index, own.reshape(-1, *mass.shape[1:])

    (hits, positives), (misses, negatives) = drawn(weights * labels), drawn(weights * (1 - labels))
    index = xp.concatenate([hits, misses])
    x = jax.tree.map(lambda array: array[index], to_device(rows.x) if is_traced(index) else rows.x)
    labels = xp.concatenate([xp.ones_like(positives), xp.zeros_like(negatives)])
    return Rows(x, labels.astype(rows.labels.dtype), xp.concatenate([positives, negatives]), {})
