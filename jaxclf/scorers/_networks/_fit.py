"""`fit_network`: read the table, give each member its rows, train, and calibrate."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import chex
import jax
import numpy as np

from jaxclf._core.backend import (
    default_float,
    fetch,
    is_traced,
    known_or,
    move,
    namespace,
    on_mesh,
    to_device,
    typed_key,
    without_derivative,
)
from jaxclf._core.base import Array, Features, Fit, Loss, PerRow, Reason, Scalar, warn_unconverged
from jaxclf._core.faces import RAN_AWAY, Calibration
from jaxclf._core.frames import Encoder
from jaxclf._core.inputs import StaticLoss, check_count, check_option, nan_unless, paired
from jaxclf._core.loop import Plan, repeat
from jaxclf._core.solver import LossTraits, first_reason, fit_calibration, make_fit
from jaxclf.losses import logistic_loss
from jaxclf.scorers._networks._features import Embedded
from jaxclf.scorers._networks._model import TableNetwork
from jaxclf.scorers._networks._reading import check_sizes
from jaxclf.scorers._networks._training import RATE, Progress, Review, Step, begin
from jaxclf.scorers._tables import read_table
from jaxclf.training._calibrator import traits_of

_LEAST_ROWS, _MOST_MEMBERS, _MOST_STEPS, _MOST_BATCH = 16, 64, 10**7, 2**16
_DOUBT = 30
"""So many held-out rows of the rarer class count as much as training by the log loss."""
_NO_DERIVATIVE = (
    "`fit_network` draws batches and stops early, so it has no derivative. To differentiate "
    "training, give `training.train` a network that starts with an `Embedding`."
)


@paired
@on_mesh
def fit_network(
    key: chex.PRNGKey,
    x: Features,
    labels: PerRow,
    *,
    loss: Loss = logistic_loss,
    members: int | None = None,
    hidden: int | Sequence[int] = (128, 128),
    width: int = 4,
    bins: int = 32,
    dropout: Scalar = 0.2,
    rate: Scalar = RATE,
    batch_size: int | None = None,
    max_steps: int | None = None,
    validation: Any = None,
    encoder: Encoder | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[TableNetwork]:
    """A small ensemble of neural networks, for a table of numbers, gaps and categories as it is.

    Each member turns the cells into vectors, as an `Embedding` does, and holds other rows out. They
    train side by side by Adam until their held-out loss stops falling, and the model is the mean of
    their scores. `steps` is the step that it comes from, and `objective` its mean held-out loss.

    A member holds out an eighth of the rows, or about 16,000 of a large table, and none of its
    features has seen their labels. A moving average of the weights is judged on them, and the fit
    returns the best after four reviews without a gain. Until the loss has fallen by 2% it waits for
    512 steps, since an interaction can take that long to show.

    On arrays it can be traced in the key, the data, the mask, `rate` and `dropout`. It has no
    derivative, but the model has one in `x`. On a mesh the devices divide each batch, and each gets
    a copy of the held-out rows.

    Args:
        key: a JAX random key.
        x: `(n, d)` features, or a frame, whose text and categories may have any number of levels.
            NaN is a missing value.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        loss: any of `jaxclf.losses`, or your own. It gets a batch at a time. Whichever it is,
            the held-out rows calibrate the probabilities.
        members: how many networks. None takes 4, or 8 for fewer than 4,000 rows.
        hidden: the width of each hidden layer.
        width: the length of each cell's vector.
        bins: the pieces that each column of numbers is cut into.
        dropout: the share of the hidden units that each step leaves out, from 0 to below 1.
        rate: Adam's learning rate.
        batch_size: a member's rows in a step. None takes 256, or fewer from a small table.
        max_steps: the most to take. None allows 100 passes over the rows, and 8,192 steps at least.
        validation: `(x, labels)`, perhaps with `weights` and then `where`. These rows stop the fit,
            and none are held out. None holds rows out.
        encoder: for a frame, an `Encoder` whose `categorical`, `min_count` and `missing` apply.
        weights: `(n,)`. Batches draw rows in proportion to them. None counts all alike.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of a `TableNetwork`. It has not `converged` if the steps ran out before the held-out
        loss settled, that loss never fell, or training diverged.

    Raises:
        ValueError: if an option is invalid, there are fewer than 16 rows, a class is missing, the
            shapes do not match, a label is not binary, or a weight is negative or not finite. Under
            `jit`, invalid values give NaN and `Reason.INVALID_INPUT`.
        Interrupted: on Ctrl-C, with the fit so far.

    References:
        Gorishniy, Rubachev and Babenko (2022), "On embeddings for numerical features in tabular
        deep learning".

    >>> import jax, numpy as np
    >>> from jaxclf.scorers import fit_network
    >>> x = np.linspace(-2, 2, 200)
    >>> fit = fit_network(jax.random.key(0), x, (abs(x) < 1) ^ (np.arange(200) % 9 == 0), hidden=16)
    >>> print(fit.converged, fit.model.predict([-1.5, 0.0, 1.5]))
    True [False  True False]
    """
    bins, width = check_sizes(bins, width)
    own_loss = _read_loss(loss)
    dropout, valid_dropout = check_option(
        "dropout", dropout, lambda share: (share >= 0) & (share < 1), "from 0 to below 1"
    )
    rate, valid_rate = check_option("rate", rate, lambda r: (r > 0) & (r < np.inf), "above 0")
    x, weights = _refusing_derivatives(x), _refusing_derivatives(weights)
    rows = read_table(key, x, labels, weights, where, encoder, validation)
    count = rows.fitted if is_traced(rows.weights) else int((fetch(rows.weights) > 0).sum())
    if count < _LEAST_ROWS:
        raise ValueError(
            f"A network needs {_LEAST_ROWS} rows at least, and has {count}. Use `fit_logistic`."
        )
    members, batch_size, max_steps, every = _schedule(rows.fitted, members, batch_size, max_steps)
    takes_batches = own_loss.ignores_padding or own_loss.accepts(batch_size)
    if not takes_batches and own_loss.accepts(rows.fitted):
        raise ValueError(
            "`loss` holds an array with an entry for each row, but a batch holds shuffled rows. "
            "Use `training.train` with an `Embedding`, and give it the array in `per_row`."
        )

    traits = traits_of(own_loss, (batch_size,), {})
    valid = rows.valid & valid_dropout & valid_rate
    if traits.noise is not None:
        valid &= traits.noise.require_possible(rows.positive, rows.weights)
    table = Embedded(typed_key(key), rows, members, bins, draws_by_weight=weights is not None)
    shapes, flat, seeds = table.first_members(hidden, width, batch_size, traits)
    settings = table.means, dropout.astype(default_float()), rate.astype(default_float())
    state = begin(key, own_loss, shapes, flat, seeds, settings)
    floor = -np.inf if traits.noise is None else 0
    review = Review(own_loss, *table.held_out(), floor=floor, rate=fetch(rate))

    def finish(state: Progress, _: dict, diverged: Array) -> Any:
        return _result(table, review, fetch(state), traits, valid, diverged, max_steps)

    fit: Any = repeat(
        Step(own_loss, batch_size, 3 * every // 2),
        review(state)[0],
        (table.table, table.samplers),
        steps=max_steps,
        title="fit_network",
        finish=finish,
        plan=Plan(every, review),
        open_ended=True,
    )
    _explain(fit, max_steps)
    return without_derivative(fit, _NO_DERIVATIVE)


def _refusing_derivatives(array: Any) -> Any:
    return without_derivative(array, _NO_DERIVATIVE) if isinstance(array, jax.Array) else array


def _read_loss(function: Loss) -> StaticLoss:
    loss = StaticLoss("loss", function)
    loss.require_scores()
    if bound := next(filter(loss.binds, ("groups", "weights", "where")), None):
        raise ValueError(
            f"`loss` has fixed `{bound}`, but a batch holds shuffled rows. Give `weights` and "
            "`where` to the fit. For `groups`, use `training.train` with an `Embedding`."
        )
    return loss


def _schedule(rows: int, members: Any, batch_size: Any, most: Any) -> tuple[int, int, int, int]:
    """These three options, checked or chosen, and the steps between two reviews."""
    members = (8 if rows < 4000 else 4) if members is None else members
    batch_size = (
        min(max(2 ** (rows.bit_length() - 3), 32), 256) if batch_size is None else batch_size
    )
    batch_size = check_count("batch_size", batch_size, least=2, most=_MOST_BATCH)
    if most is None:
        most = min(8192 * math.ceil(100 * rows / batch_size / 8192), _MOST_STEPS)
    most = check_count("max_steps", most, most=_MOST_STEPS)
    every = min(max(16, round(rows**0.5 / 3)), most)
    return check_count("members", members, most=_MOST_MEMBERS), batch_size, most, every


def _result(
    table: Embedded,
    review: Review,
    state: Progress,
    traits: LossTraits,
    valid: Any,
    diverged: Array,
    most: int,
) -> Fit[TableNetwork]:
    reason = first_reason(
        valid,
        (fetch(diverged) | ~(state.least < np.inf), Reason.DIVERGED),
        (state.least < review.floor, Reason.RAN_AWAY),
        (review.is_over(state) & review.has_stalled(state), Reason.STALLED),
        (review.is_over(state), Reason.CONVERGED),
        (state.steps == most, Reason.MAX_STEPS),
        otherwise=Reason.INTERRUPTED,
    )
    with np.errstate(all="ignore"):
        line = _calibration(review.scores(state.best, state), review, table.repeats, fetch(traits))
    best = state.training.learner.network.apply.shapes.members(nan_unless(state.best, valid))
    model = table.as_model(best, to_device(line))
    return make_fit(model, reason, state.best_step, nan_unless(state.least, valid))


def _calibration(scores: Array, review: Review, repeats: float, traits: LossTraits) -> Calibration:
    """From each member's `scores` of its held-out rows, among which a row `repeats` so often."""
    labels, weights = fetch((review.labels, review.weights))
    xp = namespace(scores, labels, weights, traits)
    weights = xp.ones_like(scores) if weights is None else weights
    # Under a loss that only ranks, each member's scores drift by an amount of their own.
    levels = (weights * scores).sum(axis=0) / xp.maximum(weights.sum(axis=0), 1e-30)
    scores = scores - xp.where(traits.ranks_only, levels - levels.mean(), 0)[None]
    free = move(traits._replace(is_log_loss=np.zeros((), bool)), xp)
    line = fit_calibration(scores.ravel(), labels.ravel(), weights.ravel(), free)

    # After the log loss the scores are nearly log-odds, which few rows should hardly correct.
    rarer = xp.minimum(*(xp.where(weights > 0, each, 0).sum() for each in (labels, 1 - labels)))
    trust = xp.where(traits.is_log_loss, rarer / (rarer + _DOUBT * repeats), 1)
    slope, intercept = (xp.where(trust > 0, a, 0) for a in (line.slope - 1, line.intercept))
    return dataclasses.replace(line, slope=1 + trust * slope, intercept=trust * intercept)


def _explain(fit: Fit[TableNetwork], most: int) -> None:
    reason = known_or(fit.reason, None)
    if reason == Reason.MAX_STEPS:
        warn_unconverged(
            f"The held-out loss had not settled by step {most:,}. Raise `max_steps` or `rate`."
        )
    if reason == Reason.STALLED:
        warn_unconverged(
            "fit_network does no better on held-out rows than before training. The rows may be too "
            "few, or say nothing of the labels; try `fit_logistic`. Or `rate` may be far too high "
            "or low, or `loss` have no gradient."
        )
    if reason == Reason.RAN_AWAY:
        warn_unconverged(f"fit_network ran away: on held-out rows {RAN_AWAY}")
    if reason == Reason.DIVERGED:
        warn_unconverged(
            "fit_network diverged: the loss or a parameter turned non-finite. The best model "
            "before that is returned. Lower `rate`, or check that `loss` is finite for any score."
        )
