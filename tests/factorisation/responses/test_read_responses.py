"""Wide, long and sparse tables give the same responses, by id."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import coo_array

import jaxclf
from jaxclf.factorisation import read_responses

WIDE = {"who": ["zo", "al", "bo"], "q2": [1, 0, None], "q10": [None, 1, None]}
LONG = {"who": ["al", "zo", "al", "bo"], "q": ["q2", "q2", "q10", "q2"], "ok": [0, 1, 1, None]}
NAMES = {"row": "who", "column": "q", "label": "ok"}
CELLS = [("al", "q10", True), ("al", "q2", False), ("zo", "q2", True)]
library = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])


def cells(responses):
    rows, columns, labels = responses.triples
    parts = responses.row_ids.decode(rows), responses.column_ids.decode(columns), labels
    return sorted(zip(*(part.tolist() for part in parts), strict=True))


@library
def test_wide_and_long_agree_and_save_with_their_ids(make, tmp_path):
    wide, long = read_responses(make(WIDE), row="who"), read_responses(make(LONG), **NAMES)
    jaxclf.save(tmp_path / "both", [wide, long])
    for each in wide, long, *jaxclf.load(tmp_path / "both"):
        assert (cells(each), each.shape) == (CELLS, (3, 2))
    assert wide.column_ids.ids.tolist() == ["q2", "q10"]
    assert cells(read_responses(pd.DataFrame(WIDE).set_index("who"))) == CELLS


@library
def test_new_data_keep_the_numbers(make):
    old = read_responses(make(WIDE), row="who")
    new = read_responses(make({"q10": [1, 0], "who": ["ann", "al"]}), row="who", like=old)
    assert [part.tolist() for part in new.triples] == [[3, 1], [1, 1], [True, False]]
    assert new.shape == (4, 2)
    assert read_responses(make({"q10": [1]}), like=old).shape == (1, 2)
    with pytest.raises(ValueError, match="'q3'"):
        read_responses(make({"q3": [1]}), like=old)


@library
def test_large_ids_and_repeated_pairs(make):
    users = [2**62 + 1, 2**62, 2**62]
    found = read_responses(make({"user": users, "film": [7, 7, 7]}), row="user", column="film")
    assert found.row_ids.decode(found.triples[0]).tolist() == users
    assert found.triples[2] is None


def test_a_sparse_matrix_keeps_its_zeros_and_repeats():
    found = read_responses(coo_array(([1, 0, 1], ([0, 2, 0], [1, 0, 1])), (4, 2)))
    assert (cells(found), found.shape) == ([(0, 1, True), (0, 1, True), (2, 0, False)], (4, 2))


@library
@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"q1": [1, 0], "q2": ["B", "A"]}, {}, "column 'q2'"),
        ({"q1": [1, 0], "q2": [1, 4]}, {}, "holds 4 in row 1, column 'q2'"),
        (LONG | {"ok": [0, 1, 4, 1]}, NAMES, "column 'ok'"),
        (LONG | {"who": ["al", None, "bo", "bo"]}, NAMES, "column 'who'"),
        (LONG, NAMES | {"row": "user"}, "not 'user'"),
        (LONG, {"column": "q"}, "both `row=` and `column=`"),
    ],
)
def test_bad_tables_are_refused_by_name(make, table, options, message):
    with pytest.raises(ValueError, match=message):
        read_responses(make(table), **options)


def test_an_index_that_repeats_by_accident_is_refused():
    with pytest.raises(ValueError, match="reset_index"):
        read_responses(pd.concat([pd.DataFrame(np.eye(2))] * 2))


def test_a_sparse_matrix_that_mixes_codings_is_refused_at_the_right_cell():
    with pytest.raises(ValueError, match="-1 in row 0, column 2"):
        read_responses(coo_array(([1, -1, 0], ([0, 0, 1], [0, 2, 0]))))


@pytest.mark.parametrize("index", [pd.date_range("2020", periods=2), [["a", "a"], [1, 2]]])
def test_an_index_that_holds_no_ids_is_refused_with_the_fix(index):
    with pytest.raises(ValueError, match="reset_index"):
        read_responses(pd.DataFrame({"q": [1, 0]}, index=index))
