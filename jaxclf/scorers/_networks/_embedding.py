"""A trainable front for any network, which takes a table as it is."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    default_float,
    fetch,
    is_traced,
    move,
    on_mesh,
    program,
    to_device,
    typed_key,
)
from jaxclf._core.base import Array, Features, PerRow, Queries
from jaxclf._core.frames import Encoder, encode_for_fit, encode_for_model, level_counts, term_names
from jaxclf._core.inputs import (
    as_array,
    check_key,
    check_table,
    flattened_columns,
    paired,
    read_queries,
)
from jaxclf.scorers._networks._mlp import MOST_WEIGHTS
from jaxclf.scorers._networks._reading import (
    check_sizes,
    learn_knots,
    learn_means,
    lost_digits,
    positions_of,
)
from jaxclf.scorers._networks._vectors import SAMPLE, embed, first_vectors, slots_of
from jaxclf.scorers._tables import light_engine


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Grid:
    """What an embedding has learnt of its columns. As no leaf, it is safe from every optimiser."""

    levels: tuple[int | None, ...]
    """How many each column has, or None for numbers."""
    knots: tuple[float, ...]
    means: tuple[float, ...]
    needs_float64: bool


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Embedding:
    """Turns each cell of a raw table into a trainable vector. `init_embedding` makes one.

    Its only leaves are its parameters, so it can be a part of any network. `training.train` then
    takes the raw frame, with its text and its gaps, and hands the network a matrix in which
    categories are codes and gaps are NaN. It never sees labels, so every level has a vector,
    however many there are.

    Attributes:
        slopes: `(numbers, bins + 1, width)`: what crossing each bin adds to a number's vector, and
            last what a gap adds.
        vectors: `(levels, width)`: one for each level of each category.
        grid: the knots between the bins. Its contents are private.
        encoder: if it was made from a frame, what reads later frames by name; otherwise None. It
            gives one column of codes for each category.

    >>> import jax
    >>> from jaxclf.scorers import init_embedding
    >>> init_embedding(jax.random.key(0), [[1.0], [2.0]], bins=8, width=2).slopes.shape
    (1, 9, 2)
    """

    slopes: Float[jax.Array, "numbers bins width"]
    vectors: Float[jax.Array, "levels width"]
    grid: Grid = dataclasses.field(metadata={"static": True})
    encoder: Encoder | None = dataclasses.field(default=None, metadata={"static": True})

    reads_raw_tables: ClassVar[bool] = True

    @property
    def size(self) -> int:
        """How many numbers a row becomes, which is `width` for each column."""
        return len(self.grid.levels) * self.slopes.shape[-1]

    @on_mesh
    def __call__(self, x: Queries) -> Float[jax.Array, "... size"]:
        """The vectors of each row's cells, side by side in the order of the columns.

        A number beyond those that it was made from counts as the nearest of them. An unseen level,
        or a gap in a column that had none, gets about the column's mean vector.

        Args:
            x: `(..., d)` features, in which NaN is a gap; or if it was made from a frame, a frame
                or what `encoder` makes of one.

        Returns:
            Shape `(..., size)`. Reshape it to `(..., columns, width)` for a vector for each column,
            as attention needs.

        Raises:
            ValueError: if `x` has the wrong columns, or `encoder` refuses the frame.

        >>> import jax
        >>> from jaxclf.scorers import init_embedding
        >>> init_embedding(jax.random.key(0), [[1, 5], [2, 6]])([[1.5, float("nan")]]).shape
        (1, 8)
        """
        grid, dtype = self.grid, default_float()
        x, shape = read_queries(encode_for_model(x, self.encoder), len(grid.levels))
        numbers, categories, levels = _split(grid.levels)
        count, bins, _ = self.slopes.shape
        knots = np.array(grid.knots, dtype).reshape(3, count, bins)
        means = np.array(grid.means, dtype).reshape(count, bins)
        inputs = positions_of(knots, x[:, numbers]), slots_of(x[:, categories], levels)
        engine = choose_engine(x.shape[0] * self.size, HostLimit.SCORES, self, inputs)
        vectors = _embed(*move((self.slopes, self.vectors, means, *inputs), engine))
        vectors = vectors[:, np.argsort(np.concatenate([numbers, categories]))]
        vectors = vectors * jnp.nan if lost_digits(grid.needs_float64, x) else vectors
        return to_device(vectors.reshape(*shape, self.size))


@paired
def init_embedding(
    key: chex.PRNGKey,
    x: Features,
    *,
    width: int = 4,
    bins: int = 32,
    encoder: Encoder | None = None,
    where: PerRow | None = None,
) -> Embedding:
    """An untrained embedding of a table's numbers, levels and gaps, to put in front of a network.

    A number's vector is piecewise linear between its column's quantiles, so no column needs
    scaling. Each level gets a vector of its own.

    Args:
        key: a JAX random key.
        x: `(n, d)` features, or a frame, whose text and categories may have any number of levels.
            NaN is a missing value. It cannot be traced.
        width: the length of each cell's vector.
        bins: the pieces that each column of numbers is cut into.
        encoder: for a frame, an `Encoder` whose `categorical`, `min_count` and `missing` apply.
        where: `(n,)`, True for the rows to learn quantiles and levels from. None takes all.

    Returns:
        An `Embedding`.

    Raises:
        ValueError: if `key` is not one random key, a size is not a whole number from 1 to 256,
            `x` is traced or is no table, or the embedding would have over 2^28 weights.

    References:
        Gorishniy, Rubachev and Babenko (2022), "On embeddings for numerical features in tabular
        deep learning".

    >>> import jax, pandas
    >>> from jaxclf.scorers import init_embedding
    >>> frame = pandas.DataFrame({"age": [30, None, 50], "town": ["Ely", "Ayr", "Ely"]})
    >>> embedding = init_embedding(jax.random.key(0), frame)
    >>> print(embedding.size, embedding(frame).shape)
    8 (3, 8)
    """
    check_key(key)
    bins, width = check_sizes(bins, width)
    x, encoder = encode_for_fit(x, encoder, None, where, takes_missing=True, takes_codes=True)
    if is_traced(x := as_array("x", x), where):
        raise ValueError(
            "An embedding's quantiles are static, so `x` and `where` cannot be traced."
        )
    table = check_table(fetch(x), np.zeros(x.shape[:1], bool), None, fetch(where))
    x, weights = table.x, table.weights
    counts = [None] * x.shape[1] if encoder is None else level_counts(encoder)
    numbers, categories, levels = _split(counts)
    if (len(numbers) * bins + sum(levels)) * width > MOST_WEIGHTS:
        raise ValueError("The embedding would have over 2^28 weights. Lower `width` or `bins`.")
    names = np.array(term_names(encoder, x.shape[1]))[numbers].tolist()
    kept = x[weights > 0]
    with jax.ensure_compile_time_eval():
        knots = fetch(learn_knots(x[:, numbers], weights > 0, bins, names))
        sample = kept[:: max(1, len(kept) // SAMPLE), numbers]
        means = fetch(learn_means(positions_of(knots, sample), np.ones(len(sample)), bins))
    key = typed_key(key)
    inputs = key, means, slots_of(x[:, categories], levels), weights
    engine = light_engine(key)
    slopes, vectors = to_device(first_vectors(*move(inputs, engine), levels, width))
    grid = Grid(
        levels=tuple(counts),
        knots=tuple(knots.ravel().tolist()),
        means=tuple(means.ravel().tolist()),
        needs_float64=bool(flattened_columns(kept, 1e-2).any()),
    )
    return Embedding(slopes=slopes, vectors=vectors, grid=grid, encoder=encoder)


def _split(counts: Sequence[int | None]) -> tuple[Array, Array, list[int]]:
    """The places of the numbers and of the categories, and the categories' counts of levels."""
    is_number = np.array([count is None for count in counts])
    levels = [count for count in counts if count is not None]
    return np.flatnonzero(is_number), np.flatnonzero(~is_number), levels


_embed = program()(embed)
