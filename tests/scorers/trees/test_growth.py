"""The kernel by itself, as a researcher would take it."""

import inspect
import runpy

import jax
import numpy as np
import pytest

from jaxclf.scorers._trees import _growth, _histograms
from jaxclf.scorers._trees._binning import bin_rows

BINS = 8
RNG = np.random.default_rng(0)
CODES = RNG.integers(0, BINS, (3, 200))
LABELS = RNG.logistic(size=200) < (CODES[0] > 0) * 3 + CODES[1] / 4 - 3.5
RULE = "        both = self.measure(*left[:2]) + self.measure(*right[:2])\n"
# Kolmogorov and Smirnov's: part the two classes' shares as far as possible.
OTHER_RULE = """
        shares = [left[c] / (left[c] + right[c]) for c in (0, 1)]
        both = -abs(shares[0] - shares[1])
"""
CLASSES = np.stack([~LABELS, LABELS], axis=1).astype(np.int32)


def widest_gap(rows):
    negatives, positives = CODES[:, rows & ~LABELS], CODES[:, rows & LABELS]
    gaps = [(negatives <= cut).mean(1) - (positives <= cut).mean(1) for cut in range(BINS)]
    return np.unravel_index(np.abs(gaps).T.argmax(), (len(CODES), BINS))


def test_a_copy_of_the_file_takes_another_split_rule(tmp_path, traced):
    source = inspect.getsource(_growth)
    assert source.count(RULE) == 1
    (tmp_path / "mine.py").write_text(source.replace(RULE, OTHER_RULE))
    mine = runpy.run_path(str(tmp_path / "mine.py"))

    def grow(codes, classes):
        rule = mine["Impurity"](mine["gini"])
        return mine["grow"](codes, classes, rule, bins=BINS, most_leaves=4, max_depth=2)

    everyone = np.ones(200, bool)
    nodes, depth = (jax.jit(grow) if traced else grow)(CODES, CLASSES)
    left = CODES[nodes.feature[0]] <= nodes.below[0]
    assert depth == 2
    for node, rows in enumerate([everyone, left, ~left]):
        assert (nodes.feature[node], nodes.below[node]) == widest_gap(rows)
    gini, _ = _growth.grow(
        CODES, CLASSES, _growth.Impurity(_growth.gini), bins=BINS, most_leaves=4, max_depth=2
    )
    assert not np.array_equal(gini.below[:3], nodes.below[:3])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64, np.uint8, bool])
@pytest.mark.parametrize("bins", [2, 16, 300])
def test_binning_by_value_equals_binning_in_order(dtype, bins):
    rng = np.random.default_rng(bins)
    x = rng.normal(size=(3000, 7)) * [1, 1, 1, 1e-3, 0, 30, 1] + [0, 0, 0, 37, 0, 100, 0]
    x[:, 1], x[:, 2] = x[:, 1].round(), np.maximum(x[:, 2] - 1, 0)
    if np.dtype(dtype).kind == "f":
        x[::9, 3], x[:, 6], x[:4, 0] = np.nan, np.nan, [np.inf, -np.inf, -0.0, 0.0]
    x = (x * 2**55 if dtype is np.int64 else abs(x) if dtype is np.uint8 else x).astype(dtype)
    ours, theirs = (bin_rows(x, weights, bins) for weights in (None, np.ones(len(x))))
    np.testing.assert_array_equal(ours.codes, theirs.codes)
    np.testing.assert_array_equal(*(x[b.ends, np.arange(7)[:, None, None]] for b in (ours, theirs)))


@pytest.mark.parametrize("most_nodes", [4, 128])
def test_subtracted_sums_grow_the_same_tree(most_nodes, monkeypatch):
    """With 4, the wide levels in the middle are summed anew."""

    def grow(most_nodes):
        monkeypatch.setattr(_histograms, "_LEVEL_NODES", most_nodes)
        rule, rows = _growth.Impurity(_growth.gini), CLASSES * (CODES[2, :, None] != 1)
        return _growth.grow(CODES, rows, rule, bins=BINS - 1, most_leaves=200, max_depth=30)

    jax.tree.map(np.testing.assert_array_equal, grow(most_nodes), grow(0))
