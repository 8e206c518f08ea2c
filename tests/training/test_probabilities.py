"""A trained model's probabilities are calibrated, whatever its loss and its batches."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from scipy.special import expit
from sklearn.metrics import log_loss

import jaxclf
from jaxclf import decisions, losses, metrics
from jaxclf.scorers import Linear, fit_linear, fit_logistic, init_mlp
from jaxclf.training import Network, train, train_stream
from tests.support import assert_close, ci, logistic_peer
from tests.training.networks import assert_same

KEY, ADAM, RNG = jax.random.key(0), optax.adam(0.03), np.random.default_rng(0)
ALL = RNG.normal(size=(80_000, 4)).astype(np.float32)
TRUTH = expit(ALL @ [1.5, -1, 0.5, 0] - 4.6)
OUTCOMES = RNG.random(len(ALL)) < TRUTH
X, LABELS, NEW, NEW_LABELS = ALL[:4000], OUTCOMES[:4000], ALL[4000:], OUTCOMES[4000:]
LINE = Linear(coef=jnp.zeros(4), intercept=jnp.zeros(()))
MLP = init_mlp(KEY, inputs=4, hidden=4)
NETWORK = Network(apply=lambda coef, state, x, **_: (x @ coef + 2, state), params=jnp.zeros(4))
SVM = {"loss": losses.hinge_loss, "optimizer": ADAM}
run = partial(train, KEY, x=X, labels=LABELS, steps=300, batch_size=128, positive_share=0.5, **SVM)
stream = partial(train_stream, KEY, **SVM)


def balanced(scores, labels):
    return jnp.mean((1 + 23 * labels) * jax.nn.softplus(scores * (1 - 2 * labels)))


def batches(count, rows=slice(None)):
    x, labels = (each[rows][: 128 * count] for each in (ALL, OUTCOMES))
    return list(zip(x.reshape(count, 128, 4), labels.reshape(count, 128), strict=True))


def assert_calibrated(model):
    assert_close(np.asarray(model.predict_proba(X)).mean() / LABELS.mean(), 1, 1e-3)
    assert log_loss(NEW_LABELS, model.predict_proba(NEW)) < 1.05 * log_loss(
        NEW_LABELS, TRUTH[4000:]
    )


@pytest.mark.parametrize("loss", [balanced, ci(losses.auc_loss), ci(losses.focal_loss)])
def test_a_linear_fit_under_any_loss(loss):
    model = fit_linear(X, LABELS, loss=loss).model
    assert_calibrated(model)
    assert_close(model(X), X @ model.coef + model.intercept, 1e-5)
    scores = np.asarray(model(X), float)[:, None]
    peer = logistic_peer(1e-9).fit(scores, LABELS)
    assert_close(model.predict_proba(X), peer.predict_proba(scores)[:, 1], 0.01)
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X) > 0.5)


@pytest.mark.ci
def test_the_log_loss_keeps_its_own_shrunken_slope():
    model = fit_linear(X[:400], LABELS[:400], loss=losses.logistic_loss, l2=30).model
    expected = fit_logistic(X[:400], LABELS[:400], l2=30).model
    assert_close(model.predict_proba(X), expected.predict_proba(X), 1e-4)


def test_an_svm_decides_by_its_sign_unless_given_a_probability():
    model = run(LINE).model
    by_sign, by_probability = np.asarray(model(X)) > 0, np.asarray(model.predict_proba(X)) > 0.5
    assert by_sign.sum() > 5 * by_probability.sum() > 0
    np.testing.assert_array_equal(model.predict(X), by_sign)
    np.testing.assert_array_equal(model.predict(X, probability_threshold=0.5), by_probability)


@pytest.mark.release
def test_a_stack_of_fits_is_calibrated_by_its_weights():
    x, labels, weights = X[:500], LABELS[:500], RNG.integers(0, 3, (2, 500)).astype(np.float32)
    fit = jax.jit(jax.vmap(lambda w: fit_linear(x, labels, loss=losses.hinge_loss, weights=w)))
    models = fit(weights).model
    assert_close((weights * models.predict_proba(x)).sum(axis=1), weights @ labels, 1e-2)
    np.testing.assert_array_equal(jax.jit(lambda m: m.predict(x))(models), models(x) > 0)


@pytest.mark.parametrize(
    ("model", "loss"),
    [(LINE, losses.hinge_loss), ci(MLP, losses.logistic_loss), ci(NETWORK, losses.auc_loss)],
)
def test_training_on_balanced_batches(model, loss):
    assert_calibrated(run(model, loss=loss, steps=1000).model)


@pytest.mark.ci
def test_many_rows_are_sampled_and_a_traced_run_agrees():
    training = partial(run, LINE, x=ALL, steps=50)
    for result in training(labels=OUTCOMES), jax.jit(lambda y: training(labels=y))(OUTCOMES):
        assert_close(np.asarray(result.model.predict_proba(ALL)).mean() / OUTCOMES.mean(), 1, 0.02)


@pytest.mark.ci
def test_each_label_has_its_own_calibration():
    labels, known = np.stack([LABELS, X[:, 3] > 0.5], axis=1), RNG.random((4000, 2)) < 0.8
    model = init_mlp(KEY, inputs=4, hidden=(), outputs=2)
    model = run(model, labels=labels, where=known, positive_share=None).model
    found = np.sum(np.asarray(model.predict_proba(X)), axis=0, where=known)
    assert_close(found, (labels & known).sum(axis=0), 1e-3)


@pytest.mark.ci
def test_rows_that_only_augment_can_shape_for_the_model():
    wide, crop = np.hstack([X, X]), lambda key, x: x[:, :4]
    assert_calibrated(run(LINE, x=wide, augment=crop).model)


@pytest.mark.release
def test_probabilities_can_be_differentiated_through_a_run():
    def probability(rate):
        options = {"loss": balanced, "optimizer": optax.sgd(rate), "steps": 3, "batch_size": None}
        return run(LINE, positive_share=None, **options).model.predict_proba(X[:9]).sum()

    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        value = jax.jit(probability)
        assert_close(jax.grad(probability)(1.0), (value(1.01) - value(0.99)) / 0.02, 2e-4)


def test_a_calibrated_model_trains_on_resumes_and_saves(tmp_path):
    first = run(LINE, steps=100)
    jaxclf.save(tmp_path / "run", first)
    loaded = jaxclf.load(tmp_path / "run", like=run(LINE, steps=0))
    assert_same(loaded.model.predict_proba(X), first.model.predict_proba(X))
    assert_same(run(loaded.model, steps=200, state=loaded.state).model, run(LINE).model)
    bare = dataclasses.replace(first.model, calibration=None)
    assert_same(run(first.model).model, run(bare).model)


@pytest.mark.ci
def test_a_mask_may_be_laid_over_a_calibrated_model():
    model = run(LINE).model
    frozen = optax.masked(optax.set_to_zero(), jax.tree.map(lambda leaf: leaf.ndim > 0, model))
    trained = run(model, optimizer=optax.chain(ADAM, frozen)).model
    assert_same(trained.coef, model.coef)
    assert_calibrated(trained)


@pytest.mark.ci
def test_a_network_loads_into_its_untrained_self_with_its_calibration(tmp_path):
    model = run(NETWORK, loss=losses.auc_loss).model
    jaxclf.save(tmp_path / "model", model)
    assert_same(jaxclf.load(tmp_path / "model", like=NETWORK), model)


@pytest.mark.ci
def test_validation_gets_the_models_probabilities():
    options = {"validation": (NEW[:999], NEW_LABELS[:999]), "metrics": {"log": metrics.log_loss}}
    result = run(LINE, validation_loss=metrics.log_loss, **options)
    expected = log_loss(NEW_LABELS[:999], result.model.predict_proba(NEW[:999]))
    assert_close([result.history[name][-1] for name in ("log", "validation_loss")], [expected] * 2)
    plain = Partial(lambda model, x: model(x), LINE)
    assert_close(run(plain, **options).history["log"][-1], expected, 1e-4)


def test_a_stream_of_other_shares_is_calibrated_on_its_validation_rows():
    rows = np.stack([np.flatnonzero(each)[:3000] for each in (OUTCOMES, ~OUTCOMES)], axis=1).ravel()
    assert_calibrated(stream(LINE, batches(40, rows) * 5, validation=(X, LABELS)).model)


def test_a_stream_keeps_no_rows_and_so_has_no_probabilities_until_the_advice_is_taken():
    given = batches(40)
    result = stream(LINE, given)
    model = result.model
    assert max(leaf.size for leaf in jax.tree.leaves(result.state)) <= 4
    np.testing.assert_array_equal(model.predict(X), np.asarray(model(X)) > 0)
    with pytest.raises(ValueError, match=r"not log-odds.*`validation=`.*fit_platt"):
        model.predict_proba(X)
    mended = stream(LINE, given, validation=(X, LABELS)).model.predict_proba(X)
    platt = decisions.fit_platt(model(X), LABELS).model.predict_proba(model(X))
    assert_close([np.asarray(each).mean() for each in (mended, platt)], [LABELS.mean()] * 2, 1e-3)


@pytest.mark.ci
def test_a_stream_under_the_log_loss_needs_no_rows_for_its_probabilities():
    model = stream(LINE, batches(600), loss=losses.logistic_loss).model
    assert_close(np.asarray(model.predict_proba(ALL)).mean() / OUTCOMES.mean(), 1, 0.15)
