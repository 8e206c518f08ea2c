"""Frames as people hold them, and the fixes that errors advise."""

import io
import re
import tracemalloc
import unicodedata
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
import statsmodels.formula.api as smf

import jaxclf
from jaxclf import Encoder, scorers
from jaxclf._core.frames import _levels, as_frame
from jaxclf._core.frames._encoder import encode
from tests.support import assert_close

RNG = np.random.default_rng(0)
JOBS = RNG.choice(["clerk", "owner", "café cook"], 400, p=[0.5, 0.3, 0.2])
PAY = RNG.uniform(100, 9000, 400).round(2)
LABELS = RNG.logistic(size=400) < 2 * (JOBS == "owner") + PAY / 3000 - 2
FRAME = pd.DataFrame({"pay": PAY, "job": JOBS})
library = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
RESPELLINGS = {
    "before": " {}".format,
    "after": "{}\t ".format,
    "no-break": lambda text: text.replace(" ", "\u00a0") + "\u00a0",
    "doubled": lambda text: text.replace(" ", "  "),
    "invisible": "\ufeff{}\u200b".format,
    "padded": "{}\0\0".format,
    "wide": lambda text: text.replace("c", "\uff43"),
    "decomposed": partial(unicodedata.normalize, "NFD"),
}


def advised(call, frame):
    """The encoder that the error of `call` spells out."""
    with pytest.raises(ValueError, match="`encoder=") as error:
        call()
    code = re.search(r"`encoder=(.*?)`", str(error.value))[1]
    return eval(code, {"Encoder": Encoder, "frame": frame})


@library
@pytest.mark.parametrize("respell", RESPELLINGS.values(), ids=RESPELLINGS)
@pytest.mark.parametrize("min_count", [1, 2])
def test_spaces_and_unicode_forms_never_make_a_level(make, respell, min_count):
    clean, messy = make({"job": JOBS.tolist()}), make({"job": [respell(job) for job in JOBS]})
    mixed = make({"job": [respell(job) if n % 2 else job for n, job in enumerate(JOBS.tolist())]})
    expected = pd.get_dummies(JOBS, drop_first=True).to_numpy(float)
    for training in clean, messy, mixed:
        encoder = Encoder(training, min_count=min_count)
        assert encoder.names == ["job[clerk]", "job[owner]"]
        for frame in clean, messy:
            np.testing.assert_array_equal(encoder(frame), expected)


def test_they_make_no_category_either_and_do_not_hide_a_column():
    frame = pd.DataFrame({" size": pd.Categorical(["S ", "L", "S"], ["S ", "L", "S"])})
    assert Encoder(frame)(frame.rename(columns=str.strip)).tolist() == [[0], [1], [0]]


@library
@pytest.mark.parametrize("min_count", [1, 2])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [("Leeds", "LEEDS"), ("Male", "Male."), ("Aydın", "AYDIN"), ("O'Neil", "O\u2019Neil")],  # noqa: RUF001
)
def test_levels_that_differ_only_in_case_are_refused_and_later_matched(make, min_count, usual, odd):
    with pytest.raises(ValueError, match=r"'town' holds .* differ only in case") as error:
        Encoder(make({"town": [usual] * 5 + [odd, "Alva", "Alva"]}), min_count=min_count)
    assert all(repr(each) in str(error.value) for each in (usual, odd))
    encoder = Encoder(make({"town": [usual] * 5 + ["Alva"] * 2}), min_count=min_count)
    assert encoder(make({"town": [odd, " aLVA"]})).tolist() == [[1], [0]]


