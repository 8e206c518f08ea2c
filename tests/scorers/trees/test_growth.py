"""The kernel by itself, as a researcher would take it."""

import inspect
import runpy

import jax
import numpy as np

from jaxclf.scorers._trees import _growth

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
