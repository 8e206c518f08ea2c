from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx
from jax.tree_util import Partial

import jaxclf
from jaxclf import losses, metrics
from jaxclf.training import Network, train
from tests.support import assert_close
from tests.training.networks import (
    ADAM,
    KEY,
    LABELS,
    MODELS,
    OPTIONS,
    EquinoxNet,
    LinenNet,
    NNXNet,
    X,
    arrays,
    assert_same,
)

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


@pytest.mark.parametrize("library", MODELS)
def test_it_learns_infers_and_leaves_the_users_model_alone(library):
    model = MODELS[library]()
    before, structure = arrays(model), jax.tree.structure(model)
    result = run(model, validation=(X, LABELS), validate_every=60, metrics={"auc": metrics.roc_auc})
    scores = result.model(X)
    assert_close(result.history["auc"][-1], metrics.roc_auc(scores, LABELS))
    assert result.history["auc"][-1] > 0.95
    assert_close(result.model(X[:3]), scores[:3], 1e-5)
    assert_close(result.history["validation_loss"][-1], losses.logistic_loss(scores, LABELS), 1e-5)
    assert jax.tree.structure(model) == structure
    np.testing.assert_equal(arrays(model), before)


@pytest.mark.parametrize("library", MODELS)
def test_a_saved_run_resumes_exactly(library, tmp_path):
    options = {"validation": (X, LABELS), "validate_every": 20, "patience": 9}
    again = partial(run, MODELS[library](), **options)
    jaxclf.save(tmp_path / "run", again(steps=25))
    for like in again(steps=0), jax.eval_shape(again):
        loaded = jaxclf.load(tmp_path / "run", like=like)
        resumed, whole = run(loaded.model, state=loaded.state, steps=35, **options), again()
        assert_same((resumed.model, resumed.state), (whole.model, whole.state))


@pytest.mark.parametrize("library", MODELS)
def test_dropout_gets_a_new_key_at_each_step(library):
    still = {"optimizer": optax.set_to_zero(), "batch_size": None, "steps": 8}
    assert len(np.unique(run(MODELS[library](), **still).losses)) == 8


def test_a_whole_run_can_be_jitted_and_mapped():
    def trial(key):
        options = {"validation": (X, LABELS), "metrics": {"auc": metrics.roc_auc}, "steps": 50}
        result = train(key, NNXNet(), X, LABELS, batch_size=32, **options, **OPTIONS)
        return result.model(X), result.losses, result.history["auc"][-1]

    keys = jax.random.split(KEY)
    second = jax.tree.map(lambda both: both[1], jax.jit(jax.vmap(trial))(keys))
    assert_close(second, trial(keys[1]), 1e-4)


def test_masked_rows_stay_out_of_batch_statistics():
    where, full = np.arange(len(X)) % 2 > 0, partial(run, NNXNet(), batch_size=None, steps=3)
    masked, deleted = full(where=where), full(x=X[where], labels=LABELS[where])
    assert_close(masked.model(X), deleted.model(X), 1e-5)
    with pytest.raises(ValueError, match="Pass a `batch_size`"):
        jax.jit(lambda where: full(where=where))(where)


def frozen_unless_head(params):
    return jax.tree.map_with_path(lambda path, _: "head" not in jax.tree_util.keystr(path), params)


class Tied(nnx.Module):
    def __init__(self):
        self.hidden = self.again = nnx.Linear(4, 4, rngs=nnx.Rngs(0))
        self.head = nnx.Linear(4, 1, rngs=nnx.Rngs(1))

    def __call__(self, x):
        self.seen = nnx.data(nnx.Intermediate(x))
        return self.head(self.again(jnp.tanh(self.hidden(x))))


class Plain(nnx.Module):
    def __init__(self):
        self.hidden, self.head = (nnx.Linear(4, n, rngs=nnx.Rngs(n)) for n in (4, 1))

    def __call__(self, x):
        return self.head(self.hidden(x))[:, 0]


