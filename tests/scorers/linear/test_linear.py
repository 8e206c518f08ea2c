import jax
import numpy as np
import pytest
from scipy.special import expit

from jaxclf.scorers import Linear
from tests.support import assert_close, call

MODEL = Linear(coef=np.array([2, -1], np.float32), intercept=np.float32(1))
X = np.array([[1, 1], [0, 1], [-1, 0]])


def test_the_three_faces(traced):
    assert_close(call(MODEL, X, traced=traced), np.array([2, 0, -1]))
    assert_close(call(MODEL.predict_proba, X, traced=traced), expit([2, 0, -1]))
    assert call(MODEL.predict, X, traced=traced).tolist() == [True, False, False]
    assert call(MODEL.predict, X, probability_threshold=0.4, traced=traced).tolist() == [
        True,
        True,
        False,
    ]


def test_a_stack_of_models_scores_like_vmap(traced):
    stack = jax.tree.map(lambda leaf: np.stack([leaf, 2 * leaf]), MODEL)
    assert_close(call(stack, X, traced=traced), jax.vmap(lambda model: model(X))(stack))


def test_bad_input_is_explained():
    with pytest.raises(ValueError, match="the model's 2 columns"):
        MODEL(np.zeros((4, 3)))
    with pytest.raises(ValueError, match="nan in row 0, column 1"):
        MODEL([[0, np.nan]])
    with pytest.raises(ValueError, match="a probability"):
        MODEL.predict(X, probability_threshold=-2)
    assert np.isnan(call(MODEL, [[0, np.inf]], traced=True)).all()
