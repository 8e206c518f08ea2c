import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxclf.uncertainty import compare
from tests.support import assert_close

A, B = np.random.default_rng(0).normal(0.8, 0.02, (2, 3, 10))


@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 0.9999])
@pytest.mark.parametrize("runs", [2, 3, 10, 500])
def test_independent_runs_match_scipy(runs, level):
    a, b = np.random.default_rng(runs).normal(size=(2, 4, runs))
    peer, found = stats.ttest_rel(a, b, axis=-1), compare(a, b, test_share=0, level=level)
    assert_close((found.z, found.p_value), (peer.statistic, peer.pvalue), 1e-10)
    assert_close((found.low, found.high), tuple(peer.confidence_interval(level)), 1e-9)


def test_shared_rows_widen_the_interval_as_nadeau_and_bengio_say():
    error = np.sqrt((A - B).var(axis=-1, ddof=1) * (1 / 10 + 200 / 800))
    expected = stats.t.interval(0.95, 9, (A - B).mean(axis=-1), error)
    found = compare(A, B, test_share=0.2)
    assert_close((found.low, found.high), expected, 1e-10)


def test_one_number_or_one_row_is_the_baseline_of_all():
    peer = stats.ttest_1samp(A, 0.8, axis=-1)
    assert_close(compare(A, 0.8, test_share=0).p_value, peer.pvalue)
    assert_close(compare(A, B[0], test_share=0), compare(A, B[[0, 0, 0]], test_share=0))


def test_runs_that_never_vary():
    same, shifted = (compare(np.uint8([1, 2]), b, test_share=0.1) for b in ([1, 2], [2, 3]))
    assert (same.z, same.p_value, same.low, same.high) == (0, 1, 0, 0)
    assert (shifted.z, shifted.p_value, shifted.high) == (-np.inf, 0, -1)


def test_rounding_is_no_difference():
    assert compare([0.1 + 0.2] * 5, [0.3] * 5, test_share=0.2).p_value == 1
    assert compare([0.3 + 1e-14] * 5, [0.3] * 5, test_share=0.2).p_value == 0


def test_results_are_of_the_kind_given():
    expected = compare(A[0], B[0], test_share=0.2)
    assert_close(compare(pd.Series(A[0]), list(B[0]), test_share=0.2), expected)
    found = compare(jax.device_put(A[0]), B[0], test_share=0.2)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(found))
    assert_close(found, expected, 1e-4)


@pytest.mark.ci
def test_everything_may_be_traced_and_what_is_invalid_gives_nan():
    traced = jax.jit(jax.vmap(lambda a, b, s, level: compare(a, b, test_share=s, level=level)))
    shares, levels = np.array([0.2, 0.2, 0.2]), np.array([0.9, 0.9, 0.9])
    assert_close(traced(A, B, shares, levels), compare(A, B, test_share=0.2, level=0.9), 1e-4)
    a, shares[1], levels[2] = A.copy(), 1, 95
    a[0, 3] = np.inf
    assert np.isnan(jax.tree.leaves(traced(a, B, shares, levels))).all()


@pytest.mark.parametrize(
    ("a", "b", "share", "message"),
    [
        ([1.0], [2.0], 0, "two or more runs"),
        ([1, 2], [1, 2, 3], 0, "same two or more runs"),
        (A, B[:2], 0, r"\(3, 10\) and \(2, 10\)"),
        (pd.DataFrame(A.T), pd.DataFrame(B.T), 0, "Pass one column"),
        ([1, 2], [1, None], 0, "`b` holds nan in row 1"),
        ([1, 2], [1, 3], 20, "`test_share` must be a share"),
        ({"auc": [1, 2]}, [1, 3], 0, "one result for each run"),
    ],
)
def test_bad_input_is_explained(a, b, share, message):
    with pytest.raises(ValueError, match=message):
        compare(a, b, test_share=share)
