import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxclf
from jaxclf.decisions import GroupRule, best_threshold, group_thresholds
from jaxclf.metrics import Confusion, confusion
from tests.archive.examples import SAVED, X
from tests.support import assert_close, scored

COSTS = [
    lambda c: -c.profit(tp=300, fp=-700),
    lambda c: c.error,
    lambda c: c.balanced_error,
    lambda c: c.profit(tp=1, fp=-2.3, fn=0.4, tn=0.1),
]
SCORES, LABELS, WEIGHTS, _ = scored(ties=False)
CODES = np.arange(60) % 3
NAMES = np.array(["east", "north", "west"])[CODES]
fit = functools.partial(group_thresholds, SCORES, LABELS, cost=COSTS[0], equal="tpr", tolerance=0.1)
RULE = fit(groups=NAMES)


def table(seed, rows=24):
    """Up to four groups, each with both classes."""
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 5)
    groups = np.r_[np.arange(2 * count) // 2, rng.integers(count, size=rows - 2 * count)]
    labels = np.r_[np.arange(2 * count) % 2, rng.integers(2, size=rows - 2 * count)]
    scores = np.float32(rng.normal(labels + groups / 2).round(seed % 3))
    if seed % 7 == 0:
        scores[rng.integers(rows, size=3)] = np.inf, -np.inf, -np.inf
    weights = [np.ones(rows), rng.integers(1, 4, rows), rng.uniform(0.1, 2, rows)][seed // 3 % 3]
    weights[2 * count :] *= rng.random(rows - 2 * count) < 0.85
    return scores, labels == 1, np.int32(7 * groups - 3), np.float32(weights)


def judge(scores, labels, groups, weights, thresholds, cost, equal):
    """The cost and the widest gap in rate, for every combination of the groups' thresholds."""
    tp = fp = 0
    weights, rates = np.float64(weights), []
    counted = weights * {"tpr": labels, "fpr": ~labels, "share": 1, None: 1}[equal]
    for group, own in zip(np.unique(groups), np.ix_(*thresholds), strict=True):
        called = (scores > own[..., None]) & (groups == group)
        tp, fp = tp + called @ (weights * labels), fp + called @ (weights * ~labels)
        rates.append(called @ counted / counted[groups == group].sum())
    counts = Confusion(tp=tp, fp=fp, fn=abs(weights @ labels - tp), tn=abs(weights @ ~labels - fp))
    return cost(counts), np.ptp(np.broadcast_arrays(*rates), axis=0) * (equal is not None)


def check_against_exhaustive_search(find, seed, cost, equal):
    scores, _, groups, _ = rows = table(seed)
    tolerance = [0, 0.01, 0.1, 0.2, 0.25, 1 / 3, 0.7, 1][seed % 8]
    rule, ids = find(*rows, tolerance), np.unique(groups)
    chosen = np.asarray(rule.thresholds)[np.searchsorted(rule.ids, ids), None]
    found, gap = judge(*rows, chosen, cost, equal)
    every = [np.unique(np.append(scores[groups == each], [-np.inf])) for each in ids]
    costs, gaps = judge(*rows, every, cost, equal)
    assert gap <= tolerance + 1e-12, seed
    assert_close(found.item(), costs[gaps <= tolerance + 1e-12].min(), 1e-9)


def finder(cost, equal):
    return lambda scores, labels, groups, weights, tolerance: group_thresholds(
        scores, labels, groups=groups, cost=cost, equal=equal, tolerance=tolerance, weights=weights
    )


@pytest.mark.parametrize("seeds", [48, pytest.param(1500, marks=pytest.mark.release)])
@pytest.mark.parametrize("equal", [None, "tpr", "fpr", "share"])
def test_it_matches_exhaustive_search(equal, seeds):
    for seed in range(seeds):
        cost = COSTS[seed // 5 % 4]
        check_against_exhaustive_search(finder(cost, equal), seed, cost, equal)


@pytest.mark.release
def test_traced_groups_match_it_too_and_their_rule_decides_alike():
    find = jax.jit(finder(COSTS[0], "share"))
    decide = jax.jit(lambda rule, scores, groups: rule(scores, groups))
    for seed in range(48):
        check_against_exhaustive_search(find, seed, COSTS[0], "share")
        scores, _, groups, _ = rows = table(seed)
        rule, expected = find(*rows, 0.1), finder(COSTS[0], "share")(*rows, 0.1)(scores, groups)
        np.testing.assert_array_equal(decide(rule, scores, groups), expected)
        np.testing.assert_array_equal(rule(scores, groups), expected)


def test_many_rows_match_a_search_of_every_window():
    rng = np.random.default_rng(0)
    groups, labels = rng.integers(10, size=3000), rng.random(3000) < 0.6
    scores = rng.normal(labels * (1 + groups / 5)).round(2)
    cuts = np.append(np.unique(scores), [-np.inf])
    each = [confusion(scores, labels, threshold=cuts, where=groups == g) for g in range(10)]
    lows, total = np.unique([counts.tpr for counts in each])[:, None], 0
    for counts in each:
        inside = (counts.tpr >= lows) & (counts.tpr <= lows + 0.02)
        total = total + np.where(inside, COSTS[0](counts), np.inf).min(axis=1)
    rule = group_thresholds(
        scores, labels, groups=groups, cost=COSTS[0], equal="tpr", tolerance=0.02
    )
    assert COSTS[0](confusion(rule(scores, groups), labels, threshold=0.5)) == total.min()


@pytest.mark.parametrize("cost", COSTS[:2])
def test_one_group_gets_the_best_threshold(cost):
    found = fit(groups=np.zeros(60), cost=cost, weights=WEIGHTS).thresholds
    assert found == best_threshold(SCORES, LABELS, cost=cost, weights=WEIGHTS)


@pytest.mark.parametrize(
    "hold",
    [
        list,
        pd.Series,
        pl.Series,
        lambda names: pd.Categorical(names, ["west", "south", "north", "east"]),
        lambda names: pl.Series(names, dtype=pl.Categorical),
        lambda names: [" " * (row % 2) + name for row, name in enumerate(names)],
    ],
)
def test_names_may_be_held_in_any_way(hold):
    rule = fit(groups=hold(NAMES))
    assert rule.ids.tolist() == ["east", "north", "west"]
    assert rule.thresholds.tolist() == RULE.thresholds.tolist()
    np.testing.assert_array_equal(RULE(SCORES, hold(NAMES)), RULE.thresholds[CODES] < SCORES)


@pytest.mark.parametrize(
    "groups",
    [
        np.uint8(CODES),
        CODES * 10**7 - 5,
        CODES + 2**60,
        CODES / 2,
        pd.array(CODES, "Int64"),
        jax.device_put(CODES),
        pd.cut(CODES, [-1, 0, 1, 2]),
        CODES.astype("datetime64[D]"),
    ],
)
def test_so_may_other_ids(groups):
    rule = jax.tree.map(lambda leaf: leaf, fit(groups=groups))
    assert rule.thresholds.tolist() == RULE.thresholds.tolist()
    np.testing.assert_array_equal(rule(SCORES[::-3], groups[::-3]), RULE(SCORES, NAMES)[::-3])


def test_a_rule_reads_other_spellings_and_dtypes():
    assert RULE([9, -9], ["NORTH ", "West"]).tolist() == [True, False]
    assert fit(groups=CODES > 0)([9, -9], [1.0, 0]).tolist() == [True, False]
    assert RULE([], []).shape == (0,)


def test_a_rule_reads_a_name_that_comes_in_two_cases():
    assert RULE([9, -9], ["North", "north"]).tolist() == [True, False]
    apart = GroupRule(ids=np.array(["A", "a"]), thresholds=np.array([0.0, 2.0]))
    assert apart([1, 1], ["a", "A"]).tolist() == [False, True]


def test_a_rule_may_be_written_by_hand():
    cuts = pd.Series({"b": 2, "a": 0})
    for ids, thresholds in (cuts.index, cuts), (["b", "a"], [2, 0]):
        assert GroupRule(ids=ids, thresholds=thresholds)([1, 1], ["a", "b"]).tolist() == [1, 0]
    with pytest.raises(ValueError, match="`ids` must rise"):
        GroupRule(ids=np.array([3, 1, 2]), thresholds=np.zeros(3))([1], [1], unseen=9)
    with pytest.raises(ValueError, match="for each of its `ids`"):
        GroupRule(ids=np.array(["a", "b"]), thresholds=np.zeros(3))([1], ["a"])


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**1000])
def test_the_scale_of_the_weights_changes_nothing(scale):
    plain, scaled = (
        fit(groups=CODES, cost=lambda c: c.error, weights=WEIGHTS.astype(float) * each)
        for each in (1, scale)
    )
    assert scaled.thresholds.tolist() == plain.thresholds.tolist()


def test_masked_rows_may_lack_an_id_and_make_no_group():
    kept = CODES != 0
    rule = fit(groups=np.where(kept, NAMES, np.array(None)), where=kept)
    assert rule.ids.tolist() == ["north", "west"]
    assert fit(groups=CODES, weights=kept * 1.0).thresholds.tolist() == rule.thresholds.tolist()


def test_an_unseen_group_is_refused_unless_it_is_given_a_threshold():
    with pytest.raises(ValueError, match=r"holds 'south'.*'east', 'north', 'west'.*`unseen=`"):
        RULE([9, 9], ["east", "south"])
    for rule, unknown in (RULE, 1), (fit(groups=CODES), "1"), (fit(groups=CODES), 3):
        with pytest.raises(ValueError, match="has no threshold"):
            rule([9], [unknown])
    assert RULE([9, 9, 11], ["east", "south", "south"], unseen=10).tolist() == [True, False, True]


@pytest.mark.ci
def test_a_rule_goes_through_jit_and_vmap():
    tolerances = np.float32([0.1, 1])
    each = [fit(groups=NAMES, tolerance=tolerance) for tolerance in tolerances]
    rules = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    expected = np.stack([rule(SCORES, NAMES) for rule in each])
    shapes = jax.eval_shape(jax.vmap(lambda t: fit(groups=NAMES, tolerance=t)), tolerances)
    chex.assert_trees_all_equal_shapes_and_dtypes(shapes, rules)
    np.testing.assert_array_equal(rules(SCORES, NAMES), expected)
    np.testing.assert_array_equal(jax.jit(jax.vmap(lambda r: r(SCORES, NAMES)))(rules), expected)
    by_code = jax.jit(dataclasses.replace(RULE, ids=np.int32([0, 1, 2])))
    assert by_code(np.float32([9, 9, np.nan]), np.int32([2, 3, 2])).tolist() == [True, False, False]
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(RULE)(SCORES, CODES)


def test_a_saved_rule_gives_its_recorded_decisions():
    path = SAVED / "group_rule.safetensors"
    assert jaxclf.load(path)(X[:, 1], ["zoë", "al"] * 12).tolist() == jaxclf.load_metadata(path)


def test_a_rule_is_frozen_and_saves(tmp_path):
    with pytest.raises(dataclasses.FrozenInstanceError):
        RULE.thresholds = 0
    for groups in NAMES, CODES, CODES + 2**60:
        jaxclf.save(tmp_path / "rule", fit(groups=groups))
        rule = jaxclf.load(tmp_path / "rule")
        assert isinstance(rule, GroupRule)
        np.testing.assert_array_equal(rule(SCORES, groups), RULE(SCORES, NAMES))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": lambda c: -c.f1}, "linear in the counts"),
        ({"cost": lambda c: jnp.where(c.tp + c.fp > 50, np.inf, c.error)}, "linear in the counts"),
        ({"cost": "error"}, "must be a function"),
        ({"equal": "ppv"}, "`equal` must be one of"),
        ({"tolerance": 5}, "`tolerance` must be"),
        ({"groups": NAMES[1:]}, "one id for each row"),
        ({"groups": [*NAMES[1:], None]}, "missing or mixed ids"),
        ({"groups": [*NAMES[1:], "East"]}, "both 'East' and 'east'"),
        ({"where": (LABELS == 0) | (CODES != 1)}, "Group 'north' has no positives"),
        ({"where": LABELS == 0}, "one class only"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"groups": NAMES} | options)
