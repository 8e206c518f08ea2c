import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array

from jaxclf.factorisation import IdMap, to_triples

HOLDERS = [list, np.array, pd.Series, pl.Series, lambda ids: pd.Series(ids, dtype="category")]


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize("ids", [["zoë", "al", "zoë", "bo"], [2**62 + 1, -7, 2**62 + 1, 2**62]])
def test_ids_go_to_indices_and_back(hold, ids):
    known = IdMap(hold(ids))
    assert known.encode(hold(ids)).tolist() == [2, 0, 2, 1]
    assert known.decode([[2, 0], [2, 1]]).ravel().tolist() == ids
    assert (len(known), known.encode(ids[1]), known.encode([]).shape) == (3, 0, (0,))


def test_integer_types_mix_exactly():
    known = IdMap([2**64 - 1, 2**62, 2**62 + 1, 5])
    assert known.encode([2**62 + 1, -1, 2**62 + 2], unseen=-1).tolist() == [2, -1, -1]
    assert known.encode(np.array([5.0])) == known.encode(np.int8([5])) == 0


def test_unseen_ids_raise_or_get_the_index_given():
    known = IdMap(["al", "bo"])
    with pytest.raises(ValueError, match=r"'alf'.*2 such.*unseen="):
        known.encode(["bo", "alf", "cy"])
    assert known.encode(["bo", "alf", "cy", "a"], unseen=2).tolist() == [1, 2, 2, 2]
    with pytest.raises(ValueError, match="one type"):
        known.encode([1], unseen=2)
    with pytest.raises(ValueError, match="`indices` holds -2"):
        known.decode([-2])


@pytest.mark.parametrize(
    "ids",
    [
        ["a", None],
        ["a", 1],
        [1, np.nan],
        [1.5],
        [2.0**60],
        [2**70],
        np.array([True]),
        pd.Series(["a", None]),
        pd.Series([1, None], dtype="Int64"),
        pl.Series(["a", None]),
    ],
)
def test_ambiguous_ids_are_refused(ids):
    with pytest.raises(ValueError, match="`ids`"):
        IdMap(ids)


@pytest.mark.parametrize(
    "table",
    [
        [[1, None], [None, None], [0, 1]],
        np.array([[1, np.nan], [np.nan, np.nan], [-1, 1]], np.float32),
        np.ma.masked_equal([[1, 9], [9, 9], [0, 1]], 9),
        pd.DataFrame({"a": [True, None, False], "b": [None, None, 1]}).convert_dtypes(),
        pl.DataFrame({"a": [True, None, False], "b": [None, None, 1]}),
    ],
)
def test_missing_cells_are_left_out(table):
    np.testing.assert_equal(to_triples(table), ([0, 2, 2], [0, 0, 1], [True, False, True]))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[1, 0], [1, 9]], "9 in row 1, column 1"),
        ([[1, 0], [-1, 1]], "-1 in row 1, column 0.*NaN for a missing"),
        (pd.DataFrame({"name": ["al"], "q": [1]}), "column 'name'"),
        ([1, 0], "rows and columns"),
        (csr_array(np.eye(2)), "sparse"),
    ],
)
def test_other_tables_are_refused(table, message):
    with pytest.raises(ValueError, match=message):
        to_triples(table)
