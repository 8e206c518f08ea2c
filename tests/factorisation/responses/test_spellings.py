"""An id is one id however it is spelt, and a frame's names keep their numbers."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxclf
from jaxclf.factorisation import IdMap, read_responses, to_triples

NAMES = {"row": "who", "column": "q"}
CATEGORICAL = [
    pd.Categorical,
    lambda ids: pl.Series(ids, dtype=pl.Categorical),
    lambda ids: pa.array(ids).dictionary_encode(),
]


def test_spaces_and_unicode_forms_make_no_id(tmp_path):
    known = IdMap([" bo", "zoe\u0308", "al ", "zo\u00eb", "al"])
    assert known.ids.tolist() == ["al", " bo", "zo\u00eb"]
    assert known.encode([["bo", "AL"], ["zoe\u0308\u00a0", "di"]], unseen=9).tolist() == [
        [1, 0],
        [2, 9],
    ]
    jaxclf.save(tmp_path / "ids", known)
    copies = jaxclf.load(tmp_path / "ids"), pickle.loads(pickle.dumps(known)), copy.copy(known)
    assert [each.encode("Bo") for each in copies] == [1, 1, 1]


@pytest.mark.parametrize("declare", CATEGORICAL)
def test_case_makes_an_id_only_in_a_categorical_column(declare):
    ids = ["aB3", "Ab3", " Ab3", "x"]
    with pytest.raises(ValueError, match=r"'Ab3' and 'aB3'.*categorical"):
        IdMap(ids)
    known = IdMap(declare(ids))
    assert known.encode([*ids, "ab3", "X"], unseen=-1).tolist() == [1, 0, 0, 2, -1, -1]
    assert IdMap(["x"]).encode(declare(["X", "x "]), unseen=-1).tolist() == [-1, 0]


def test_a_blank_id_is_missing():
    with pytest.raises(ValueError, match=r"column 'who'.*blank"):
        read_responses(pa.table({"who": ["al", " "], "q": [1, 2]}), **NAMES)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_respelt_people_and_items_keep_their_numbers(make):
    old = read_responses(make({"who": ["al", "bo ", " al"], "q": ["q1", " q1", "q2"]}), **NAMES)
    assert (old.shape, old.triples[0].tolist()) == ((2, 2), [0, 1, 0])
    new = read_responses(make({"who": ["BO", "cy", "cy "], "q": ["Q2"] * 3}), **NAMES, like=old)
    assert (new.shape, *(part.tolist() for part in new.triples[:2])) == ((3, 2), [1, 2, 2], [1] * 3)
    assert read_responses(make({" q2": [1], "Q1": [0]}), like=old).triples[1].tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"column 'who'.*'Al' and 'al'"):
        read_responses(make({"who": ["al", "Al"], "q": [1, 2]}), **NAMES)
    with pytest.raises(ValueError, match="several columns named 'q1' or 'q1 '"):
        read_responses(make({"q1": [1], "q1 ": [0]}))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"q2": [1, 1], "q10": [0, 0]}),
        pl.DataFrame({"q2": [1, 1], "q10": [0, 0]}),
        pa.table({"q2": [1, 1], "q10": [0, 0]}),
        pd.DataFrame({"a": [1, 1], "b": [0, 0]}, index=["zo", "al"]),
    ],
)
def test_triples_that_an_id_map_would_misname_are_refused(frame):
    with pytest.raises(ValueError, match="read_responses"):
        to_triples(frame)
    expected = [0, 0, 1, 1], [0, 1, 0, 1], [True, False] * 2
    np.testing.assert_equal(read_responses(frame).triples, expected)
    np.testing.assert_equal(to_triples(np.asarray(frame)), expected)
