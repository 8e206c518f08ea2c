from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from jax.tree_util import Partial
from scipy import spatial, stats

from jaxclf.gan import _judges, copying_test, two_sample_test
from jaxclf.scorers import fit_logistic
from tests.support import assert_close, ci, scored

KEY = jax.random.key(0)


def samples(seed=0):
    """Unequal sizes, a constant column, and one far from zero."""
    x = np.random.default_rng(seed).normal(size=(500, 3)) * [1, 0, 1e-3] + [0, 7, 1e6]
    return x[:100], x[100:]


@pytest.mark.parametrize("ties", [False, True])
def test_the_p_value_is_mann_and_whitneys(ties):
    scores, labels, *_ = scored(ties=ties)
    scores, labels = scores - 0.15 * labels.astype(np.float32), labels == 1
    peer = stats.mannwhitneyu(scores[labels], scores[~labels], alternative="greater")
    assert_close(_judges._rank_test(*jax.device_put((scores, labels)))[1], peer.pvalue, 1e-5)


@pytest.mark.release
@pytest.mark.parametrize("classifier", ["linear", "nearest"])
def test_the_level_holds(classifier):
    x = np.random.default_rng(0).normal(size=(400, 200, 3)).astype(np.float32)
    test = partial(two_sample_test, KEY, classifier=classifier)
    results = jax.jit(lambda x: jax.lax.map(lambda x: test(x[:50], x[50:]), x))(x)
    assert 0.02 < np.mean(np.asarray(results.p_value) < 0.05) < 0.08
    assert abs(results.accuracy.mean() - 0.5) < 0.01


@pytest.mark.parametrize(
    "classifier",
    [
        ci("mlp"),
        "linear",
        "nearest",
        fit_logistic,
        ci(Partial(lambda w, x: x @ w[1:] + w[0], jnp.zeros(4))),
    ],
    ids=["mlp", "linear", "nearest", "a fit", "a network"],
)
def test_a_shift_is_found_and_its_absence_is_not(classifier):
    real, other = samples()
    alike, apart = (
        two_sample_test(KEY, real, generated, classifier=classifier)
        for generated in (other, other + np.array([0, 0, 3e-3]))
    )
    assert alike.p_value > 0.01
    assert abs(alike.accuracy - 0.5) < 0.12
    assert apart.p_value < 1e-9
    assert apart.accuracy > 0.75


@pytest.mark.ci
def test_the_mlp_sees_a_change_of_spread_that_a_line_misses():
    real, other = samples()
    test = partial(two_sample_test, KEY, real, other * [4, 1, 1])
    assert test(classifier="mlp").auc > 0.7 > test(classifier="linear").auc


def test_identical_constants_cannot_be_told_apart():
    result = two_sample_test(KEY, np.ones((100, 3)), np.ones((400, 3)), classifier="linear")
    assert_close([result.accuracy, result.auc, result.p_value], [0.5, 0.5, 1])


def test_copying_matches_a_k_d_tree_and_counts_the_copies():
    training, held_out, fresh = np.random.default_rng(0).normal(size=(3, 500, 4)) * [1, 2, 3, 4]
    honest = copying_test(fresh, training=training, held_out=held_out)
    tree = spatial.KDTree(training / training.std(axis=0))
    found, usual = (tree.query(x / training.std(axis=0))[0] for x in (fresh, held_out))
    assert_close(honest.distance_ratio, found.mean() / usual.mean(), 1e-5)
    assert_close(honest.p_value, stats.mannwhitneyu(found, usual, alternative="less").pvalue, 1e-3)

    fresh[:150] = training[:150] + 1e-3
    partly = copying_test(fresh, training=training, held_out=held_out)
    assert honest.too_close < 0.1 < 0.3 <= partly.too_close < 0.4
    assert partly.p_value < 1e-6


def test_bad_samples_are_named():
    real, other = samples()
    for generated, message in [
        (other[:, :2], "`generated` must hold examples of shape"),
        (other[:3], "`generated` must hold 4 or more"),
        (other * np.nan, "`generated` holds nan"),
    ]:
        with pytest.raises(ValueError, match=message):
            two_sample_test(KEY, real, generated)
    with pytest.raises(ValueError, match="`classifier` must be one of"):
        two_sample_test(KEY, real, other, classifier="svm")


@pytest.mark.ci
def test_an_outlier_does_not_hide_a_difference():
    a, b = np.random.default_rng(0).normal(size=(2, 300, 4))
    b[:, 0] += 3
    b[0, 0] = 9999
    assert two_sample_test(jax.random.key(0), a, b, classifier="mlp").accuracy > 0.85


