import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

from jaxclf.scorers import fit_tree
from tests.support import assert_close, use_engine

# Nearly every test has this shape and depth, so that they share what was compiled.
ROWS, DEPTH = 400, 20
RNG = np.random.default_rng(0)
X, QUERIES = RNG.standard_normal((2, ROWS, 3), np.float32).round(1)
LABELS = RNG.logistic(size=ROWS) < 2 * X[:, 0] * X[:, 1] + X[:, 2]
HOLED = np.where(RNG.random(X.shape) < 0.1 + 0.2 * LABELS[:, None], np.nan, X)
WEIGHTS = RNG.integers(0, 4, ROWS).astype(np.float32)
KEPT = RNG.random(ROWS) < 0.7
ONES = np.ones(ROWS, np.float32)
IMPURITIES = {
    "gini": lambda p: 2 * p * (1 - p),
    "entropy": lambda p: -sum(q * np.log2(q) for q in (p, 1 - p) if q > 0),
    "misclassification": lambda p: min(p, 1 - p),
}


def fit(x=X, labels=LABELS, **options):
    return fit_tree(x, labels, **{"max_depth": DEPTH} | options)


def in_first_column(values):
    values = np.resize(values, ROWS)
    return np.column_stack([values, np.zeros((ROWS, 2), values.dtype)])


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("criterion", IMPURITIES)
def test_every_split_of_a_deep_tree_is_a_best_one(criterion):
    weights = WEIGHTS.astype(float) / 4

    def impurity(rows):
        total = weights[rows].sum()
        return total * IMPURITIES[criterion](weights[rows & LABELS].sum() / total)

    def cost(rows, left):
        sides = rows & left, rows & ~left
        return sum(map(impurity, sides)) if min(weights[s].sum() for s in sides) >= 1 else np.inf

    result = fit(HOLED, criterion=criterion, min_leaf=1, weights=weights)
    tree, objective = jax.device_get(result.model), 0
    pending = [(0, 0, weights > 0)]
    while pending:
        node, depth, rows = pending.pop()
        assert_close(tree.share[node], np.average(LABELS[rows], weights=weights[rows]))
        least = min(
            cost(rows, (column <= value) | (np.isnan(column) & missing_left))
            for column in HOLED.T
            for value in np.unique(column[rows])
            for missing_left in (False, True)
        )
        if tree.feature[node] < 0:
            assert least == np.inf or impurity(rows) == 0 or depth == DEPTH
            assert_close(
                np.asarray(result.model.predict_proba(HOLED))[rows].max(), tree.share[node]
            )
            objective += impurity(rows)
            continue
        column = HOLED[:, tree.feature[node]]
        left = np.where(np.isnan(column), tree.missing_left[node], column <= tree.threshold[node])
        assert_close(cost(rows, left), least, 1e-9)
        pending += zip(
            tree.children[node], [depth + 1] * 2, [rows & left, rows & ~left], strict=True
        )
    assert_close(result.objective, objective)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("x", [X, HOLED], ids=["whole", "holed"])
def test_matches_scikit_learn_on_new_rows(criterion, x):
    # Uneven weights and large leaves leave no two splits tied.
    weights = np.random.default_rng(1).uniform(0.5, 2, ROWS)
    reference = DecisionTreeClassifier(criterion=criterion, min_weight_fraction_leaf=0.04)
    reference.fit(x, LABELS, weights)
    result = fit(x, criterion=criterion, min_leaf=0.04 * weights.sum(), weights=weights)
    assert_close(result.model.predict_proba(QUERIES), reference.predict_proba(QUERIES)[:, 1])
    assert_close(result.model.predict_proba(x), reference.predict_proba(x)[:, 1])
    assert_close(result.model.importances, reference.feature_importances_)
    assert result.steps == reference.get_depth()
    assert result.converged
    assert np.isfinite(result.model(HOLED)).all()


def test_a_split_without_gain_is_still_made():
    x = np.resize([[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0]], (ROWS, 3))
    np.testing.assert_array_equal(fit(x, x[:, 0] ^ x[:, 1]).model.predict(x), x[:, 0] ^ x[:, 1])


@pytest.mark.ci
def test_one_class_gives_one_leaf_when_traced():
    tree = jax.jit(lambda labels: fit(labels=labels))(ONES).model
    assert tree.to_text() == "all rows: share 1, weight 400"
    assert tree.importances.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "values",
    [
        np.float32(1) + np.arange(8, dtype=np.float32) * np.float32(2**-23),
        np.arange(-4, 4, dtype=np.float32) * np.float32(1e-45),
        np.array([-np.inf, -3e38, -1, 0, 1, 3e38, 3.4e38, np.inf], np.float32),
        np.array([0, 1e-9, 1, 1 + 2**-52, 1.7e9, 1.7e9 + 1e-6, 1e30, 1e300]),
        np.arange(8) + 1_700_000_000_000_000_000,
        np.array([-(2**63), 1 - 2**63, -1, 0, 2**53, 2**53 + 1, 2**63 - 2, 2**63 - 1]),
        np.arange(8, dtype=np.uint64) + np.uint64(2**64 - 8),
        np.arange(8, dtype=np.int32) + (2**31 - 8),
        np.arange(8, dtype=np.uint8),
    ],
    ids=lambda values: str(values.dtype),
)
def test_close_values_are_told_apart(values):
    x, labels = in_first_column(values), np.arange(ROWS) % 2 == 1
    np.testing.assert_array_equal(fit(x, labels).model.predict(x), labels)


