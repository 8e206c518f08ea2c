"""A linear model's Shapley values."""

import dataclasses
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from jaxclf import Encoder, scorers
from tests.support import assert_close

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"age": RNG.normal(3, 1, 40), "job": RNG.choice(list("abcd"), 40)})
FRAME = FRAME.assign(same="all", pets=RNG.integers(0, 3, 40))
MODEL = scorers.Linear(coef=RNG.normal(size=5), intercept=np.array(0.5), encoder=Encoder(FRAME))
X = MODEL.encoder(FRAME)


def brute_force(row, background):
    """Over every order of the frame's columns, each taking the row's value in turn."""
    orders, values = list(itertools.permutations(FRAME.columns)), dict.fromkeys(FRAME.columns, 0.0)
    for order in orders:
        mixed, last = background, np.mean(np.asarray(MODEL(background)))
        for name in order:
            mixed = mixed.assign(**{name: row[name]})
            now = np.mean(np.asarray(MODEL(mixed)))
            values[name], last = values[name] + (now - last) / len(orders), now
    return np.array([*values.values(), np.mean(np.asarray(MODEL(background)))])


def test_they_are_the_shapley_values_of_the_users_columns():
    row, zero = FRAME.iloc[1], pd.DataFrame({"age": [0.0], "job": "a", "same": "all", "pets": 0})
    assert_close(MODEL.contributions(row), brute_force(row, zero), 1e-5)
    assert_close(MODEL.contributions(FRAME, background=FRAME)[1], brute_force(row, FRAME), 1e-5)


def test_every_form_of_rows_and_a_stack_agree(traced):
    wrap = jax.jit if traced else lambda function: function
    expected = np.asarray(MODEL.contributions(FRAME, background=FRAME[:9]))
    stack = jax.tree.map(lambda leaf: np.stack([leaf, -leaf]), MODEL)

    def forms(stack, x):
        return (
            stack.contributions(x.reshape(4, 10, 5), background=x[:9]).reshape(2, 40, 5),
            stack.contributions(csr_array(X), background=csr_array(X[:9])),
            stack.contributions(csr_array(X), background=x[:9]),
        )

    assert_close(wrap(forms)(stack, X), [np.stack([expected, -expected])] * 3, 1e-5)
    sparse = dataclasses.replace(MODEL, encoder=Encoder(FRAME, sparse=True))
    assert_close(sparse.contributions(FRAME).sum(axis=1), MODEL(FRAME), 1e-5)


@pytest.mark.parametrize("form", [np.array, csr_array])
def test_timestamps_keep_their_digits_beside_a_background(form):
    x = np.column_stack([1.7e9 + np.arange(40.0), X[:, 0]])
    model = scorers.fit_logistic(x, RNG.normal(20, 9, 40) < np.arange(40)).model
    parts = np.asarray(model.contributions(form(x), background=form(x)))
    assert_close(parts[:, 0], float(model.coef[0]) * (np.arange(40) - 19.5), 1e-5)
    assert_close(parts.sum(axis=1), model(x), 1e-5)


def test_bad_rows_are_refused_by_name():
    for background in X[:0], X[:, :2], X * np.nan, csr_array(X * np.nan), FRAME[["age"]]:
        with pytest.raises(ValueError, match="`background`"):
            MODEL.contributions(X, background=background)
    with pytest.raises(ValueError, match="`x` holds nan"):
        MODEL.contributions(X * np.nan)
    assert MODEL.contributions(X[:0]).shape == (0, 5)
    single = scorers.Linear(coef=np.array([2.0]), intercept=1.0)
    assert_close(single.contributions([1, 3], background=[0, 2]), np.array([[0, 3], [4, 3]]))
