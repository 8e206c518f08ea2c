import jax
import numpy as np
import pytest
from scipy.special import expit

import jaxclf
from jaxclf.decisions import fit_platt
from jaxclf.scorers import Linear, fit_logistic, logistic_path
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


@pytest.mark.parametrize(
    "fit",
    [
        lambda *data, **offset: fit_logistic(*data, **offset).model,
        lambda *data, **offset: logistic_path(*data, count=2, **offset).model(1),
    ],
)
def test_a_probability_needs_the_offset_of_its_fit(fit, tmp_path):
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=(500, 2)), rng.normal(-3, 0.5, 500)
    labels = rng.random(500) < expit(x[:, 0] + offset)
    jaxclf.save(tmp_path / "model", fit(x, labels, offset=offset))
    model = jaxclf.load(tmp_path / "model")
    for face in model.predict_proba, model.predict:
        with pytest.raises(ValueError, match="as `offset=`"):
            face(x)
    scores = x @ np.asarray(model.coef) + float(model.intercept)
    assert_close((model(x), model(x, offset=offset)), (scores, scores + offset), 1e-5)
    assert_close(np.asarray(model.predict_proba(x, offset=offset)).mean(), labels.mean(), 1e-4)
    np.testing.assert_array_equal(model.predict(x, offset=offset), scores + offset > 0)
    np.testing.assert_array_equal(model.predict(x, score_threshold=1.0), scores > 1)
    for bad, message in (offset[:9], r"shape \(500,\)"), (offset * np.nan, "holds nan"):
        with pytest.raises(ValueError, match=message):
            model(x, offset=bad)


SECONDS = np.random.default_rng(0).normal(0, 100, 400)
LATE = np.random.default_rng(1).random(400) < expit(SECONDS / 50)


@pytest.mark.parametrize("fit", [fit_logistic, fit_platt])
def test_timestamps_are_never_scored_wrongly(fit, traced):
    x, centred = 1.7e9 + SECONDS, fit(SECONDS, LATE).model
    model = fit(x, LATE).model
    assert_close(model(x), centred(SECONDS), 1e-4)
    with pytest.raises(ValueError, match="float32 would spoil"):
        jax.device_put(model)(x)
    if traced:
        assert_close(jax.jit(centred)(SECONDS), model(x), 1e-4)
        assert np.isnan(jax.jit(model)(x)).all()
        assert np.isnan(jax.jit(lambda model: model(x))(model)).all()
        assert np.isnan(jax.jit(lambda model, x: model.predict_proba(x))(model, x)).all()


@pytest.mark.ci
def test_two_timestamps_that_cancel_give_nan_and_those_far_apart_are_right():
    x = 1.7e9 + np.column_stack([1e3 * SECONDS[::-1], 1e3 * SECONDS[::-1] + SECONDS])
    assert np.isnan(jax.jit(fit_logistic(x, LATE).model)(x)).all()
    model = fit_logistic(years := 1.7e9 + 1e5 * SECONDS, LATE).model
    assert_close(jax.jit(model)(years), model(years), 1e-3)
    assert not jax.jit(fit_platt)(1.7e9 + SECONDS, LATE).converged
