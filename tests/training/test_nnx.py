from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

from jaxclf import losses, metrics
from jaxclf.training import train
from tests.support import assert_close
from tests.training.networks import (
    ADAM,
    KEY,
    LABELS,
    OPTIONS,
    X,
    assert_same,
)
from tests.training.nnx_modules import NNXNet, Noisy, Plain, Stubborn, Tied, TrainsByDefault, nnx

pytestmark = pytest.mark.usefixtures("lenient")
run = partial(train, KEY, x=X, labels=LABELS, steps=60, batch_size=32, **OPTIONS)


def test_an_nnx_module_trains_as_in_a_loop_by_hand():
    module = NNXNet(rate=0.0)
    trained = run(module, steps=5, batch_size=None).model
    optimizer = nnx.Optimizer(module, ADAM, wrt=nnx.Param)

    @nnx.jit
    def step(module, optimizer):
        optimizer.update(module, nnx.grad(lambda m: losses.logistic_loss(m(X), LABELS))(module))

    for _ in range(5):
        step(module, optimizer)
    module.eval()
    assert type(trained) is NNXNet
    assert_close(trained.norm.mean[...], module.norm.mean[...], 1e-5)
    assert_close(trained(X), module(X), 1e-4)


@pytest.mark.ci
def test_a_whole_run_can_be_jitted_and_mapped():
    def trial(key):
        options = {"validation": (X, LABELS), "metrics": {"auc": metrics.roc_auc}, "steps": 50}
        result = train(key, NNXNet(), X, LABELS, batch_size=32, **options, **OPTIONS)
        return result.model(X), result.losses, result.history["auc"][-1]

    keys = jax.random.split(KEY)
    second = jax.tree.map(lambda both: both[1], jax.jit(jax.vmap(trial))(keys))
    assert_close(second, trial(keys[1]), 1e-4)


@pytest.mark.ci
def test_masked_rows_stay_out_of_batch_statistics():
    where, full = np.arange(len(X)) % 2 > 0, partial(run, NNXNet(), batch_size=None, steps=3)
    masked, deleted = full(where=where), full(x=X[where], labels=LABELS[where])
    assert_close(masked.model(X), deleted.model(X), 1e-5)
    with pytest.raises(ValueError, match="Pass a `batch_size`"):
        jax.jit(lambda where: full(where=where))(where)


def frozen_unless_head(params):
    return jax.tree.map_with_path(lambda path, _: "head" not in jax.tree_util.keystr(path), params)


@pytest.mark.ci
@pytest.mark.parametrize("make", [NNXNet, Plain])
def test_optax_masks_freeze_parameters(make):
    module = make()
    freezing = optax.masked(optax.set_to_zero(), frozen_unless_head(nnx.state(module, nnx.Param)))
    trained = run(module, optimizer=optax.chain(optax.adamw(0.01), freezing), steps=3).model
    assert_same(trained.hidden, module.hidden)
    assert (trained.head.kernel[...] != module.head.kernel[...]).all()


@pytest.mark.parametrize("make", [NNXNet, Plain])
def test_a_mask_over_the_whole_module_is_refused_with_the_fix(make):
    module = make()
    mask = frozen_unless_head(module)
    parts = {True: optax.set_to_zero(), False: ADAM}
    for optimizer in (
        optax.masked(ADAM, lambda _: mask),
        optax.masked(ADAM, lambda module: frozen_unless_head(module.hidden)),
        optax.partition(parts, lambda _: mask),
    ):
        with pytest.raises(ValueError, match=r"over `nnx.state\(model, nnx.Param\)`"):
            run(module, optimizer=optimizer)


@pytest.mark.ci
def test_tied_layers_stay_tied():
    trained = run(Tied(), steps=3).model
    assert trained.hidden is trained.again
    assert not hasattr(trained, "seen")


@pytest.mark.ci
def test_a_bfloat16_network_gets_a_float32_loss():
    def loss(scores, labels):
        assert scores.dtype == labels.dtype == np.float32
        return losses.auc_loss(scores, labels)

    result = run(NNXNet(dtype=jnp.bfloat16), loss=loss, validation=(X, LABELS))
    assert result.model.head.kernel.dtype == jnp.bfloat16
    assert result.losses.dtype == np.float32
    assert metrics.roc_auc(result.model(X), LABELS) > 0.95


class Jittery(Plain):
    def __call__(self, x, rngs):
        return super().__call__(x) + jax.random.normal(rngs(), len(x))


REFUSED = {
    "draws random numbers or changes": Jittery,
    "After `model.eval": Stubborn,
    "still draws random numbers": Noisy,
    "Make it `train=False`": TrainsByDefault,
    "Pass an NNX module itself": lambda: Partial(lambda m, x: m(x), NNXNet()),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_trained_rightly_is_refused(message):
    with pytest.raises(ValueError, match=message):
        run(REFUSED[message](), steps=1)


@pytest.mark.ci
def test_a_plain_module_may_end_in_a_column():
    column = run(nnx.Linear(X.shape[1], 1, rngs=nnx.Rngs(0)))
    assert metrics.roc_auc(column.model(X)[:, 0], LABELS) > 0.7


class FineTuned(nnx.Module):
    def __init__(self, backbone, norm):
        self.backbone, self.head = backbone, nnx.Linear(4, 1, rngs=nnx.Rngs(0))
        self.norm = nnx.BatchNorm(4, rngs=nnx.Rngs(0)) if norm else jnp.tanh

    def __call__(self, x):
        return self.head(self.norm(self.backbone(x)))[:, 0]


@pytest.mark.ci
@pytest.mark.parametrize("norm", [False, True])
def test_a_frozen_layer_keeps_its_statistics_however_often_the_rest_trains(norm):
    module = FineTuned(nnx.BatchNorm(4, use_running_average=True, rngs=nnx.Rngs(0)), norm)
    first = run(module, steps=3).model
    second = run(first, steps=3).model
    assert_same(
        nnx.state(second.backbone, nnx.BatchStat), nnx.state(module.backbone, nnx.BatchStat)
    )
    if norm:
        assert second.norm.use_running_average
        assert (second.norm.mean[...] != first.norm.mean[...]).all()
