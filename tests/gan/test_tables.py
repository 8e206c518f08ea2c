"""The summary of a column, and frames in and out."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import jaxclf
from jaxclf.gan import init_gan, train_gan, trainer
from jaxclf.gan._tables import schema_of, table_units
from jaxclf.gan._tables._marginals import marginals_of
from tests.support import assert_close

KEY = jax.random.key(0)


def columns(n, seed=0):
    rng = np.random.default_rng(seed)
    return np.column_stack(
        [
            rng.lognormal(0, 2, n),
            np.where(rng.random(n) < 0.46, 40, rng.integers(1, 99, n)),
            np.where(rng.random(n) < 0.9, 0.1, rng.exponential(size=n) + 0.1),
            rng.normal(rng.choice([-5, 0, 9], n), 0.1),
            1.7e9 + rng.random(n),
        ]
    )


def people(n=400):
    rng = np.random.default_rng(0)
    job = rng.choice([" clerk", "nurse", None], n, p=[0.5, 0.3, 0.2])
    job[:2] = "king", "queen"
    return pd.DataFrame(
        {
            "job": job,
            "pay": np.where(job == "nurse", np.nan, rng.lognormal(3, 1, n).round(2)),
            "hours": np.where(job == " clerk", 40, rng.integers(1, 30, n)),
            "owner": rng.random(n) < 0.3,
        }
    )


@pytest.mark.parametrize("n", [400, 3000, 30_000])
def test_any_smooth_generator_gets_each_columns_distribution(n):
    x, noise = columns(n), np.random.default_rng(1).normal(size=(2, 20_000, 5))
    noise[..., 1:3] = np.exp(noise[..., 1:3])
    marginals = marginals_of(x)
    noise[..., 3] = np.resize(marginals.scores(x)[:, 3], 20_000)
    assert (np.diff(marginals.values.reshape(5, -1)) >= 0).all()
    samples = marginals.matched(noise[0]).restored(noise[1])
    assert stats.ks_2samp(samples, x).statistic.max() < 0.02 + 15 / n
    assert (
        abs(np.mean(samples[:, 1:3] == [40, 0.1], 0) - np.mean(x[:, 1:3] == [40, 0.1], 0)).max()
        < 0.03
    )
    assert np.all(samples[:, 1] % 1 == 0)
    assert np.mean(abs(samples[:, 3:4] - [-5, 0, 9]).min(axis=1) < 0.5) > 1 - 30 / n
    assert np.all((x.min(axis=0) <= samples) & (samples <= x.max(axis=0)))


@pytest.mark.parametrize("n", [10, 40, 400, 30_000])
def test_the_summary_is_bounded_and_keeps_no_value_of_under_five_rows(n):
    x = columns(n)[:, :4]
    x[0], x[1] = 1e12, -1e12
    for column, kept in zip(x.T, marginals_of(x).values, strict=True):
        values, counts = np.unique(column, return_counts=True)
        rare = values[counts < 5]
        # The mean or the end of a range of whole numbers may be a whole number by chance.
        assert not np.isin(kept, rare[rare % 1 != 0]).any()
        assert abs(kept).max() < 1e4
        assert len(kept) <= 510


def test_a_range_does_not_give_away_the_one_row_above_its_mean():
    x = np.array([[1.0], [1.1], [1.3], [1.35], [4.7]])
    x = np.hstack([x, -x])
    ends = marginals_of(x).values[:, 0]
    means = x.mean(axis=0)
    reach = abs(ends - means[:, None]).max(axis=1)
    assert_close(reach, 3**0.5 * x.std(axis=0), 1e-5)
    # Twice the mean distance would be 4/5 of that row's.
    assert (abs(abs(means) + reach * 5 / 4 - 4.7) > 0.1).all()


@pytest.mark.parametrize("n", range(2, 10))
def test_a_tiny_table_keeps_none_of_its_values(n):
    x = np.random.default_rng(n).normal(size=(n, 20))
    kept = marginals_of(np.column_stack([x, np.arange(n) % 2])).values
    assert np.isfinite(kept).all()
    assert not np.isin(kept, x).any()


@pytest.mark.ci
def test_a_traced_summary_is_the_hosts():
    x = np.float32(columns(200)[:, :3])
    host, traced = table_units(x), jax.jit(table_units)(x)
    assert_close(jax.jit(type(traced).scaled)(traced, x), host.scaled(x), 1e-3)
    assert_close(traced.marginals.values, host.marginals.values, 1e-4)


def test_a_column_that_strays_beyond_its_spike_can_come_back():
    marginals = jax.device_put(marginals_of(columns(400)[:, 2:3]))
    beyond = np.float32([[-9]])
    assert 0 < jax.jvp(marginals.clipped, (beyond,), (np.ones_like(beyond),))[1] < 0.2


def through_the_networks_units(frame):
    schema = schema_of(frame)
    units = schema.units(rows := schema.read("x", frame))
    return schema.write(units.restored(units.scaled(rows).astype(float)))


CYCLE = np.arange(120) % 3
WORDS, GAPPED = np.array(["b", " a", "c"])[CYCLE], np.array([7, 2**40 + 1, None])[CYCLE]


def test_every_dtype_of_pandas_comes_back_also_from_a_file(tmp_path):
    frame = pd.DataFrame(
        {
            **{kind: pd.Series(WORDS, dtype=kind) for kind in ("str", "object", "string[python]")},
            "arrow": pd.Series(WORDS, dtype=pd.ArrowDtype(pa.string())),
            **{kind: CYCLE.astype(kind) for kind in ("int8", "uint64", "float32", "bool")},
            **{kind: pd.array(GAPPED, kind) for kind in ("Int64", "Float64", "int64[pyarrow]")},
            "boolean": pd.array(np.array([True, False, None])[CYCLE], "boolean"),
            "objects": np.array([True, False, None])[CYCLE],
            "ordered": pd.Categorical(WORDS, ["c", "unused", " a", "b"], ordered=True),
            "codes": pd.Categorical(GAPPED),
            "bands": pd.cut(CYCLE, [-1, 0.5, 2]),
            "months": pd.Categorical(pd.to_datetime(CYCLE, unit="D")),
            "many": pd.Series(np.arange(120) % 20).map("shop {}".format),
            "empty": np.nan,
            7: 0.1 * CYCLE + 1e9,
        }
    )
    pd.testing.assert_frame_equal(through_the_networks_units(frame), frame, check_exact=True)
    jaxclf.save(tmp_path / "schema", schema_of(frame))
    assert jaxclf.load(tmp_path / "schema") == schema_of(frame)


def test_names_of_two_tiers_come_back():
    frame = pd.DataFrame({("pay", 1): CYCLE, ("pay", 2): WORDS})
    pd.testing.assert_frame_equal(through_the_networks_units(frame), frame)


def test_polars_and_pyarrow_come_back():
    frame = pl.DataFrame(
        {
            "text": [None, *WORDS[1:]],
            "categories": pl.Series(WORDS, dtype=pl.Categorical),
            "enum": pl.Series(WORDS, dtype=pl.Enum(["c", "unused", " a", "b"])),
            "gapped": GAPPED.tolist(),
            "small": CYCLE.astype(np.uint8),
            "single": np.float32(CYCLE / 7),
            "flag": CYCLE > 0,
        }
    )
    found = through_the_networks_units(frame)
    assert found.schema == frame.schema
    assert found.equals(frame)
    table = pa.table({"text": WORDS, "coded": pa.array(WORDS).dictionary_encode(), "gaps": GAPPED})
    assert through_the_networks_units(table).equals(table)


def test_rare_and_unused_categories_are_not_saved(tmp_path):
    words, gone = ["secret", *WORDS[1:]], [f"secret {row}" for row in range(70)]
    declared = ["c", " a", "b", "secret", *gone]
    for frame in [
        pd.DataFrame({"job": pd.Categorical(words, declared[:5])}),
        pd.DataFrame({"job": pd.Categorical(words, declared, ordered=True)}),
        pl.DataFrame({"job": pl.Series(words, dtype=pl.Enum(declared))}),
    ]:
        jaxclf.save(tmp_path / "schema", schema_of(frame))
        assert b"secret" not in (tmp_path / "schema").read_bytes()
        assert "secret" not in repr(jaxclf.load(tmp_path / "schema"))
        assert list(through_the_networks_units(frame)["job"])[1:] == words[1:]


def test_prices_in_float32_keep_their_decimals():
    frame = people().astype({"pay": "float32"})
    assert schema_of(frame).fields[1].decimals == 2
    pay = through_the_networks_units(frame).pay.dropna()
    assert pay.equals(pay.astype(float).round(2).astype("float32"))


def test_hundreds_of_levels_take_one_column():
    frame = pd.DataFrame({"shop": [None] * 9 + [f"shop {row % 300}" for row in range(3000)]})
    assert init_gan(KEY, like=frame).shape == (3,)
    pd.testing.assert_frame_equal(through_the_networks_units(frame), frame)


@pytest.mark.ci
def test_a_frames_relations_are_learnt_and_its_rare_levels_are_not_saved(tmp_path):
    frame, path = people(), tmp_path / "run"
    start = init_gan(KEY, like=frame, width=32)
    first = train_gan(KEY, start, frame, steps=500)
    jaxclf.save(path, first)
    assert b"king" not in path.read_bytes()
    state = jaxclf.load(path, like=first).state
    jaxclf.save(
        path, train_gan(KEY, start, frame[frame.columns[::-1]], steps=500, state=state).model
    )
    samples = jaxclf.load(path).sample(KEY, 2000)
    assert samples.dtypes.equals(frame.dtypes)
    assert set(samples.job.dropna()) == {" clerk", "nurse"}
    assert abs(np.mean(samples.hours == 40) - np.mean(frame.hours == 40)) < 0.04
    assert np.mean(samples.pay.isna() == (samples.job == "nurse")) > 0.9
    assert np.mean((samples.hours == 40) == (samples.job == " clerk")) > 0.9
    assert samples.pay.equals(samples.pay.round(2))
    assert abs(samples.pay.median() / frame.pay.median() - 1) < 0.3


def test_a_trainer_takes_frames_and_a_frame_is_not_traced():
    frame = people()
    start, own = init_gan(KEY, like=frame, width=2), trainer()
    state = own.init(KEY, start, frame)
    assert jax.eval_shape(lambda: own.step(state, frame[:1]))[1].auc.shape == ()
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.eval_shape(lambda key: start.walk(key, 3), KEY)


ROWS = np.arange(400)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("code", [f"P{row}" for row in ROWS], "ids and free text"),
        ("code", pd.Categorical(ROWS // 2), "ids and free text"),
        ("note", [f"Seen by {row}" if row % 3 else "none" for row in ROWS], "ids and free text"),
        ("number", np.random.default_rng(0).permutation(1200)[:400], "as ids do"),
        ("customerId", ROWS**3 * 1.0, "as ids do"),
        ("patient_id", [f"P{row // 5}" for row in ROWS], "as ids do"),
        ("patient_id", ROWS // 5, "as ids do"),
        ("patient_id", ROWS.astype(object), "as ids do"),
        ("limit", np.where(ROWS % 2, 2**63 - 1, 0), "past 2\\^53"),
        ("note", ["late", "ill", *[None] * 398], "no level in 5 or more rows"),
        ("born", pd.to_datetime(ROWS, unit="D"), "dates"),
        ("ratio", np.where(ROWS == 5, np.inf, 1), "inf in row 5"),
    ],
)
def test_a_column_that_cannot_be_learnt_is_refused_by_name(name, values, message):
    with pytest.raises(ValueError, match=f"Column '{name}' .*{message}"):
        init_gan(KEY, like=people().assign(**{name: values}))


def test_measurements_that_are_all_distinct_are_no_ids():
    paid = np.random.default_rng(0).choice(10**7, 400, replace=False)
    assert schema_of(pd.DataFrame({"paid": paid, "grid": ROWS * 1.0})).fields[0].name == "paid"


def test_data_unlike_the_frame_is_named():
    frame = people()
    start = init_gan(KEY, like=frame, width=2)
    for gan, x, message in [
        (start, np.ones((9, *start.shape)), "must be a frame"),
        (start, frame.drop(columns="pay"), "lacks the column 'pay'"),
        (start, frame.assign(hours=frame.pay), "'hours' has a gap in row"),
        (start, frame.assign(hours=frame.hours / 100), "'hours' holds .* had 0 decimals"),
        (start, frame.replace("nurse", "spy"), "'job' has .* rare or absent"),
        (init_gan(KEY, shape=4, width=2), frame, r"init_gan\(like=frame\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            train_gan(KEY, gan, x, steps=1)
    batch = pa.record_batch({"hours": CYCLE})
    for options in {}, {"shape": 4, "like": frame}, {"like": np.eye(4)}, {"like": batch}:
        with pytest.raises(ValueError, match="`shape="):
            init_gan(KEY, **options)
