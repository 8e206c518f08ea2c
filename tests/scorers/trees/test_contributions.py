"""Shapley values beside their definition, summed over all subsets in float64."""

import itertools
import math

import jax
import numpy as np
import pandas as pd
import pytest

from jaxclf.scorers import fit_boosting, fit_forest, fit_tree
from tests.support import assert_close

RNG, KEY = np.random.default_rng(0), jax.random.key(0)
X = RNG.integers(0, 6, (300, 4)).astype(np.float32)
KIND, SHOP, TOWN = (RNG.integers(0, levels, 300) for levels in (4, 35, 35))
LABELS = RNG.logistic(size=300) < (X[:, 0] - 2) * (X[:, 1] - 3) + (KIND % 2) * X[:, 2] + SHOP % 3
X[RNG.random(X.shape) < 0.1], X[:, 3] = np.nan, 1
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(kind=pd.Categorical(KIND))


def brute_force(left, player, goes_left, value, weight, players):
    """`goes_left` has one row's side at each node, and `weight` the leaves'."""

    def mass(node):
        return weight[node] if left[node] < 0 else mass(left[node]) + mass(left[node] + 1)

    def mean(node, known):
        if left[node] < 0:
            return float(value[node])
        if player[node] in known:
            return mean(left[node] + (not goes_left[node]), known)
        return sum(mass(c) * mean(c, known) for c in (left[node], left[node] + 1)) / mass(node)

    used, values = set(player[left >= 0].tolist()), np.zeros(players + 1)
    for one in used:
        for size in range(len(used)):
            for others in itertools.combinations(used - {one}, size):
                gain = mean(0, {one, *others}) - mean(0, others)
                values[one] += gain / len(used) / math.comb(len(used) - 1, size)
    values[-1] = mean(0, ())
    return values


def test_a_tree_takes_the_indicators_of_a_category_as_one_player():
    model = fit_tree(FRAME, LABELS, max_depth=7, min_leaf=3).model
    tree, matrix, ours = jax.device_get(model), model.encoder(FRAME), model.contributions(FRAME)
    assert_close(ours.sum(axis=1), model(FRAME))
    share = np.clip(
        tree.share, *((tree.share + np.array([[1], [-1]]) / (tree.weight + 1) + [[0], [1]]) / 2)
    )
    for row in range(4):
        cells = matrix[row, tree.feature]
        left = np.where(np.isnan(cells), tree.missing_left, cells <= tree.threshold)
        with np.errstate(all="ignore"):
            scores = np.log(share / (1 - share))
        expected = brute_force(
            tree.children[:, 0], np.minimum(tree.feature, 4), left, scores, tree.weight, 5
        )
        assert_close(ours[row], expected)
    assert not ours[:, 3].any()


@pytest.mark.parametrize("fit", [fit_boosting, pytest.param(fit_forest, marks=pytest.mark.ci)])
def test_an_ensemble_adds_its_trees_and_halves_its_pairs(fit):
    frame = FRAME.assign(shop=pd.Categorical(SHOP), town=pd.Categorical(TOWN))
    options = {"depth": 4, "columns": 1} if fit is fit_boosting else {"min_leaf": 8}
    model = fit(KEY, frame, LABELS, trees=3, **options).model
    ours, trees = model.contributions(frame), jax.device_get(model)
    assert_close(ours.sum(axis=1), model(frame))
    # Four numbers; the counts and the shares of shop and town; their pair; and kind.
    players, codes = np.array([0, 1, 2, 3, 5, 6, 5, 6, 7, 4]), np.asarray(model._read(frame)[1])
    assert (trees.feature == 8).any()
    for row in range(2):
        code = codes[row][trees.feature]
        left = np.where(trees.feature == 9, code == trees.bin, code <= trees.bin)
        left = np.where(code == 255, trees.missing_left, left)
        arrays = trees.left, players[trees.feature], left, trees.value, trees.weight
        *each, pair, baseline = sum(brute_force(*tree, 8) for tree in zip(*arrays, strict=True))
        expected = [*each[:5], *(each[5:] + pair / 2), baseline + trees.baseline]
        assert_close(ours[row], np.array(expected))


@pytest.mark.ci
def test_a_traced_stack_explains_each_of_its_models():
    models = [fit_boosting(jax.random.key(s), X, LABELS, trees=2, depth=1).model for s in (0, 1)]
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *models)
    ours = jax.jit(lambda stack, x: stack.contributions(x))(stack, X[:6].reshape(2, 3, 4))
    assert ours.shape == (2, 2, 3, 5)
    assert_close(ours.sum(axis=-1), stack(X[:6]).reshape(2, 2, 3))
