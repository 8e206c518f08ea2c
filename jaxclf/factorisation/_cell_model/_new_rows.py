"""Rows fitted against fixed columns: fold-in, and scores that all rows can be compared on."""

import dataclasses
import math
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import (
    HostLimit,
    Tile,
    choose_engine,
    dot,
    is_traced,
    namespace,
    on_mesh,
    program,
    to_device,
)
from jaxclf._core.base import Array, PerRow, sigmoid, warn_unconverged
from jaxclf._core.inputs import check_count, nan_unless, paired
from jaxclf.factorisation._cell_model._model import CellModel, check_model, join_table_tiles
from jaxclf.factorisation._responses import MAX_SIZE, Table, by_rows, check_responses

T = TypeVar("T")
Model = TypeVar("Model", bound=CellModel)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class StandardisedScores:
    """Scores on which rows that met different columns compare, from `standardised_scores`.

    Attributes:
        share: `(count,)`, each row's expected share of positives over all columns.
        standard_error: `(count,)`, the standard error of that share.

    >>> import numpy as np
    >>> from jaxclf.factorisation import ItemResponse, standardised_scores
    >>> items = ItemResponse(discrimination=np.ones(2), difficulty=np.array([-1.0, 1.0]))
    >>> scores = standardised_scores(items, [0, 1], [0, 1], [1, 1], count=2)
    >>> print(*(f"{share:.2f}" for share in scores.share))
    0.54 0.62
    """

    share: Float[Array, " count"]
    standard_error: Float[Array, " count"]


@paired
@on_mesh
def fold_in(
    model: Model,
    rows: PerRow,
    columns: PerRow,
    labels: PerRow | None,
    *,
    count: int,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Model:
    """A model with the same columns and `count` new rows, fitted under the same penalties.

    It has forward-mode derivatives in the model and its penalties, and refuses reverse mode and a
    derivative in `weights`.

    Args:
        model: a `LowRank` or an `ItemResponse`.
        rows: `(n,)` indices from 0 to `count - 1`. They have nothing to do with the model's rows.
        columns: `(n,)`, each response's column of the model.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}. None makes all positives, and needs a `LowRank`
            that was fitted with weak negatives.
        count: the number of new rows. One without responses gets the prior's prediction.
        weights: `(n,)`. Weight 2 equals a repeated response. None gives each weight 1.
        where: `(n,)`, True for the responses to keep. None keeps all.

    Returns:
        A model of the same type, whose rows are the `count` new ones.

    Raises:
        ValueError: if `model` is not one finite model, an index is out of range, the shapes do not
            match, a label is not binary, or a weight is negative or not finite. Under `jit`,
            invalid values give NaN instead.

    Warns:
        ConvergenceWarning: if some rows of an untraced call do not converge. They are NaN.

    >>> import numpy as np
    >>> from jaxclf.factorisation import ItemResponse, fold_in
    >>> items = ItemResponse(discrimination=np.ones(2), difficulty=np.array([-1.0, 1.0]))
    >>> new = fold_in(items, [0, 0, 1], [0, 1, 0], [1, 1, 0], count=2)
    >>> print(*(f"{ability:.2f}" for ability in new.ability))
    0.74 -0.59
    """
    folded = to_device(_fold_in(*_read(model, rows, columns, labels, count, weights, where)))
    return warn_of_nan(folded)


@paired
@on_mesh
def standardised_scores(
    model: CellModel,
    rows: PerRow,
    columns: PerRow,
    labels: PerRow | None,
    *,
    count: int,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> StandardisedScores:
    """For each row, the mean of its probabilities: its expected share had it met every column.

    The responses may be the fit's own, or those of new rows. A row stands at its posterior mode.
    The standard error carries the curvature there over to the share, and takes the columns as
    known. There are forward-mode derivatives in the model and its penalties. Reverse mode and a
    derivative in `weights` are refused.

    Args:
        model: one `LowRank` or `ItemResponse`.
        rows: `(n,)`, each response's row, from 0 to `count - 1`.
        columns: `(n,)`, each response's column of the model.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}. None makes all positives, and needs a `LowRank`
            that was fitted with weak negatives.
        count: the number of rows to score.
        weights: `(n,)`. Weight 2 equals a repeated response. None gives each weight 1.
        where: `(n,)`, True for the responses to keep. None keeps all.

    Returns:
        `StandardisedScores`, whose `share` and `standard_error` have shape `(count,)`.

    Raises:
        ValueError: if `model` is not one finite model, an index is out of range, the shapes do not
            match, a label is not binary, or a weight is negative or not finite. Under `jit`,
            invalid values give NaN instead.

    One right answer counts for more on a hard question:

    >>> import numpy as np
    >>> from jaxclf.factorisation import ItemResponse, standardised_scores
    >>> items = ItemResponse(discrimination=np.ones(2), difficulty=np.array([-1.0, 1.0]))
    >>> scores = standardised_scores(items, [0, 1], [0, 1], [1, 1], count=2)
    >>> print(*(f"{a:.2f} ± {b:.2f}" for a, b in zip(scores.share, scores.standard_error)))
    0.54 ± 0.18 0.62 ± 0.17
    """
    return warn_of_nan(
        to_device(_standardise(*_read(model, rows, columns, labels, count, weights, where)))
    )


def _read(
    model: CellModel,
    rows: PerRow,
    columns: PerRow,
    labels: PerRow | None,
    count: int,
    weights: PerRow | None,
    where: PerRow | None,
) -> tuple[Any, Table, Any]:
    width, rank = check_model(model), jax.eval_shape(type(model)._column_terms, model)[0].shape[1]
    shape = check_count("count", count, most=MAX_SIZE, each=8 * (rank + 1)), width
    if labels is None and not model._counts_unobserved():
        raise ValueError("`labels` can be None only for a model that was fitted to positives only.")
    responses, valid = check_responses(rows, columns, labels, shape, weights, where)
    work = len(responses.rows) * (rank + 4) + math.prod(shape) / 64
    engine = choose_engine(work, HostLimit.LOW_RANK, model, responses, valid)
    # The result shares the model's columns, and must not share the caller's memory.
    model = jax.tree.map(np.array, model) if engine is np else model
    return model, by_rows(responses, shape, engine), valid


def warn_of_nan(result: T, advice: str = "Fit the model with a larger `l2`.") -> T:
    if not is_traced(result) and any(np.isnan(leaf).any() for leaf in jax.tree.leaves(result)):
        warn_unconverged(f"Some regressions did not converge, and are NaN. {advice}")
    return result


@program()
def _fold_in(model: Model, by_row: Table, valid: Array) -> Model:
    return model._refit_rows(by_row, valid)


@program()
def _standardise(model: CellModel, by_row: Table, valid: Array) -> StandardisedScores:
    xp = namespace(by_row)
    (modes, design), offsets, guess = model._modes(by_row), model._column_terms()[1], model._guess()

    def average(tile: Tile) -> tuple[Array, Array]:
        chances = sigmoid(model._calibrated(dot(tile.of(modes), design.T) + offsets[None]))
        slopes = chances * (1 - chances)
        if guess is not None:
            chances, slopes = guess[None] + (1 - guess[None]) * chances, (1 - guess[None]) * slopes
        return chances.mean(axis=1), dot(slopes, design) / len(design)

    share, slope = join_table_tiles(average, by_row.size, len(design), xp)
    error = xp.sqrt(model._variances(by_row, modes, slope))
    return StandardisedScores(
        share=nan_unless(share, valid), standard_error=nan_unless(error, valid)
    )
