"""A table as a network's members see it: its features, and whose rows are whose."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxclf._core.backend import (
    default_float,
    fetch,
    is_too_wide,
    is_traced,
    map_in_turn,
    move,
    namespace,
    program,
    random_bits,
    split_key,
    to_device,
)
from jaxclf._core.base import Array
from jaxclf._core.faces import Calibration
from jaxclf._core.frames import level_counts, term_names
from jaxclf._core.inputs import flattened_columns
from jaxclf._core.loop import Sampler, stratum_of
from jaxclf._core.solver import LossTraits
from jaxclf.scorers._networks._members import Member, Shapes, first_layers
from jaxclf.scorers._networks._mlp import MOST_WEIGHTS, layer_shapes
from jaxclf.scorers._networks._model import TableNetwork, few_levels
from jaxclf.scorers._networks._reading import learn_knots, learn_means, positions_of
from jaxclf.scorers._networks._training import Table, deal
from jaxclf.scorers._networks._vectors import first_vectors, slots_of
from jaxclf.scorers._tables import (
    FOLDS,
    Rows,
    count_levels,
    index_levels,
    lay_out,
    light_engine,
    uniform,
)

_LEAST_FOLDS, _MOST_HELD_OUT = 8, 2**14


class Embedded:
    def __init__(
        self, key: Array, rows: Rows, members: int, bins: int, *, draws_by_weight: bool
    ) -> None:
        x, count = rows.x, len(rows.x)
        counts = [None] * x.shape[1] if rows.encoder is None else level_counts(rows.encoder)
        self.rows, self.members, self.layout = rows, members, lay_out(counts, count, 256)
        self.xp = xp = light_engine((x, rows.positive, rows.weights, key))
        self.key = move(key, xp)
        self.seed, self.positive, self.weights = move((rows.seed, rows.positive, rows.weights), xp)
        trains = self._share_out()

        numbers, few = (np.array(each, int) for each in (self.layout.numbers, self.layout.few))
        names = np.array(term_names(rows.encoder, x.shape[1]))[numbers].tolist()
        live = self.weights > 0 if rows.weighted or rows.held_out is not None else None
        values = x if len(numbers) == x.shape[1] else x[:, numbers]
        self.knots = learn_knots(values, live, bins, names)
        positions = move(positions_of(self.knots, values), xp)
        self.means = learn_means(positions, self.weights, bins, masked=rows.weighted)
        self.levels, own = None, xp.zeros((members, count, 0), default_float())
        if self.layout.many:
            own = self._learn_levels(trains, live, bins)
        slots = slots_of(x[:, few], few_levels(self.layout, rows.encoder))
        self.table = move(Table(positions, own, slots, self.positive.astype(default_float())), xp)
        drawn = self.weights if draws_by_weight else None
        self.samplers = Sampler((map_in_turn(lambda mask: stratum_of(mask, drawn), trains),), None)

    def _share_out(self) -> Array:
        """Choose the rows that judge each member. Returns `(members, n)`: those that train it."""
        xp, rows, live = self.xp, self.rows, self.weights > 0
        if rows.held_out is not None:
            self.judges: Array = np.tile(np.arange(rows.fitted, len(live))[:, None], self.members)
            self.repeats: float = self.members
            return xp.broadcast_to(live, (self.members, len(live)))
        folds = max(_LEAST_FOLDS, len(live) // _MOST_HELD_OUT)
        fold, judges = _deal(
            self.seed, self.positive, live, folds=folds, used=min(folds, self.members)
        )
        own = np.arange(self.members, dtype=np.int32) % folds
        self.judges, self.repeats = judges[:, own], max(1, self.members / folds)
        return live[None] & (fold[None] != own[:, None])

    def _learn_levels(self, trains: Array, live: Array | None, bins: int) -> Array:
        """Rows can judge a member only if none of its features has seen their labels."""
        xp, index = self.xp, index_levels(self.layout, self.rows.x)

        def learn(turn: Any, weights: Array) -> tuple[Any, Array]:
            chance = uniform(self.seed, FOLDS, turn, len(weights))
            return count_levels(self.layout, index, self.positive, weights, chance)

        def of_member(member: tuple[Array, Array]) -> Array:
            features = learn(member[0], xp.where(member[1], self.weights, 0))[1]
            return move(positions_of(knots[:1], features), xp)

        self.levels, features = learn(self.members, self.weights)
        knots = learn_knots(features, live, bins, [])
        own = map_in_turn(of_member, (xp.arange(self.members, dtype=np.int32), trains))
        means = learn_means(own[0], self.weights, bins, masked=self.rows.weighted)
        self.knots = namespace(self.knots, knots).concatenate([self.knots, knots], axis=1)
        self.means = namespace(self.means, means).concatenate([self.means, means])
        return own

    def held_out(self) -> tuple[tuple[Array, Array], Array, Array | None]:
        """The inputs, labels and any weights of the rows that judge each member."""
        rows, index = self.rows, namespace(self.judges).maximum(self.judges, 0)
        weights = None
        if rows.weighted:
            given = self.weights if rows.held_out is None else move(rows.held_out, self.xp)
            weights = self.xp.where(self.judges < 0, 0, given[index]).astype(default_float())
        x, labels = self.table.take(index)
        return to_device(x), labels, weights

    def first_members(
        self, hidden: int | Sequence[int], width: int, batch: int, loss: LossTraits
    ) -> tuple[Shapes, Array, Array]:
        """Untrained flat members, and a seed for each one's batches."""
        xp, levels = self.xp, few_levels(self.layout, self.rows.encoder)
        layers = tuple(layer_shapes((len(self.means) + len(levels)) * width, hidden, None))
        shapes = Shapes((*self.means.shape, width), (1 + sum(levels) + len(levels), width), layers)
        units = sum(shape[0] for shape in layers)
        if self.members * max(sum(map(math.prod, shapes.all)), batch * units) > MOST_WEIGHTS:
            raise ValueError(
                "The networks would hold over 2^28 weights, or units in a batch. Lower `members`, "
                "`hidden`, `width`, `bins` or `batch_size`."
            )
        positives, negatives = (
            xp.where(c, self.weights, 0).sum() for c in (self.positive, ~self.positive)
        )
        score = xp.where(move(loss.is_log_loss, xp), xp.log(positives / negatives), 0)

        def first(key: Array) -> tuple[Array, Array]:
            keys = split_key(key, 3)
            cells = first_vectors(
                keys[0], self.means, self.table.slots, self.weights, levels, width
            )
            member = Member(*cells, *first_layers(keys[1], layers, score))
            return member.flat(), random_bits(keys[2], ())

        return shapes, *map_in_turn(first, split_key(self.key, self.members))

    def as_model(self, members: Member, calibration: Calibration) -> TableNetwork:
        levels = self.levels and tuple(self.levels)
        fields = members._asdict() | {"knots": self.knots, "means": self.means, "levels": levels}
        x, weights = self.rows.x, self.weights
        if self.rows.weighted and is_too_wide(x) and not is_traced(x, weights):
            x = x[fetch(weights) > 0]
        return TableNetwork(
            **to_device(fields),
            layout=self.layout,
            calibration=calibration,
            encoder=self.rows.encoder,
            needs_float64=bool(flattened_columns(x, 1e-4).any()),
        )


_deal = program("folds", "used")(deal)
