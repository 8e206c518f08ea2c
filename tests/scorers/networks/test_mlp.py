import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from jaxclf._core.backend import aligned_zeros
from jaxclf.scorers import init_mlp
from jaxclf.training import Network
from tests.support import assert_close, ci

KEY = jax.random.key(0)


def test_the_three_faces_match_numpy():
    model = jax.tree.map(lambda leaf: leaf + 0.1, init_mlp(KEY, inputs=3, hidden=5))
    x = np.random.default_rng(0).integers(-3, 3, (7, 3))
    (first, last), (shift, intercept) = jax.device_get((model.weights, model.biases))
    scores = np.maximum(x @ first + shift, 0) @ last + intercept
    assert_close(model(pd.DataFrame(x)), scores, 1e-5)
    assert_close(model.predict_proba(x), expit(scores), 1e-5)
    np.testing.assert_array_equal(model.predict(x), scores > 0)


def test_a_table_of_many_tiles_is_scored_as_a_whole(engine):
    model = init_mlp(KEY, inputs=3, hidden=1000, outputs=2, activation="tanh")
    x = np.random.default_rng(0).normal(size=(7, 701, 3))
    first, last = jax.device_get(model.weights)
    assert_close(model(x), np.tanh(x @ first) @ last, 1e-5)
    assert model(x[:, :0]).shape == (7, 0, 2)
    assert model(x[0, 0]).shape == (2,)


def test_a_float64_network_scores_while_x64_is_off():
    model, x = init_mlp(KEY, inputs=3), np.ones((2, 3), np.float32)
    wide = jax.tree.map(lambda leaf: np.asarray(leaf, float), model)
    assert_close(wide(jax.device_put(x)), model(x), 1e-5)
    assert jax.eval_shape(lambda x: wide(x), x).dtype == np.float32


def test_weights_have_variance_one_over_fan_in():
    model = init_mlp(KEY, inputs=400, hidden=(100,), outputs=50)
    assert_close([w.var() * len(w) for w in model.weights], [1, 1], 0.05)
    assert model(np.zeros((2, 400))).shape == (2, 50)


def test_bad_input_gets_a_clear_error():
    with pytest.raises(ValueError, match="3 columns"):
        init_mlp(KEY, inputs=3)(np.zeros((2, 4)))
    with pytest.raises(ValueError, match="holds nan"):
        init_mlp(KEY, inputs=1)([[np.nan]])
    with pytest.raises(ValueError, match="`hidden`"):
        init_mlp(KEY, inputs=3, hidden=(4, 0))
    with pytest.raises(ValueError, match="`activation`"):
        init_mlp(KEY, inputs=3, activation="swish")


@pytest.mark.parametrize(
    ("wrap", "count", "hidden"),
    [ci(True, 100_000, 16), pytest.param(False, 500_000, (64, 64), marks=pytest.mark.release)],
)
def test_the_caller_may_refill_its_rows_as_soon_as_the_call_returns(wrap, count, hidden):
    mlp = init_mlp(KEY, inputs=8, hidden=hidden)
    model = Network(apply=lambda p, s, x, **_: (p(x), s), params=mlp) if wrap else mlp
    rows = np.random.default_rng(0).normal(size=(count, 8)).astype(np.float32)
    expected, buffer = np.asarray(model(rows)), aligned_zeros(rows.shape, rows.dtype)
    for x in buffer, rows.copy():
        x[:] = rows
        scores = model(x)
        x[::-1] = 0
        np.testing.assert_array_equal(scores, expected)
