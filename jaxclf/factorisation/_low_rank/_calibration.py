"""Weak negatives have an arbitrary weight, so the scores need a shift to become log-odds."""

import numpy as np

from jaxclf._core.backend import dot, fori_loop, indexed, namespace, program
from jaxclf._core.base import Array, sigmoid
from jaxclf.factorisation._low_rank._model import LowRank
from jaxclf.factorisation._responses import Triples

_CELLS, _FEWEST_ROWS = 2**18, 16
_STEPS = 10


@program()
def shift_to_density(model: LowRank, responses: Triples) -> Array:
    """With this added, the mean probability of a sample of rows is their share of positives."""
    xp, (u, row_biases), (v, column_biases) = (
        namespace(responses),
        model._row_terms(),
        model._column_terms(),
    )
    count = min(len(u), max(_FEWEST_ROWS, _CELLS // len(v)))
    rows = np.linspace(0, len(u) - 1, count).astype(np.int32)
    scores = dot(u[rows], v.T) + row_biases[rows, None] + column_biases[None]
    held = indexed(xp.zeros_like(row_biases))[responses.rows].add(
        (responses.signed > 0).astype(u.dtype)
    )
    # Half a cell of each class keeps the shift finite.
    share = (xp.minimum(held[rows], len(v)).sum() + 0.5) / (scores.size + 1.0)

    def newton_step(_: Array, shift: Array) -> Array:
        """On the log-odds of the mean, which are nearly linear in the shift."""
        chances = sigmoid(scores + shift)
        mean, slope = chances.mean(), (chances * (1 - chances)).mean()
        gap = xp.log(share / (1 - share) * (1 - mean) / mean)
        return shift + xp.clip(gap * mean * (1 - mean) / slope, -3, 3)

    return fori_loop(0, _STEPS, newton_step, xp.zeros((), scores.dtype))