@pytest.mark.parametrize("origin", [0, 1_700_000_000, 1_700_000_000_000_000_000])
def test_thresholds_lie_midway_between_timestamps(origin):
    tree = fit(in_first_column(origin + np.array([10, 20])), np.arange(ROWS) % 2).model
    decisions = tree.predict(in_first_column(origin + np.array([14, 15, 16])))
    assert decisions[:3].tolist() == [False, False, True]
    assert f"x[0] <= {origin + 15}" in tree.to_text()


def test_float64_decimals_go_where_float32_ones_do():
    x, queries = (array.astype(float).round(1) for array in (X, QUERIES))
    assert_close(fit(x).model(queries), fit().model(QUERIES))


def test_many_values_are_cut_at_weighted_quantiles():
    values = np.random.default_rng(2).permutation(ROWS)
    weights = np.where(values < 55, 3, 1)  # They sum to 2 for each of the 255 bins.
    tree = fit(in_first_column(values), values % 2, max_depth=None, weights=weights).model
    used = set(np.asarray(tree.threshold)[np.asarray(tree.feature) >= 0])
    assert set(np.arange(55) + 0.5) <= used <= {*np.arange(55) + 0.5, *np.arange(55, ROWS, 2) + 0.5}


def test_weights_repeat_rows_and_masks_delete_them():
    # More values than bins are kept, so the quantiles must agree too.
    x = np.where(np.isnan(HOLED[::-1]) & (ONES.cumsum() < 90)[:, None], np.nan, X)
    x += np.random.default_rng(3).random(X.shape, np.float32)
    counts = np.random.default_rng(4).permutation(np.repeat([0, 1, 2, 3], [90, 240, 50, 20]))
    masked = (counts == 0) & KEPT
    rows = np.repeat(np.arange(ROWS), counts)
    options = {"min_leaf": 3}
    weighted = fit(x, weights=np.where(masked, np.nan, counts), where=~masked, **options)
    assert_close(weighted, fit(x[rows], LABELS[rows], **options), 0)


@pytest.mark.parametrize("scale", [1e-60, 0.1, 1e60])
def test_the_scale_of_weights_is_moot(scale):
    weights = WEIGHTS.astype(float)
    scaled = fit(weights=weights * 2.0 ** np.round(np.log2(scale)))
    assert_close(
        scaled.model.predict_proba(QUERIES), fit(weights=weights).model.predict_proba(QUERIES)
    )


@pytest.mark.ci
def test_eager_jit_and_vmap_agree_and_bad_input_gives_nan():
    x, queries = (2**60 + (10 * array).astype(np.int64) for array in (X, QUERIES))
    weights = np.stack([WEIGHTS, ONES, -ONES, ONES])
    depths, leaves = np.array([3, DEPTH, 3, -1], np.int32), np.array([9, 2, 1, 1], np.float32)

    def one(weights, depth, leaf):
        return fit(x, weights=weights, max_depth=depth, min_leaf=leaf)

    fits = jax.jit(jax.vmap(one))(weights, depths, leaves)
    shares = fits.model.predict_proba(queries)
    assert fits.converged.tolist() == [True, True, False, False]
    assert np.isnan(shares[2:]).all()
    assert fits.steps[0] == 3
    second = jax.tree.map(lambda leaf: leaf[1], fits)
    assert_close(second, one(ONES, DEPTH, 2))
    assert_close(shares[1], fit(x - 2**60, min_leaf=2).model.predict_proba(queries - 2**60))


@pytest.mark.ci
def test_traced_x64_columns_with_more_bins_than_a_byte_holds():
    x, labels = np.geomspace(1e-300, 1e300, ROWS), np.isin(np.arange(ROWS), [1, 2, 300])
    x[2] = np.nan
    with jax.enable_x64(True):
        shares = jax.jit(lambda x: fit(x, labels, bins=ROWS).model.predict_proba(x))(x)
        assert shares.dtype == np.float64
        assert_close(shares, labels, 0)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_gives_its_names_to_the_text(frame):
    age = np.resize([20, 30, 40, 40], ROWS)
    income = np.resize([1.5, 1.5, 1.5, np.nan], ROWS)
    table = frame({"age": age, "income": income, "member": ONES > 0})
    tree = fit(table, np.arange(ROWS) % 4 == 2).model
    assert tree.to_text(table.columns).splitlines() == [
        "all rows: share 0.25, weight 400",
        "  age <= 35: share 0, weight 200",
        "  age > 35 or missing: share 0.5, weight 200",
        "    income is present: share 1, weight 100",
        "    income is missing: share 0, weight 100",
    ]


