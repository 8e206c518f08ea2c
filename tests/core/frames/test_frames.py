"""Frames are read by name, alike in every library."""

import datetime
from functools import partial

import jax
import numpy as np
import optax
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxclf
from jaxclf import Encoder, losses, scorers, training
from tests.support import assert_close

RNG = np.random.default_rng(0)
CELLS = {
    "age": RNG.integers(18, 80, 120).tolist(),
    "town": RNG.choice(["Ely", "Ayr", "Rye"], 120).tolist(),
    "member": (RNG.random(120) < 0.5).tolist(),
    "spend": RNG.normal(size=120).tolist(),
}
FRAME = pd.DataFrame(CELLS)
LABELS = RNG.random(120) < 1 / (1 + np.exp(-FRAME.spend.to_numpy()))
FITS = {
    "logistic": scorers.fit_logistic,
    "linear": partial(scorers.fit_linear, loss=losses.logistic_loss),
    "tree": partial(scorers.fit_tree, max_depth=3),
    "knn": partial(scorers.fit_knn, k=3),
}
library = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])


@library
def test_the_matrix_is_that_of_get_dummies(make):
    encoder = Encoder(make(CELLS))
    assert encoder.names == ["age", "town[Ely]", "town[Rye]", "member", "spend"]
    dummies = pd.get_dummies(FRAME, drop_first=True)[
        ["age", "town_Ely", "town_Rye", "member", "spend"]
    ]
    np.testing.assert_array_equal(encoder(make(CELLS)), dummies.astype(float))
    assert encoder == Encoder(FRAME)
    scaled = Encoder(make(CELLS), scale=True)(FRAME)
    assert_close(scaled, ((dummies - dummies.mean()) / dummies.std(ddof=0)).to_numpy(float))


@library
@pytest.mark.parametrize("name", FITS)
def test_a_saved_model_reads_any_order_and_ignores_extra_columns(name, make, tmp_path):
    fit = FITS[name](FRAME, LABELS)
    jaxclf.save(tmp_path / "fit", fit)
    model = jaxclf.load(tmp_path / "fit").model
    matrix = model.encoder(FRAME)
    expected = FITS[name](matrix, LABELS).model(matrix)
    other = make({"when": [datetime.date(2020, 1, 1)] * 120} | dict(reversed(CELLS.items())))
    for x in other, matrix:
        assert_close(model(x), expected, 1e-5)
    assert_close(model(FRAME.iloc[3][::-1]), expected[3], 1e-5)
    with pytest.raises(ValueError, match="lacks the column 'town'"):
        model(FRAME.drop(columns="town"))


def test_a_model_with_an_encoder_goes_through_jit_and_train():
    model = scorers.fit_logistic(FRAME, LABELS).model
    assert_close(jax.jit(lambda m, x: m(x))(model, model.encoder(FRAME)), model(FRAME), 1e-5)
    options = {"loss": losses.logistic_loss, "optimizer": optax.sgd(1e-4), "steps": 2}
    by_name, by_place = (
        training.train(jax.random.key(0), model, x, LABELS, **options).losses
        for x in (FRAME.iloc[:, ::-1], model.encoder(FRAME))
    )
    assert_close(by_name, by_place)


@pytest.mark.parametrize(
    "make",
    [
        lambda cells, order: pd.DataFrame({"size": pd.Categorical(cells, order)}),
        lambda cells, order: pl.DataFrame({"size": pl.Series(cells, dtype=pl.Enum(order))}),
        lambda cells, order: pa.table(
            {"size": pa.DictionaryArray.from_arrays(list(map(order.index, cells)), order)}
        ),
    ],
)
def test_categories_keep_their_order_and_are_read_by_value(make):
    encoder = Encoder(make(["L", "S", "M"], ["S", "unused", "M", "L"]))
    assert encoder.names == ["size[M]", "size[L]"]
    assert encoder(make(["M", "S"], ["L", "M", "S"])).tolist() == [[1, 0], [0, 0]]


def test_levels_may_be_numbers_or_intervals_and_names_may_repeat(tmp_path):
    frame = pd.DataFrame({"band": pd.cut([1, 5, 9], [0, 4, 10]), "code": pd.Categorical([7, 3, 7])})
    jaxclf.save(tmp_path / "encoder", Encoder(frame))
    encoder = jaxclf.load(tmp_path / "encoder")
    assert encoder.names == ["band[(4, 10]]", "code[7]"]
    assert encoder(frame.astype({"code": float})).tolist() == [[0, 1], [1, 0], [1, 1]]
    twins = pd.DataFrame([[1, 2]], columns=["a", "a"])
    assert Encoder(twins)(twins).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        Encoder(twins.iloc[:, :1])(twins)


