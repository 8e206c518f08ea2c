import dataclasses

import equinox as eqx
import jax
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest

import jaxclf
from jaxclf import losses, metrics, training
from jaxclf.scorers import Embedding, init_embedding, init_mlp
from tests.support import assert_close, ci

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "town": RNG.choice(["Ayr", "Ely", "Rye", None], 400),
        "income": np.where(RNG.random(400) < 0.2, np.nan, RNG.lognormal(10, 2, 400)),
        "hours": RNG.choice([20, 40, 40, 40, 60], 400),
    }
)
LABELS = ((FRAME["town"] == "Ely") ^ FRAME["income"].isna()).to_numpy()


def trained_at_random(embedding):
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda leaf: np.float32(rng.normal(size=leaf.shape)), embedding)


@pytest.mark.parametrize("seed", range(6))
def test_a_number_is_interpolated_between_quantiles(seed):
    rng = np.random.default_rng(seed)
    column = [rng.normal(size=300), 1.7e9 + rng.random(300), rng.lognormal(0, 9, 300)][seed % 3]
    embedding = trained_at_random(init_embedding(KEY, column, bins=6, width=2))
    knots = np.append(np.sort(column)[::50], column.max())
    queries = np.concatenate([column, knots[:1] - 5, knots[-1:] * 2])
    heights = np.cumsum(np.vstack([[0, 0], embedding.slopes[0, :-1]]), axis=0, dtype=float)
    expected = np.stack([np.interp(queries, knots, each) for each in heights.T], axis=1)
    assert_close(embedding(queries), expected - expected[:300].mean(axis=0), 1e-4)


def test_the_start_is_centred_and_what_is_unseen_gets_the_mean():
    embedding = init_embedding(KEY, FRAME.dropna())
    vectors = np.asarray(embedding(FRAME.dropna()))
    assert_close(vectors.mean(axis=0), np.zeros(12), 1e-5)
    assert 0.1 < vectors.std() < 1
    unseen = pd.DataFrame({"hours": np.nan, "income": np.nan, "town": ["Wem", None]})
    assert not np.asarray(embedding(unseen)).any()


def test_cells_keep_the_order_of_their_columns_and_gaps_are_their_own():
    embedding = trained_at_random(init_embedding(KEY, FRAME, width=1))
    vectors = np.asarray(embedding(FRAME))
    assert [len(np.unique(column)) for column in vectors.T[::2]] == [4, 3]
    assert (vectors[FRAME["income"].isna(), 1] == embedding.slopes[0, -1, 0]).all()
    padded = FRAME.assign(town=" " + FRAME["town"])[["hours", "town", "income"]]
    for same in padded, pl.from_pandas(FRAME), embedding.encoder(FRAME):
        np.testing.assert_array_equal(embedding(same), vectors)


def test_odd_columns_give_finite_vectors():
    x = np.array([[3, np.nan, -np.inf, -3e38], [3, np.nan, 1, 0], [3, np.nan, np.inf, 3e38]])
    embedding = init_embedding(KEY, x)
    assert np.isfinite(embedding(np.vstack([x, x[:, ::-1]]))).all()
    assert len(np.unique(np.asarray(embedding(x))[:, -1])) == 3


def test_masked_rows_teach_it_nothing():
    kept = np.arange(400) % 3 > 0
    spoilt = FRAME.assign(
        town=FRAME["town"].where(kept, "Wem"), hours=FRAME["hours"].where(kept, 9)
    )
    masked, dropped = init_embedding(KEY, spoilt, where=kept), init_embedding(KEY, FRAME[kept])
    assert_close(masked(FRAME), dropped(FRAME), 1e-5)


