"""A fitted network for tables."""

import dataclasses
import math

import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import (
    HostLimit,
    TileCells,
    choose_engine,
    default_float,
    hide_constants,
    move,
    namespace,
    on_mesh,
    over_stack,
    program,
    to_device,
)
from jaxclf._core.base import Array, Queries
from jaxclf._core.faces import Calibration, Faces
from jaxclf._core.frames import Encoder, encode_for_model, level_counts
from jaxclf._core.inputs import Parts, read_queries, to_parts
from jaxclf.scorers._networks._members import Member, member_scores
from jaxclf.scorers._networks._reading import lost_digits
from jaxclf.scorers._networks._vectors import locate, slots_of
from jaxclf.scorers._tables import Layout, Levels, by_rows, keys_of, look_up


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TableNetwork(Faces):
    """The mean score of a few networks that embed a table's cells, as `fit_network` trains them.

    Its *features* are the columns of numbers, and the counts and shares of positives that stand for
    a category with many levels. A stack of models from `vmap` puts its own axes first.

    Attributes:
        slopes: `(members, features, bins + 1, width)`, as in an `Embedding`.
        vectors: `(members, levels, width)`, for the categories with few levels.
        weights: `(members, inputs, outputs)` for each layer, and `(members, inputs)` for the last.
        biases: `(members, outputs)` for each layer, and `(members,)` for the last.
        knots: `(3, features, bins + 1)`: each feature's quantiles, in three parts that add up.
        means: `(features, bins + 1)`: the share of the training rows past each bin, and of gaps.
        levels: for the categories with many levels, their keys, counts and shares of positives;
            otherwise None.
        layout: which of the user's columns each feature comes from. Its contents are private.
        calibration: the line from scores to log-odds. Its contents are private.
        encoder: after a fit on a frame, what reads later frames by name; otherwise None. It gives
            one column of codes for each category.
        needs_float64: whether float32 blurs a column that it was fitted on, as it does close
            timestamps. Its scores of float32 rows are then NaN under `jit`.

    >>> import jax, numpy as np
    >>> from jaxclf.scorers import fit_network
    >>> x = np.linspace(-2, 2, 200)
    >>> labels = (abs(x) < 1) ^ (np.arange(200) % 9 == 0)
    >>> model = fit_network(jax.random.key(0), x, labels, hidden=16).model
    >>> [layer.shape for layer in model.weights]
    [(8, 4, 16), (8, 16)]
    """

    slopes: Float[jax.Array, "*stack members features bins width"]
    vectors: Float[jax.Array, "*stack members levels width"]
    weights: tuple[jax.Array, ...]
    biases: tuple[jax.Array, ...]
    knots: Float[jax.Array, "*stack 3 features bins"]
    means: Float[jax.Array, "*stack features bins"]
    levels: tuple[jax.Array, ...] | None
    layout: Layout = dataclasses.field(metadata={"static": True})
    calibration: Calibration | None = None
    encoder: Encoder | None = dataclasses.field(default=None, metadata={"static": True})
    needs_float64: bool = dataclasses.field(default=False, metadata={"static": True})

    @on_mesh
    def __call__(self, x: Queries) -> Float[jax.Array, "..."]:
        """The members' mean score for each row of `x`, before calibration.

        Args:
            x: `(..., d)` features, or a frame if the model was fitted on one. NaN is a missing
                value.

        Returns:
            Scores of shape `(...)`, after the axes of a stack of models.

        Raises:
            ValueError: if `x` has the wrong columns, or the model's `encoder` refuses the frame.

        >>> import jax, numpy as np
        >>> from jaxclf.scorers import fit_network
        >>> x = np.linspace(-2, 2, 200)
        >>> labels = (abs(x) < 1) ^ (np.arange(200) % 9 == 0)
        >>> model = fit_network(jax.random.key(0), x, labels, hidden=16).model
        >>> print(model([-1.5, 0.0]) > 0)
        [False  True]
        """
        x, shape = read_queries(encode_for_model(x, self.encoder), self.layout.columns)
        parts, stack = to_parts(x, default_float()), self.means.shape[:-2]
        bare = dataclasses.replace(self, encoder=None, calibration=None)
        units = sum(layer.size // layer.shape[-1] for layer in self.weights[:-1])
        engine = choose_engine(x.shape[0] * units // 4, HostLimit.SCORES, bare, parts)
        scores = _scores(*move((bare, parts), engine), levels=few_levels(self.layout, self.encoder))
        scores = scores * math.nan if lost_digits(self.needs_float64, x) else scores
        return to_device(scores.reshape(stack + shape))


def few_levels(layout: Layout, encoder: Encoder | None) -> tuple[int, ...]:
    counts = [] if encoder is None else level_counts(encoder)
    return tuple(counts[column] or 0 for column in layout.few)


@program("levels")
def _scores(model: TableNetwork, x: Parts, *, levels: tuple[int, ...]) -> Array:
    xp, layout = namespace(model, x), model.layout
    numbers, few = np.array(layout.numbers, int), np.array(layout.few, int)

    def of_rows(model: TableNetwork, x: Parts) -> Array:
        features = [part[:, numbers] for part in x]
        if model.levels is not None:
            known = look_up(Levels(*model.levels), keys_of(layout, x[0])).astype(x[0].dtype)
            features = [
                xp.concatenate([part, 0 * known if index else known], axis=1)
                for index, part in enumerate(features)
            ]
        inputs = locate(model.knots, tuple(features)), slots_of(x[0][:, few], levels)
        members = Member(model.slopes, model.vectors, model.weights, model.biases)
        each = over_stack(lambda member, inputs: member_scores(member, model.means, *inputs), 1)
        return each(members, inputs).mean(axis=0)

    def of_model(model: TableNetwork, x: Parts) -> Array:
        most = max(16, TileCells.VALIDATION // max(len(model.means), 128))
        return by_rows(lambda tile: of_rows(model, tile.of(x)), x[0], most)

    return over_stack(of_model, model.means.ndim - 2)(model, hide_constants(x))