def test_memory_follows_the_nodes_that_can_exist():
    shapes = jax.eval_shape(lambda: fit(max_depth=60).model)
    assert {len(leaf) for leaf in jax.tree.leaves(shapes)} == {2 * ROWS - 1, 3}


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: fit(max_depth=-1), "`max_depth` must be a whole number"),
        (lambda: fit(max_depth=2.5), "`max_depth` must be a whole number"),
        (lambda: fit(min_leaf=np.nan), "`min_leaf` must be at least 0"),
        (lambda: fit(bins=1), "whole number from 2"),
        (lambda: fit(criterion="mse"), "one of .'gini'"),
        (lambda: fit(np.broadcast_to(0, (ROWS, 2**17))), "`bins` times the columns"),
        (lambda: fit(in_first_column(np.array([0, 1e-99])), np.arange(ROWS) % 2), "Column 0"),
        (lambda: fit().model(X[:, :2]), "the model's 3 columns"),
        (lambda: fit().model.to_text(["a"]), "must name the model's 3 columns"),
        (lambda: jax.tree.map(lambda leaf: leaf[None], fit().model).to_text(), "one tree"),
    ],
)
def test_bad_input_is_explained(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.parametrize("weighted", [False, True])
def test_values_that_hold_most_rows_leave_bins_for_the_others(weighted):
    values = np.concatenate([np.zeros(80_000), np.arange(1, 301), np.full(250, 400)])
    weights = np.full(len(values), 0.7) if weighted else None
    tree = fit_tree(values, values > 150, max_depth=1, weights=weights).model
    assert abs(tree.threshold[0] - 150.5) <= 1


@pytest.mark.ci
def test_both_engines_cut_alike_where_a_quantile_falls_midway_through_a_value():
    rng = np.random.default_rng(5)
    for _ in range(20):
        x = np.where(rng.random(X.shape) < 0.6, X.round(), rng.permutation(X)).astype(np.float32)
        options = {"bins": 12, "weights": rng.permutation(WEIGHTS)}
        with use_engine("numpy"):
            expected = fit(x, **options)
        with use_engine("xla"):
            assert_close(fit(x, **options), expected)


def test_a_tie_goes_to_the_first_column_however_many_bins_each_has():
    fine = np.arange(ROWS) // 2
    for columns in [fine, fine // 20, fine >= 100], [fine >= 100, fine // 20, fine]:
        assert fit(np.column_stack(columns), fine >= 100).model.feature[0] == 0


def test_a_level_that_allows_no_split_adds_no_depth():
    result = fit(in_first_column(np.array([0, 0, 1, 1])), np.resize([0, 1, 1, 1], ROWS))
    assert (result.steps, result.model.to_text().count("share")) == (1, 3)


def test_a_split_beside_infinity_has_a_finite_rule():
    tree = fit_tree([1, 2, np.inf, np.inf], [0, 0, 1, 1], max_depth=2).model
    assert "x[0] <= 2.0:" in tree.to_text().replace(" or missing", "")
    assert tree.predict_proba([1.0]).shape == (1,)


def test_a_mask_alone_equals_deleted_rows(traced):
    def masked(where):
        return fit(where=where, min_leaf=10)

    ours, deleted = (
        (jax.jit(masked) if traced else masked)(KEPT),
        fit(X[KEPT], LABELS[KEPT], min_leaf=10),
    )
    assert ours.model.to_text() == deleted.model.to_text()
    assert_close(ours.objective, deleted.objective)


@pytest.mark.parametrize("heavier", [0, 1])
def test_a_gap_that_training_never_saw_goes_to_the_heavier_side(heavier):
    labels = np.arange(ROWS) % 2
    tree = fit(in_first_column(np.float32(labels)), labels, weights=1 + (labels == heavier)).model
    assert tree.predict_proba([[np.nan, 0, 0]]) == heavier


@pytest.mark.ci
@pytest.mark.parametrize(("shape", "depth"), [((3001, 3), 11), ((70_001, 9), 11), ((70_001, 9), 5)])
def test_both_engines_grow_the_same_tree_over_many_tiles_of_nodes_and_rows(shape, depth):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    labels = rng.logistic(size=len(x)) < 2 * np.sin(3 * x).sum(axis=1)
    with use_engine("numpy"):
        expected = fit(x, labels, max_depth=depth)
    with use_engine("xla"):
        assert_close(fit(x, labels, max_depth=depth), expected)


@pytest.mark.ci
def test_rows_that_lost_the_digits_of_their_leaf_are_never_scored():
    x = 1.7e9 + np.arange(0.0, 2000, 10)
    tree = fit_tree(x, (x > 1.7e9 + 1000) & (x < 1.7e9 + 1040), max_depth=2).model
    blurred = np.float32(x) == np.float32(1.7e9 + 1020)
    np.testing.assert_allclose(jax.jit(tree)(x), np.where(blurred, np.nan, tree(x)), rtol=1e-6)
