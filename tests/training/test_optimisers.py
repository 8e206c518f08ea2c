"""optax's optimisers do in the loop what their own docs say."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from optax.contrib import schedule_free_adamw, schedule_free_eval_params

from jaxclf import ConvergenceWarning, gan, losses
from jaxclf.scorers import init_mlp
from jaxclf.training import Network, train, train_stream
from tests.support import assert_close, ci
from tests.training.networks import ADAM, KEY, LABELS, MODELS, X, assert_same, batches_of

pytestmark = pytest.mark.usefixtures("lenient")
LINE, FREE = Partial(lambda coef, x: x @ coef, jnp.zeros(4)), schedule_free_adamw(0.1)
GUARDED = optax.apply_if_finite(ADAM, 2)
run = partial(train, KEY, x=X, labels=LABELS, loss=losses.logistic_loss, steps=10)
stream = partial(train_stream, KEY, loss=losses.logistic_loss)


@pytest.mark.parametrize(
    "optimizer", [ci(FREE), ci(optax.chain(optax.clip(1e9), optax.partition({0: FREE}, 0)))]
)
def test_a_schedule_free_optimiser_gives_its_evaluation_weights(optimizer):
    @jax.jit
    def step(coef, state):
        gradient = jax.grad(lambda coef: jax.nn.softplus(X @ coef * (1 - 2 * LABELS)).mean())(coef)
        updates, state = FREE.update(gradient, state, coef)
        return coef + updates, state

    coef, state = LINE.args[0], FREE.init(LINE.args[0])
    for _ in range(10):
        coef, state = step(coef, state)
    expected = schedule_free_eval_params(state, coef)
    options = {"optimizer": optimizer, "validation": (X, LABELS), "validate_every": 5, "steps": 5}
    result = run(LINE, state=run(LINE, **options).state, **options)
    assert_close(result.model.args[0], expected, 1e-5)
    assert_close(result.history["validation_loss"][-1], losses.logistic_loss(X @ expected, LABELS))


@pytest.mark.ci
@pytest.mark.parametrize("cell", [np.nan, 3e38])
def test_apply_if_finite_skips_a_bad_batch_with_its_statistics(cell):
    good, bad = batches_of([32, 32]), (np.full((32, 4), cell, np.float32), LABELS[:32])
    training = partial(stream, MODELS["linen"](), optimizer=GUARDED)
    result = training([*good, bad, bad])
    assert (result.steps, result.diverged) == (4, False)
    assert_same(result.model, training(good).model)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        assert training([*good, bad, bad, bad]).diverged


@pytest.mark.parametrize(
    "optimizer",
    [GUARDED, ci(optax.MultiSteps(ADAM, 1, should_skip_update_fn=optax.skip_not_finite))],
)
def test_a_run_goes_on_after_a_skipped_batch(optimizer):
    good, bad = batches_of([32, 32]), (np.full((32, 4), np.nan, np.float32), LABELS[:32])
    result = stream(LINE, [good[0], bad, good[1]], optimizer=optimizer)
    assert np.isnan(result.losses).tolist() == [False, True, False]
    assert_same(result.model, stream(LINE, good, optimizer=optimizer).model)


@pytest.mark.ci
@pytest.mark.parametrize(
    "model",
    [Network.from_equinox(eqx.nn.MLP(4, 1, 3, 1, key=KEY)), init_mlp(KEY, inputs=4, hidden=3)],
)
def test_labels_with_the_structure_of_a_callable_model_partition_it(model):
    params = getattr(model, "params", model)
    labels = jax.tree.map(lambda leaf: "frozen" if 4 in leaf.shape else "free", params)
    parts = optax.partition({"free": ADAM, "frozen": optax.set_to_zero()}, labels)
    trained = run(model, optimizer=optax.chain(optax.clip(1.0), parts)).model
    leaves = map(jax.tree.leaves, (labels, params, getattr(trained, "params", trained)))
    for label, before, after in zip(*leaves, strict=False):
        assert np.array_equal(before, after) == (label == "frozen")


@pytest.mark.release
def test_a_gan_gets_evaluation_weights_too():
    start, free = gan.init_gan(KEY, shape=4, width=2), schedule_free_adamw(0.01)
    options = {
        "generator_optimizer": free,
        "discriminator_optimizer": optax.apply_if_finite(free, 1),
    }
    result = gan.train_gan(KEY, start, X, steps=5, batch_size=4, average=0, **options)
    (generator, first), (discriminator, second) = result.state.generator, result.state.discriminator
    assert_close(result.model.generator, schedule_free_eval_params(first, generator), 1e-5)
    expected = schedule_free_eval_params(second.inner_state, discriminator)
    assert_close(result.model.discriminator, expected, 1e-5)
