"""Every fit says why it stopped, under `jit` too."""

import contextlib
from functools import partial

import jax
import numpy as np
import pytest

from jaxclf import ConvergenceWarning, Reason, decisions, factorisation, losses, scorers

X = np.float32(np.sin(np.arange(48).reshape(24, 2) ** 2))
MIXED, PARTED = np.arange(24) % 3 == 0, X[:, 0] > 0
CELLS, SHAPE = (np.arange(24) // 4, np.arange(24) % 4), (6, 4)


def low_rank(labels, **options):
    key = jax.random.key(0)
    return factorisation.fit_low_rank(key, *CELLS, labels, shape=SHAPE, rank=1, l2=1, **options)


FITS = {
    "logistic": partial(scorers.fit_logistic, X),
    "linear": partial(scorers.fit_linear, X, loss=losses.logistic_loss),
    "knn": partial(scorers.fit_knn, X, k=3),
    "tree": partial(scorers.fit_tree, X, max_depth=2),
    "platt": partial(decisions.fit_platt, X[:, 0]),
    "isotonic": partial(decisions.fit_isotonic, X[:, 0]),
    "low_rank": low_rank,
    "item_response": partial(factorisation.fit_item_response, *CELLS, shape=SHAPE),
}


@pytest.mark.parametrize("name", FITS)
def test_a_good_fit_converged_and_a_bad_label_is_invalid(name, traced):
    fit = jax.jit(FITS[name]) if traced else FITS[name]
    good = fit(np.int32(MIXED))
    assert good.converged
    assert good.reason == Reason.CONVERGED
    assert (good.reason.dtype, good.reason.shape) == (np.int32, ())
    if traced:
        bad = fit(7 * np.int32(MIXED))
        assert not bad.converged
        assert bad.reason == Reason.INVALID_INPUT
    else:
        with pytest.raises(ValueError, match="`labels` holds 7"):
            fit(7 * MIXED)


@pytest.mark.parametrize(
    ("name", "labels", "options", "reason"),
    [
        ("logistic", MIXED, {"max_steps": 1}, Reason.MAX_STEPS),
        ("logistic", PARTED, {"l2": 0}, Reason.SEPARATION),
        ("linear", MIXED, {"max_steps": 1}, Reason.MAX_STEPS),
        ("linear", PARTED, {"l2": 0}, Reason.SEPARATION),
        ("low_rank", MIXED, {"max_steps": 1}, Reason.MAX_STEPS),
        ("low_rank", MIXED | True, {}, Reason.SEPARATION),
        ("item_response", MIXED, {"max_steps": 1}, Reason.MAX_STEPS),
        ("item_response", MIXED | (CELLS[1] == 0), {"l2": 0}, Reason.SEPARATION),
        ("item_response", MIXED, {"l2": 0, "where": CELLS[0] == CELLS[1]}, Reason.UNIDENTIFIED),
    ],
)
def test_a_failure_is_named(name, labels, options, reason, traced):
    fit = partial(FITS[name], **options)
    with contextlib.nullcontext() if traced else pytest.warns(ConvergenceWarning):
        result = (jax.jit(fit) if traced else fit)(labels)
    assert not result.converged
    assert result.reason == reason


def test_scores_that_float32_cannot_hold_are_put_down_to_rounding():
    fit = jax.jit(lambda x: scorers.fit_logistic(x, PARTED, l2=1e-3))(X + 1e6)
    assert fit.reason == Reason.ROUNDING
