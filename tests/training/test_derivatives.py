"""A derivative through training equals finite differences in float64, or is refused."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxclf import gan, losses, metrics, scorers, training

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = RNG.normal(size=(40, 2))
LABELS = RNG.logistic(size=40) < X[:, 0]
WEIGHTS = RNG.uniform(0.5, 2, 40)
SOFT = partial(losses.logistic_loss, soft=True)


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        yield


def assert_right(function, **arguments):
    """Along a random direction in each argument. It points upwards, so a weight may be 0."""
    both = jax.jit(jax.value_and_grad(lambda arguments: function(**arguments)))
    value, gradient = both(arguments)
    for name, at in arguments.items():
        along = RNG.uniform(size=np.shape(at))
        near, far = (both(arguments | {name: at + step * along})[0] for step in (1e-7, 2e-7))
        expected = (4 * near - 3 * value - far) / 2e-7
        assert abs(expected) > 1e-6, name
        np.testing.assert_allclose(np.sum(gradient[name] * along), expected, 2e-3, err_msg=name)


def run(x=X, labels=LABELS, rate=0.3, start=0.1, **options):
    model = scorers.Linear(coef=start * jnp.ones(2), intercept=jnp.zeros(()))
    options = {"loss": SOFT, "optimizer": optax.sgd(rate), "steps": 4} | options
    return training.train(KEY, model, x, labels, **options)


@pytest.mark.ci
def test_minibatches_in_the_weights_of_their_loss():
    def outcome(own):
        return run(per_row={"weights": own}, batch_size=8).state.model(X[:3]).sum()

    assert_right(outcome, own=WEIGHTS)


@pytest.mark.release
def test_minibatches_that_stop_early_in_all_else():
    def outcome(own, held_out, **options):
        options |= {"validation": (held_out, LABELS), "validate_every": 1, "patience": 1}
        result = run(per_row={"weights": own}, batch_size=8, steps=130, **options)
        return result.model.predict_proba(X[:3]).sum() + result.history["validation_loss"][0]

    assert_right(
        outcome, own=WEIGHTS, held_out=X, x=X, labels=0.1 + 0.8 * LABELS, rate=0.3, start=0.1
    )


@pytest.mark.ci
def test_full_batches_in_weights_of_which_some_are_0():
    assert_right(
        lambda weights: run(weights=weights).model.predict_proba(X[:3]).sum(),
        weights=WEIGHTS * (X[:, 1] > 0),
    )


@pytest.mark.release
def test_the_calibration_of_many_rows_in_their_weights():
    x, labels = np.tile(X, (900, 1)), np.tile(LABELS, 900)

    def outcome(weights):
        return run(x, labels, weights=weights, loss=losses.hinge_loss).model.predict_proba(X[0])

    assert (jax.jit(jax.grad(outcome))(np.ones(len(x))) != 0).all()
    assert_right(lambda shared: outcome(jnp.tile(shared, 900)), shared=WEIGHTS)


@pytest.mark.parametrize(("name", "at"), [("weights", WEIGHTS), ("positive_share", 0.5)])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_what_only_decides_the_draws_is_refused(name, at, wrap):
    def outcome(value, rate):
        return run(batch_size=8, rate=rate, **{name: value}).model.coef[0]

    with pytest.raises(ValueError, match=f"`{name}` decides which rows are drawn"):
        jax.eval_shape(jax.grad(wrap(outcome)), at, 0.3)
    jax.eval_shape(jax.grad(wrap(outcome), 1), at, 0.3)


def test_a_stream_is_refused():
    def outcome(weights):
        model, options = run(steps=0).model, {"loss": SOFT, "optimizer": optax.sgd(0.1)}
        return training.train_stream(KEY, model, [(X, LABELS, weights)], **options).losses[0]

    with pytest.raises(ValueError, match="cannot be traced"):
        jax.eval_shape(jax.grad(outcome), WEIGHTS)


@pytest.mark.release
@pytest.mark.parametrize(("fit", "option"), [(scorers.fit_logistic, "l2"), (run, "rate")])
def test_a_study(fit, option):
    def outcome(x, weights, values):
        options = {"folds": np.arange(40) % 2 == np.arange(2)[:, None], "grid": {option: values}}
        study = training.cross_validate(
            fit, x, LABELS, metric=metrics.log_loss, weights=weights, **options
        )
        return study.metrics.sum() + study.scores[:, 0].sum()

    assert_right(outcome, x=X, weights=WEIGHTS, values=np.array([0.3, 0.6]))


@pytest.mark.release
@pytest.mark.parametrize("shape", [(2,), (8, 8)])
def test_a_gan(shape):
    start, x = gan.init_gan(KEY, shape=shape, width=2), RNG.normal(size=(12, *shape))

    def outcome(x, rate, **options):
        options |= dict.fromkeys(
            ("generator_optimizer", "discriminator_optimizer"), optax.sgd(rate)
        )
        result = gan.train_gan(KEY, start, x, steps=3, batch_size=4, **options)
        # Samples of images refuse a derivative in their prior.
        return result.losses.sum() + (result.model.sample(KEY, 3).sum() if len(shape) == 1 else 0)

    of_samples = {"average": 0.05} if len(shape) == 1 else {}
    assert_right(outcome, x=x, rate=0.003, r1=0.2, r2=0.0, **of_samples)