@pytest.mark.parametrize(
    "make",
    [
        lambda cells: pd.DataFrame({"grade": cells}).astype("category"),
        lambda cells: pl.DataFrame({"grade": cells}).cast(pl.Categorical),
        lambda cells: pa.table({"grade": pa.array(cells).dictionary_encode()}),
    ],
)
def test_a_categorical_column_may_tell_cases_apart(make):
    frame = make(["AA", "AA", "Aa", "b", "b"])
    assert Encoder(frame)(make(["Aa", "AA", "B"])).tolist() == [[1, 0], [0, 0], [0, 1]]
    pooling = Encoder(frame, min_count=2)
    assert pooling(make(["Aa", "AA"])).tolist() == [[0, 1], [0, 0]]
    for encoder in Encoder(frame), pooling:
        with pytest.raises(ValueError, match="'aa' in row 0, which could be 'AA' or 'Aa'"):
            encoder(make(["aa"]))


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"drop_first": False}])
def test_a_new_level_is_scored_as_the_mean_of_the_training_rows(options, tmp_path):
    new = FRAME.assign(job="pilot")
    encoder = advised(lambda: Encoder(FRAME, **options)(new), FRAME)
    assert encoder == Encoder(FRAME, min_count=2, **options)
    jaxclf.save(tmp_path / "model", scorers.fit_logistic(FRAME, LABELS, encoder=encoder).model)
    model = jaxclf.load(tmp_path / "model")
    assert_close(np.mean(np.asarray(model(new))), np.mean(np.asarray(model(FRAME))), 1e-5)


def test_a_study_may_score_any_unseen_level():
    frame, new = (
        pd.DataFrame({"job": list("aaabbbbc")}),
        as_frame(pd.DataFrame({"job": ["z", "b"]})),
    )
    assert encode(Encoder(frame), new, unseen_as_mean=True).tolist() == [[0.5, 0.125], [1, 0]]
    pooling = Encoder(frame, min_count=2)
    assert encode(pooling, new, unseen_as_mean=True).tolist() == [[0, 1], [1, 0]]
    masked = scorers.fit_logistic(frame, np.arange(8) % 2, where=np.arange(8) < 4).model.encoder
    assert encode(masked, new, unseen_as_mean=True).tolist() == [[0.25], [1]]


def test_codes_of_another_type_are_not_taken_for_new_levels():
    encoder = Encoder(pd.DataFrame({"zip": pd.Categorical(["01", "02"] * 2)}), min_count=2)
    with pytest.raises(ValueError, match="its levels are text"):
        encoder(pd.read_csv(io.StringIO("zip\n02")))
    assert encoder(pd.read_csv(io.StringIO("zip\n02"), dtype=str)).tolist() == [[1]]


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


NOTES = [f"See DN-{n}" for n in range(160)]


@pytest.mark.parametrize(
    "cells",
    [
        [*map(str, PAY[:240]), *NOTES],
        [*map(str, PAY[:40]), *["none"] * 360],
        [*"123" * 80, *NOTES],
        *(
            list(map(write, PAY[:30].tolist() * 9))
            for write in (european, "(${:,.0f})".format, "{:.1f} kg".format)
        ),
        ["5.500,57", "12,00"],
        ["1\u202f200,5 €", "\u22123 €", "CHF 1'200.50", "12 %"],
    ],
    ids=lambda cells: cells[0],
)
def test_numbers_stored_as_text_are_refused_unless_they_are_categories(cells):
    frame = pd.DataFrame({"price": cells})
    with pytest.raises(ValueError, match="'price' holds numbers stored as text"):
        Encoder(frame, min_count=2)
    Encoder(frame.astype("category"), min_count=2)


@pytest.mark.parametrize(
    "levels",
    [
        ["1", "2", "3+"],
        ["below21", "21", "26", "31", "36", "41", "46", "50plus"],
        [f"{n}-{n + 4}" for n in range(0, 90, 5)],
        [f"{n}A" for n in range(1, 13)],
        ["8 GB", "16 GB"],
    ],
)
def test_levels_may_have_digits(levels):
    assert len(Encoder(pd.DataFrame({"band": levels * 3})).names) == len(levels) - 1


def test_the_advised_conversion_restores_the_numbers():
    cells = pd.Series([*map(european, PAY[:240]), *NOTES])
    with pytest.raises(ValueError, match=r"missing ones.*between thousands.*decimal comma"):
        Encoder(cells.to_frame("pay"))
    frame = pd.to_numeric(cells.str.replace(".", "").str.replace(",", "."), errors="coerce")
    frame = frame.to_frame("pay")
    matrix = advised(lambda: Encoder(frame), frame)(frame)
    assert_close(matrix[:, 0], np.append(PAY[:240], [np.median(PAY[:240])] * 160))