@pytest.mark.ci
def test_the_forest_sees_one_rounded_column():
    real, other = np.random.default_rng(0).normal(size=(2, 600, 20))
    assert two_sample_test(KEY, real, other, classifier="forest").p_value > 0.01
    other[:, 7] = other[:, 7].round()
    assert two_sample_test(KEY, real, other, classifier="forest").auc > 0.9


@pytest.mark.release
def test_the_default_is_the_keenest_judge_with_bonferronis_correction():
    real, other = samples()
    for generated in other, np.column_stack([other[:, 0].round(), other[:, 1:]]):
        test = partial(two_sample_test, KEY, real, generated)
        each = [
            test(classifier=name) for name in ("mlp", "linear", "nearest", "forest", "boosting")
        ]
        keenest, found = min(each, key=lambda result: float(result.p_value)), test()
        assert found.auc == keenest.auc
        assert_close(found.p_value, min(5 * float(keenest.p_value), 1))
    assert found.p_value < min(1e-6, each[0].p_value / 100)


@pytest.mark.ci
def test_the_default_tells_whole_numbers_from_fractions():
    real, other = np.random.default_rng(0).normal(0, 5, (2, 1000, 10))
    assert two_sample_test(KEY, real.round(), other).p_value < 1e-9


@pytest.mark.ci
def test_the_convolutional_judge_sees_texture():
    real, other = np.random.default_rng(0).normal(size=(2, 200, 8, 8))
    assert two_sample_test(KEY, real, other, classifier="convolutional").p_value > 0.01
    blurred = (other + np.roll(other, 1, axis=2)) / 2**0.5
    assert two_sample_test(KEY, real, blurred, classifier="convolutional").auc > 0.8
    with pytest.raises(ValueError, match='For tables, use "forest"'):
        two_sample_test(KEY, real[:, 0], other[:, 0], classifier="convolutional")


def people(seed):
    rng = np.random.default_rng(seed)
    age, job = rng.normal(40, 9, 600), rng.choice(["clerk", "nurse", "pilot", None], 600)
    return pd.DataFrame(
        {"age": age, "job": job, "pay": np.where(age > 50, np.nan, rng.random(600))}
    )


@pytest.mark.ci
def test_the_boosted_judge_names_the_columns_of_frames_that_differ():
    real, other = people(0), people(1)
    test = partial(two_sample_test, KEY, classifier="boosting")
    alike = test(
        real.astype({"job": "category"}), pl.from_pandas(other.assign(job=other.job + " "))
    )
    assert alike.p_value > 0.01
    assert alike.columns == {}
    unseen_level = other.assign(job=other.job.replace("pilot", "spy"))
    assert list(test(real, unseen_level).columns) == ["job"]
    found = test(real, unseen_level.assign(pay=other.pay.round(1))).columns
    assert list(found)[:2] == ["pay", "job"]
    assert sum(found.values()) == pytest.approx(1)


def test_copies_of_a_frames_rows_are_found():
    training, held_out, fresh = map(people, range(3))
    test = partial(copying_test, training=training, held_out=held_out)
    assert test(training).distance_ratio == 0
    assert 0.9 < test(fresh).distance_ratio < 1.1
    assert test(training.assign(job=fresh.job)).distance_ratio > 0.5
    for bad, message in [
        (fresh.drop(columns="pay"), "lacks the column 'pay'"),
        (fresh.assign(pay=np.inf), "'pay' holds an infinite value"),
        (fresh.assign(job=1), "'job' holds text in one frame and numbers in another"),
        (fresh.assign(job=[f"note {row}" for row in range(600)]), "'job' has .* as ids"),
    ]:
        with pytest.raises(ValueError, match=message):
            test(bad)


def test_frames_whose_columns_cross_are_refused():
    frame = pd.DataFrame(samples()[0], columns=list("abc"))
    with pytest.raises(ValueError, match="another order"):
        copying_test(frame[list("cba")], training=frame, held_out=frame)
    with pytest.raises(ValueError, match="another order"):
        two_sample_test(KEY, frame, frame[list("cba")])


def test_names_that_cross_but_for_stray_spaces_are_matched():
    training, held_out = (people(seed).drop(columns="job").fillna(0) for seed in range(2))
    crossed = training[["pay", "age"]].rename(columns={"age": "age "})
    assert copying_test(crossed, training=training, held_out=held_out).distance_ratio == 0


def test_rows_that_are_all_in_the_training_set_give_a_ratio_of_one():
    jobs = pd.DataFrame({"job": ["clerk", "nurse"] * 300})
    assert copying_test(jobs, training=jobs, held_out=jobs).distance_ratio == 1
