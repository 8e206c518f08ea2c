"""What both models share: they score the cells of a table, and can take on new rows."""

import abc
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxclf._core.backend import (
    HostLimit,
    Tile,
    TileCells,
    choose_engine,
    default_float,
    fetch,
    in_host_memory,
    join_tiles,
    move,
    namespace,
    on_mesh,
    program,
    to_device,
    without_compiling,
)
from jaxclf._core.base import Array, Indices, Scalar, to_probabilities
from jaxclf._core.faces import decide
from jaxclf._core.inputs import as_array, nan_unless, paired, require
from jaxclf.factorisation._responses import Table, check_indices, read_indices


class CellModel(abc.ABC):
    """Log-odds for the cells of a table."""

    def __post_init__(self) -> None:
        """A model built by hand may be given the columns of a frame."""
        for name, value in vars(self).items():
            if hasattr(value, "to_numpy"):
                object.__setattr__(self, name, as_array(name, value))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        rows, columns = jax.eval_shape(_biases, self)
        return rows.shape[-1], columns.shape[-1]

    @paired
    @on_mesh
    def __call__(self, rows: Indices, columns: Indices) -> Float[jax.Array, "..."]:
        """The log-odds that the cells `(rows, columns)` are positive.

        Args:
            rows: row indices, in any shape.
            columns: column indices that pair up with `rows`. Either may be a single index. For a
                grid, pass `rows[:, None]` and `columns[None, :]`.

        Returns:
            Scores in the broadcast shape of the indices, after the axes of a stack of models.

        Raises:
            ValueError: if an index is out of range, or the two shapes do not pair up. Under `jit`,
                invalid values give NaN instead.

        >>> import numpy as np
        >>> from jaxclf.factorisation import ItemResponse
        >>> b = np.array([1.0, -1.0])
        >>> model = ItemResponse(discrimination=np.ones(2), difficulty=b, ability=np.ones(1))
        >>> print(model(0, [0, 1]))
        [0. 2.]
        """
        rows, columns = read_indices("rows", rows), read_indices("columns", columns)
        _check_cell_shapes(rows.shape, columns.shape)
        shape = self.shape
        rows, valid_rows = check_indices("rows", rows, shape[0])
        columns, valid_columns = check_indices("columns", columns, shape[1])
        cells = self, rows, columns
        engine = choose_engine(
            math.prod(jnp.broadcast_shapes(rows.shape, columns.shape)), HostLimit.ROWS, cells
        )
        return to_device(nan_unless(_score(*move(cells, engine)), valid_rows & valid_columns))

    def predict_proba(self, rows: Indices, columns: Indices) -> Float[jax.Array, "..."]:
        """P(y = 1) for each cell, which is `sigmoid(model(rows, columns))`.

        After a fit to positives only, the scores are first shifted, so that the mean probability is
        the share of cells that were listed.

        Args:
            rows: row indices, in any shape.
            columns: column indices that pair up with `rows`. Either may be a single index. For a
                grid, pass `rows[:, None]` and `columns[None, :]`.

        Returns:
            Probabilities in the broadcast shape of the indices, after the axes of a stack of
            models.

        Raises:
            ValueError: if an index is out of range, or the two shapes do not pair up. Under `jit`,
                invalid values give NaN instead.

        >>> import numpy as np
        >>> from jaxclf.factorisation import ItemResponse
        >>> b = np.array([1.0, -1.0])
        >>> model = ItemResponse(discrimination=np.ones(2), difficulty=b, ability=np.ones(1))
        >>> print(*(f"{p:.2f}" for p in model.predict_proba(0, [0, 1])))
        0.50 0.88
        """
        return without_compiling(_probabilities, self, self(rows, columns))

    def predict(
        self,
        rows: Indices,
        columns: Indices,
        *,
        probability_threshold: Scalar = 0.5,
        score_threshold: Scalar | None = None,
    ) -> Bool[jax.Array, "..."]:
        """Whether each cell is called positive.

        Args:
            rows: row indices, in any shape.
            columns: column indices that pair up with `rows`. Either may be a single index. For a
                grid, pass `rows[:, None]` and `columns[None, :]`.
            probability_threshold: the result is `predict_proba(rows, columns)` above this.
            score_threshold: a score to use instead, such as `best_threshold` gives. The result is
                `model(rows, columns) > score_threshold`. None uses the probability.

        Returns:
            Booleans in the broadcast shape of the indices, after the axes of a stack of models.

        Raises:
            ValueError: if an index is out of range, the shapes do not pair up, both thresholds are
                given, or `probability_threshold` is outside [0, 1]. Under `jit`, one invalid index
                makes every result False instead, and the thresholds are not checked.

        >>> import numpy as np
        >>> from jaxclf.factorisation import ItemResponse
        >>> b = np.array([1.0, -1.0])
        >>> model = ItemResponse(discrimination=np.ones(2), difficulty=b, ability=np.ones(1))
        >>> print(model.predict(0, [0, 1], probability_threshold=0.7))
        [False  True]
        """
        return decide(self, (rows, columns), probability_threshold, score_threshold)

    @abc.abstractmethod
    def _row_terms(self) -> tuple[Array, Array]:
        """Factors `(..., rows, rank)` and biases `(..., rows)`."""

    @abc.abstractmethod
    def _column_terms(self) -> tuple[Array, Array]:
        """The same for columns. A score is the product of two factors, plus two biases."""

    @abc.abstractmethod
    def _refit_rows(self, by_row: Table, valid: Any) -> Self:
        """The same columns, with rows fitted to these responses."""

    @abc.abstractmethod
    def _modes(self, by_row: Table) -> tuple[Array, Array]:
        """The likeliest parameters of rows with these responses, and the design they multiply."""

    @abc.abstractmethod
    def _variances(self, by_row: Table, modes: Array, directions: Array) -> Array:
        """Each row's posterior variance along its direction, from the curvature at its mode."""

    def _floats(self, *fields: Any) -> Any:
        """A model built by hand may hold lists and integers."""
        xp = namespace(self)
        return tuple(None if each is None else xp.asarray(each, default_float()) for each in fields)

    def _guess(self) -> Array | None:
        """For each column, a floor under the chance of a positive."""
        return None

    def _log_odds(self, scores: Array, columns: Any) -> Array:
        """From the scores that the terms give these columns."""
        return scores

    def _calibrated(self, scores: Array) -> Array:
        return scores

    def _counts_unobserved(self) -> bool:
        return False


