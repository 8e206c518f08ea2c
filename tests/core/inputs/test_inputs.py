"""Data as people hold it gives the result of clean data, or a message that names the cause."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxclf._core.inputs import flattened_columns
from jaxclf.metrics import roc_auc
from jaxclf.scorers import Linear, fit_logistic
from tests.support import assert_close, scored

COLUMNS = {
    "list": lambda a: a.tolist(),
    "pandas": lambda a: pd.Series(a, index=np.arange(len(a))[::-1]),
    "nullable": lambda a: pd.Series(a).convert_dtypes(),
    "categorical": lambda a: pd.Series(a).astype("category"),
    "object": lambda a: a.astype(object),
    "polars": pl.Series,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "strided": lambda a: np.repeat(a, 2)[::2],
}


@pytest.mark.parametrize("wrap", COLUMNS.values(), ids=COLUMNS)
def test_columns(wrap):
    scores, labels, weights, where = scored()
    actual = roc_auc(wrap(scores), wrap(labels), weights=wrap(weights), where=wrap(where))
    assert_close(actual, roc_auc(scores, labels, weights=weights, where=where))


@pytest.mark.parametrize(
    "scores",
    [
        pd.Series([0.1, None, 0.9], dtype="Float64"),
        pl.Series([0.1, None, 0.9]),
        [0.1, None, 0.9],
        np.ma.masked_equal([1, 5, 9], 5),
    ],
)
def test_missing_cells_are_named_and_can_be_masked(scores):
    with pytest.raises(ValueError, match="`scores` holds nan in row 1"):
        roc_auc(scores, [0, 0, 1])
    assert roc_auc(scores, [0, 0, 1], where=[True, False, True]) == 1


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([0.2, 0.7], ["ill", "ok"]), {}, 'y == "ill"'),
        (([0.2, 0.7], pl.Series(["ill", "ok"])), {}, 'y == "ill"'),
        (([0, 1], [0.2, 0.7]), {}, "labels are the second argument"),
        (([1j, 2j], [0, 1]), {}, "real numbers"),
        (([[1, 2], [3]], [0, 1]), {}, "real numbers"),
        ((0.5, 1), {}, "last axis"),
        (([1, 2, 3], [0, 1, 1]), {"where": [0, 1, 2]}, "not a list of indices"),
        ((np.zeros((2, 5)), np.zeros((4, 5))), {}, "must broadcast"),
    ],
)
def test_mistakes_are_explained(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        roc_auc(*arguments, **options)


def test_too_many_rows_are_refused_at_once():
    labels = np.broadcast_to(True, 2**31)
    with pytest.raises(ValueError, match="at most 2,147,483,646 rows"):
        roc_auc(np.broadcast_to(np.float32(0), labels.shape), labels)


def test_inputs_are_left_unchanged():
    given = scored()
    roc_auc(*given[:2], weights=given[2], where=given[3])
    np.testing.assert_equal(given, scored())


@pytest.mark.parametrize(
    "frame", [pd.DataFrame, lambda c: pd.DataFrame(c).convert_dtypes(), pl.DataFrame]
)
def test_frames_of_mixed_dtypes(frame):
    scores, labels, weights, where = scored()
    columns = {"float": scores, "int": weights.astype(int), "bool": where}
    x = np.column_stack(list(columns.values()))
    expected = fit_logistic(x, labels).model(x)
    assert_close(fit_logistic(frame(columns), labels).model(frame(columns)), expected, 1e-5)


@pytest.mark.parametrize("column", [["a", "b"], pd.to_datetime(["2020-01-01", "2021-01-01"])])
def test_a_column_that_is_no_number_is_named(column):
    frame = pd.DataFrame({"age": [1, 2], "town": column})
    with pytest.raises(ValueError, match="column 'town'"):
        Linear(coef=np.ones(2), intercept=np.zeros(()))(frame)


@pytest.mark.parametrize("hold", [np.asarray, jax.device_put])
def test_checks_of_closed_over_rows_are_hidden_from_the_compiler(hold):
    """It would work them out itself, in a second for each 100,000 rows."""
    scores, labels = hold(np.float32([1, 2])), hold(np.int32([0, 1]))
    program = jax.make_jaxpr(lambda where: roc_auc(scores, labels, where=where))(np.ones(2, bool))
    steps = [each.primitive.name for each in program.eqns]
    assert steps.count("optimization_barrier") >= 3  # Scores, labels, and the labels' coding.


def test_an_infinity_does_not_hide_that_float32_flattens_a_column():
    times = np.append(1.7e9 + np.arange(9.0), np.inf)
    x = np.stack([times, times - 1.7e9], axis=1)
    assert flattened_columns(x, 1e-4).tolist() == [True, False]