def test_advice_keeps_the_options_of_the_fit_and_of_earlier_advice():
    frame = FRAME.assign(
        pay=FRAME.pay.mask(PAY < 500), ticket=[f"t{max(n, 20)}" for n in range(400)]
    )
    pooled = {"min_count": 10, "drop_first": False}
    fit = partial(scorers.fit_knn, labels=LABELS, k=3)
    whole = frame.fillna(0)
    assert advised(lambda: fit(whole), whole) == Encoder(whole, **pooled)
    encoder = advised(lambda: Encoder(frame, **pooled), frame)
    assert encoder == Encoder(frame, missing="median", **pooled)


def test_the_advised_pool_is_small_enough(monkeypatch):
    monkeypatch.setattr(_levels, "_MOST_INDICATOR_CELLS", 1000)
    frame = pd.DataFrame({"shop": np.repeat(list("abcdefgh"), np.arange(20, 28))})
    assert len(advised(lambda: Encoder(frame)(frame), frame).names) == 5


@pytest.mark.parametrize("cells", [np.nan, " "])
def test_an_empty_column_is_not_sent_for_its_median(cells):
    with pytest.raises(ValueError, match="'note' is all missing"):
        scorers.fit_logistic(FRAME.assign(note=cells), LABELS)


def test_an_encoder_learns_from_counts():
    frame = pd.DataFrame({"code": pd.Categorical(np.arange(33_000) % 7500), "n": np.arange(33_000)})
    tracemalloc.start()
    encoder = Encoder(frame, scale=True, missing="median")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(encoder.names) == 7500
    assert peak < 20e6


@pytest.mark.parametrize("missing", ["median", "keep"])
def test_scales_from_counts_are_those_of_the_matrix(missing):
    frame = FRAME.mask(np.arange(800).reshape(400, 2) % 7 == 0).assign(same="x", level=0.1)
    matrix = Encoder(frame, missing=missing, drop_first=False)(frame)
    scaled = Encoder(frame, missing=missing, drop_first=False, scale=True)(frame)
    expected = (matrix - np.nanmean(matrix, axis=0))[:, :4] / np.nanstd(matrix[:, :4], axis=0)
    np.testing.assert_allclose(scaled, np.pad(expected, [(0, 0), (0, 2)]), atol=1e-9)


READERS = pd.read_csv, pl.read_csv, pyarrow.csv.read_csv


def read(reader, text):
    return reader(io.BytesIO(text.encode()))


@pytest.mark.parametrize("reader", READERS)
def test_a_file_as_it_was_typed_gives_the_table_of_the_clean_one(reader):
    jobs = pd.Series([list(RESPELLINGS.values())[n % 5](job) for n, job in enumerate(JOBS)])
    gaps = np.arange(400) % 40 == 0
    typed = FRAME.assign(job=jobs.mask(gaps, np.resize(["", " ", " "], 400)))
    frame = read(reader, "\ufeff" + typed.to_csv(index=False, lineterminator="\r\n"))
    encoder = advised(lambda: scorers.fit_logistic(frame, LABELS), frame)
    fit = scorers.fit_logistic(frame, LABELS, l2=0, standard_errors=True, encoder=encoder)
    clean = FRAME.assign(job=FRAME.job.mask(gaps, "clerk"), y=LABELS * 1)
    peer = smf.logit("y ~ pay + job", clean).fit(disp=False)
    table, order = jaxclf.summary(fit), [0, 3, 1, 2]
    assert table.to_dict()["term"] == ["intercept", "pay", "job[clerk]", "job[owner]"]
    assert_close(np.array(table.to_dict()["odds_ratio"]), np.exp(peer.params.iloc[order]), 1e-4)
    assert "Reference level: job[café cook]." in table.notes


@pytest.mark.parametrize("reader", READERS)
def test_saved_row_numbers_are_no_feature(reader):
    with pytest.raises(ValueError, match="row numbers"):
        scorers.fit_logistic(read(reader, FRAME.to_csv()), LABELS)