def test_it_saves(tmp_path):
    jaxclf.save(tmp_path / "front", embedding := init_embedding(KEY, FRAME))
    np.testing.assert_array_equal(jaxclf.load(tmp_path / "front")(FRAME), embedding(FRAME))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[1.0]], {"width": 10**9}, "`width`"),
        ([[1.0]], {"bins": 0}, "`bins`"),
        ([[1e300], [0]], {}, "outside float32's range"),
        ([[1e-60], [0]], {}, "outside float32's range"),
        (np.zeros((3, 0)), {}, "at least one column"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        init_embedding(KEY, x, **options)


def test_traced_rows_cannot_set_its_quantiles():
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.eval_shape(lambda x: init_embedding(KEY, x), np.zeros((3, 1)))


@pytest.mark.ci
def test_jit_gives_the_same_vectors_and_their_slopes_or_nan_for_lost_digits():
    x = np.float32(np.random.default_rng(0).normal(size=(200, 3)))
    embedding, table = trained_at_random(init_embedding(KEY, x, bins=2)), jax.device_put(x)
    assert_close(jax.jit(lambda embedding: embedding(table))(embedding), embedding(x), 1e-5)
    row, step = np.float32([-1, 1, np.nan]), 0.125 * np.eye(3, dtype=np.float32)
    differences = (np.asarray(embedding(row + step)) - np.asarray(embedding(row - step))) / 0.25
    assert_close(jax.jit(jax.jacrev(embedding))(row), differences.T, 1e-4)
    times = 1.7e9 + np.arange(99.0)
    assert np.isnan(jax.jit(init_embedding(KEY, times))(times)).all()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plain:
    front: Embedding
    rest: jaxclf.scorers.MLP

    def __call__(self, x):
        return self.rest(self.front(x))


def plain(front):
    return Plain(front, init_mlp(KEY, inputs=front.size, hidden=16))


def equinox(front):
    class Model(eqx.Module):
        front: Embedding
        rest: eqx.nn.MLP

        def __call__(self, row):
            return self.rest(self.front(row))

    rest = eqx.nn.MLP(front.size, "scalar", 16, 1, key=KEY)
    return training.Network.from_equinox(Model(front, rest))


def linen(front):
    import flax.linen as nn

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = self.param("front", lambda key: front)(x)
            return nn.Dense(1)(nn.relu(nn.Dense(16)(x)))

    return training.Network.from_linen(Model(), Model().init(KEY, FRAME[:1]))


def nnx(front):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Model(nnx.Module):
        def __init__(self, rngs):
            self.front = nnx.Param(front)
            self.hidden, self.last = nnx.Linear(12, 16, rngs=rngs), nnx.Linear(16, 1, rngs=rngs)

        def __call__(self, x):
            return self.last(nnx.relu(self.hidden(self.front.get_value()(x))))[:, 0]

    return Model(nnx.Rngs(0))


@pytest.mark.parametrize(
    "build",
    [ci(plain), ci(equinox), *(pytest.param(b, marks=pytest.mark.release) for b in (linen, nnx))],
)
def test_train_takes_a_raw_frame_for_a_network_that_starts_with_one(build):
    options = {"loss": losses.logistic_loss, "optimizer": optax.adamw(0.03), "steps": 100}
    held_out = FRAME[300:][["hours", "income", "town"]], LABELS[300:]
    start = build(init_embedding(KEY, FRAME[:300]))
    run = training.train(KEY, start, FRAME[:300], LABELS[:300], validation=held_out, **options)
    assert metrics.roc_auc(run.model(held_out[0]), held_out[1]) > 0.99


def test_a_frame_is_refused_where_an_embedding_would_misread_it():
    numbers = FRAME[["income", "hours"]]
    one, other = init_embedding(KEY, numbers), init_embedding(KEY, numbers.iloc[:, ::-1])
    options = {"loss": losses.logistic_loss, "optimizer": optax.sgd(0.1), "steps": 1}

    def network(*fronts):
        def apply(fronts, state, x, **_):
            return sum(front(x).sum(axis=1) for front in fronts), state

        return training.Network(apply=apply, params=fronts)

    assert network(one, init_embedding(KEY, numbers, bins=4))(numbers).shape == (400,)
    for model, x, message in [
        (network(one, other), numbers, "one frame cannot serve them all"),
        (network(other), {"table": numbers}, r"`x\['table'\]` is a frame"),
    ]:
        with pytest.raises(ValueError, match=message):
            model(x)
        with pytest.raises(ValueError, match=message):
            training.train(KEY, model, x, LABELS, **options)