@library
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1.0, None] * 10, "missing value in row 1"),
        (["a", None] * 10, "missing value in row 1"),
        ([1.0, np.inf] * 10, "holds inf in row 1"),
        ([datetime.date(2020, 1, 1)] * 20, "dates"),
        ([datetime.datetime(2020, 1, 1)] * 20, "dates"),
        (["2020-01-31", "2020-02-01"] * 10, "dates as text"),
        (["1.5", "2,000", "?", "3"] * 5, "numbers stored as text"),
        ([f"user {n}" for n in range(20)], "as ids do"),
    ],
)
def test_what_no_model_can_read_is_refused_by_name(make, cells, message):
    with pytest.raises(ValueError, match=f"Column 'odd' .*{message}"):
        scorers.fit_logistic(make({"fine": list(range(20)), "odd": cells}), np.arange(20) % 2)


@library
def test_rare_levels_are_pooled_and_unseen_ones_go_with_them(make):
    frame, new = make({"job": list("aaabbbcd")}), make({"job": ["z", "c", "b"]})
    with pytest.raises(ValueError, match="'job' holds 'z' in row 0, a level unseen"):
        Encoder(frame)(new)
    encoder = Encoder(frame, min_count=2)
    assert encoder.names == ["job[b]", "job[other]"]
    assert encoder(new).tolist() == [[0, 1], [0, 1], [1, 0]]
    with pytest.raises(ValueError, match="'job' holds 1"):
        encoder(make({"job": [1]}))


@library
def test_missing_cells_take_the_median_or_reach_a_tree(make):
    frame = make({"n": [1.0, None, 2.0, 9.0], "s": ["a", "b", "b", None]})
    assert Encoder(frame, missing="median")(frame).tolist() == [[1, 0], [2, 1], [2, 1], [9, 1]]
    tree = scorers.fit_tree(frame, [0, 1, 0, 0], max_depth=1).model
    assert tree.predict(frame).tolist() == [False, True, False, False]
    assert "n is missing" in tree.to_text()


def test_a_masked_row_is_gone():
    spoilt = FRAME.copy()
    spoilt.loc[0, ["town", "spend"]] = "Nowhere", np.nan
    masked = scorers.fit_logistic(spoilt, LABELS, where=np.arange(120) > 0).model
    assert_close(masked(FRAME), scorers.fit_logistic(FRAME[1:], LABELS[1:]).model(FRAME), 1e-5)


def test_an_encoder_refuses_an_array():
    with pytest.raises(ValueError, match="reads a data frame by name"):
        scorers.fit_logistic(np.zeros((120, 5)), LABELS, encoder=Encoder(FRAME))


@pytest.mark.parametrize("columns", [list(CELLS), ["age", "spend"]])
@pytest.mark.parametrize("wrapped", [False, True])
def test_each_fold_learns_its_own_encoder(columns, wrapped):
    frame = FRAME[columns].assign(spend=FRAME.spend.mask(np.arange(120) % 7 == 0) + np.arange(120))
    options = {"missing": "median", "scale": True, "min_count": 22}
    fit = partial(scorers.fit_logistic, l2=30.0, encoder=Encoder(frame, **options))
    folds = np.arange(120) // 60 == np.arange(2)[:, None]
    given = (lambda *args, **kwargs: fit(*args, **kwargs)) if wrapped else fit
    study = training.cross_validate(given, frame, LABELS, folds=folds)
    for test in folds:
        own = fit(frame[~test], LABELS[~test], encoder=Encoder(frame[~test], **options))
        assert_close(np.asarray(study.scores)[test], own.model(frame[test]), 1e-4)


def test_a_study_takes_levels_that_only_held_out_or_masked_rows_have():
    frame = FRAME.copy()
    frame.loc[[0, 1], "town"] = "Bath", None
    folds = np.arange(120) % 2 == np.arange(2)[:, None]
    where = np.arange(120) != 1
    study = training.cross_validate(scorers.fit_logistic, frame, LABELS, folds=folds, where=where)
    assert np.isfinite(study.scores).tolist() == where.tolist()


def test_a_dictionary_column_of_pandas_keeps_its_order():
    table = pa.table({"size": pa.DictionaryArray.from_arrays([1, 0, 2], ["low", "mid", "high"])})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    assert Encoder(frame).names == Encoder(table).names == ["size[mid]", "size[high]"]


def test_a_record_batch_is_read_by_name():
    model = scorers.fit_logistic(FRAME[["age", "spend"]], LABELS).model
    assert_close(model(pa.RecordBatch.from_pandas(FRAME[["spend", "age"]])), model(FRAME))


@pytest.mark.parametrize(
    "day", ["1/31/20", "31-Jan-2020", "31JAN20", "January 31, 2020", pd.Period("2020-01")]
)
def test_dates_in_other_forms_are_refused(day):
    with pytest.raises(ValueError, match="'day' holds dates"):
        Encoder(pd.DataFrame({"day": [day] * 3}))


def test_score_and_label_frames_whose_columns_cross_are_refused():
    labels = pd.DataFrame({"cat": [0, 1, 1], "dog": [1, 0, 1]})
    assert jaxclf.metrics.roc_auc(labels, labels, axis=0).tolist() == [1, 1]
    with pytest.raises(ValueError, match="another order"):
        jaxclf.metrics.roc_auc(labels, labels[["dog", "cat"]], axis=0)