@pytest.mark.parametrize(
    ("make", "view"),
    [
        (NNXNet, lambda m: nnx.state(m, nnx.Param)),
        (Plain, lambda m: nnx.state(m, nnx.Param)),
        (Plain, lambda m: m),
    ],
)
def test_optax_masks_freeze_parameters(make, view):
    module = make()
    freezing = optax.masked(optax.set_to_zero(), lambda _: frozen_unless_head(view(module)))
    trained = run(module, optimizer=optax.chain(optax.adamw(0.01), freezing), steps=3).model
    assert_same(trained.hidden, module.hidden)
    assert (trained.head.kernel[...] != module.head.kernel[...]).all()


def test_tied_layers_stay_tied():
    trained = run(Tied(), steps=3).model
    assert trained.hidden is trained.again
    assert not hasattr(trained, "seen")


def test_a_bfloat16_network_gets_a_float32_loss():
    def loss(scores, labels):
        assert scores.dtype == labels.dtype == np.float32
        return losses.auc_loss(scores, labels)

    result = run(NNXNet(dtype=jnp.bfloat16), loss=loss, validation=(X, LABELS))
    assert result.model.head.kernel.dtype == jnp.bfloat16
    assert result.losses.dtype == np.float32
    assert metrics.roc_auc(result.model(X), LABELS) > 0.95


def test_the_trained_equinox_model_can_be_taken_out():
    model = eqx.nn.MLP(4, 1, 8, 1, key=KEY)
    network = run(Network.from_equinox(model), steps=3).model
    assert_close(jax.vmap(eqx.combine(network.params, model))(X)[:, 0], network(X))


def test_frozen_batch_statistics_may_stay_in_a_partial():
    model = Partial(lambda v, x: LinenNet().apply(v, x)[:, 0], LinenNet().init(KEY, X))
    mask = jax.tree.map_with_path(lambda path, _: "batch_stats" in str(path), model)
    optimizer = optax.chain(ADAM, optax.masked(optax.set_to_zero(), lambda _: mask))
    assert run(model, optimizer=optimizer, steps=2).steps == 2


class Stubborn(NNXNet):
    def __call__(self, x):
        return self.head(self.hidden(self.norm(x, use_running_average=False)))[:, 0]


class Noisy(NNXNet):
    def __call__(self, x):
        return self.head(self.drop(self.hidden(x), deterministic=False))[:, 0]


class TrainsByDefault(NNXNet):
    def __call__(self, x, train=True):
        return super().__call__(x)


ALWAYS_DROPS = linen.Sequential([linen.Dropout(0.5, deterministic=False), linen.Dense(1)])
ALWAYS_NORMS = linen.Sequential([linen.BatchNorm(use_running_average=False), linen.Dense(1)])
REFUSED = {
    "After `model.eval": Stubborn,
    "still draws random numbers": Noisy,
    "Make it `train=False`": TrainsByDefault,
    "Pass an NNX module itself": lambda: Partial(lambda m, x: m(x), NNXNet()),
    "Pass a `Network` itself": lambda: Partial(lambda m, x: m(x), MODELS["linen"]()),
    "no float parameters": lambda: Partial(lambda x: x[:, 0]),
    "from_linen": LinenNet,
    "from_equinox": lambda: eqx.nn.make_with_state(EquinoxNet)()[0],
    "make_with_state": lambda: Network.from_equinox(EquinoxNet()),
    "holds batch statistics": lambda: Partial(LinenNet().apply, LinenNet().init(KEY, X)),
    "`model` failed": lambda: Partial(ALWAYS_DROPS.apply, ALWAYS_DROPS.init(KEY, X)),
    "as it infers": lambda: Network.from_linen(ALWAYS_DROPS, ALWAYS_DROPS.init(KEY, X)),
    "cannot be told its mode": lambda: Network.from_linen(ALWAYS_NORMS, ALWAYS_NORMS.init(KEY, X)),
    'the key "params"': lambda: Network.from_linen(LinenNet(), LinenNet().init(KEY, X)["params"]),
    r"\(scores, state\)": lambda: Network(apply=lambda p, s, x, **_: x @ p, params=jnp.ones(4)),
    "a state like": lambda: Network(apply=lambda p, s, x, **_: (x @ p, x), params=jnp.ones(4)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_trained_rightly_is_refused(message):
    with pytest.raises(ValueError, match=message):
        run(REFUSED[message](), steps=1)