def check_model(model: Any, *, of_rows: bool = False) -> int:
    """Check for one model with finite columns, and perhaps rows. Returns its number of columns."""
    if not isinstance(model, CellModel):
        raise ValueError(
            f"`model` must be a LowRank or an ItemResponse, not a {type(model).__name__}. "
            "From a fit, pass `fit.model`."
        )
    with np.errstate(all="ignore"):
        model = fetch(model) if in_host_memory(model) else model
        sides = {"columns": model._column_terms()} | (
            {"rows": model._row_terms()} if of_rows else {}
        )
    for name, (factors, biases) in sides.items():
        if biases.ndim > 1:
            raise ValueError("`model` is a stack of models. Take one, or use `jax.vmap`.")
        xp = namespace(biases)
        finite = xp.isfinite(factors).all() & xp.isfinite(biases).all()
        require(finite, f"`model` holds NaN or infinite parameters for some of its {name}.")
    return len(sides["columns"][1])


def _probabilities(model: CellModel, scores: Array) -> Array:
    return to_probabilities(model._calibrated(scores))


def _biases(model: CellModel) -> tuple[Array, Array]:
    (u, row_biases), (v, column_biases) = model._row_terms(), model._column_terms()
    if (u.shape, v.shape) != tuple((*b.shape, u.shape[-1]) for b in (row_biases, column_biases)):
        raise ValueError(
            f"Factors of shapes {u.shape} and {v.shape} do not go with each other and with biases "
            f"of shapes {row_biases.shape} and {column_biases.shape}."
        )
    return row_biases, column_biases


def _check_cell_shapes(rows: tuple[int, ...], columns: tuple[int, ...]) -> None:
    """As everywhere, `(n, 1)` against `(n,)` is an error, and so is `(1,)` against `(n,)`."""
    if rows and columns and rows != columns:
        same_rank = len(rows) == len(columns) > 1
        if not same_rank or any(
            a != b and 1 not in (a, b) for a, b in zip(rows, columns, strict=True)
        ):
            raise ValueError(
                f"`rows` has shape {rows} and `columns` {columns}. They must pair up, or one be a "
                "single index. For a grid of cells, pass `rows[:, None]` and `columns[None, :]`."
            )


@program()
def _score(model: CellModel, rows: Array, columns: Array) -> Array:
    xp = namespace(rows)
    rows, columns = xp.broadcast_arrays(rows, columns)
    (u, row_biases), (v, column_biases) = model._row_terms(), model._column_terms()
    products = xp.sum(u[..., rows, :] * v[..., columns, :], axis=-1)
    return model._log_odds(products + row_biases[..., rows] + column_biases[..., columns], columns)


def join_table_tiles(compute: Callable[[Tile], Any], rows: int, columns: int, xp: Any) -> Any:
    """Work through a table of scores, a block of rows at a time."""
    return TileCells.TABLE_SCORES.tile(
        lambda cells: min(rows, cells // columns),
        lambda most: join_tiles(compute, rows, most, xp),
        xp,
    )
