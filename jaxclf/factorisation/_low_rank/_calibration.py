"""Weak negatives have an arbitrary weight, so the scores need a shift to become log-odds."""

import dataclasses

import numpy as np

from jaxclf._core.backend import dot, indexed, namespace, program
from jaxclf._core.base import Array, sigmoid
from jaxclf.factorisation._cell_model import newton
from jaxclf.factorisation._low_rank._model import LowRank
from jaxclf.factorisation._responses import Triples

_CELLS, _FEWEST_ROWS = 2**18, 16


@program()
def calibrated(model: LowRank, responses: Triples) -> LowRank:
    """With a shift that makes the mean probability of a sample of rows their share of positives."""
    xp = namespace(responses)
    (u, row_biases), (v, column_biases) = model._row_terms(), model._column_terms()
    count = min(len(u), max(_FEWEST_ROWS, _CELLS // len(v)))
    rows = np.linspace(0, len(u) - 1, count).astype(np.int32)
    scores = dot(u[rows], v.T) + row_biases[rows, None] + column_biases[None]
    held = indexed(xp.zeros_like(row_biases))[responses.rows].add(
        (responses.signed > 0).astype(u.dtype)
    )
    # Half a cell of each class keeps the shift finite.
    share = (xp.minimum(held[rows], len(v)).sum() + 0.5) / (scores.size + 1.0)

    def newton_move(shift: Array) -> tuple[Array, Array]:
        """On the log-odds of the mean, which are nearly linear in the shift."""
        chances = sigmoid(scores + shift)
        mean, slope = chances.mean(keepdims=True), (chances * (1 - chances)).mean()
        move = xp.log(share / (1 - share) * (1 - mean) / mean) * mean * (1 - mean) / slope
        return move, abs(move[0])

    shift = newton(newton_move, xp.zeros((1, 1), scores.dtype))[0, 0]
    return dataclasses.replace(model, probability_shift=shift)
