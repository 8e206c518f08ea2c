import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from jaxclf.scorers import init_mlp
from tests.support import assert_close

KEY = jax.random.key(0)


def test_the_three_faces_match_numpy():
    model = jax.tree.map(lambda leaf: leaf + 0.1, init_mlp(KEY, inputs=3, hidden=5))
    x = np.random.default_rng(0).integers(-3, 3, (7, 3))
    (first, last), (shift, intercept) = jax.device_get((model.weights, model.biases))
    scores = np.maximum(x @ first + shift, 0) @ last + intercept
    assert_close(model(pd.DataFrame(x)), scores, 1e-5)
    assert_close(model.predict_proba(x), expit(scores), 1e-5)
    np.testing.assert_array_equal(model.predict(x), scores > 0)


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
