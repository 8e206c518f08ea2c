import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

import jaxclf
from jaxclf import losses, metrics, training
from jaxclf._core.loop import _progress
from jaxclf.scorers import fit_boosting, fit_forest
from jaxclf.scorers._tables import count_levels, index_levels, read_table
from jaxclf.scorers._trees._ensembles import _fit_boosting
from jaxclf.scorers._trees._ensembles._table import Binned
from tests.support import assert_close, use_engine
from tests.test_interrupts import ctrl_c

ROWS, KEY = 600, jax.random.key(0)
RNG = np.random.default_rng(0)
X, QUERIES = RNG.standard_normal((2, ROWS, 3), np.float32).round(1).clip(-2, 2)
LABELS, ANSWERS = (
    RNG.logistic(size=ROWS) < 3 * x[:, 0] * x[:, 1] + x[:, 2] - 1 for x in (X, QUERIES)
)
HOLED = np.where(RNG.random(X.shape) < 0.05 + 0.1 * LABELS[:, None], np.nan, X)
KEPT = RNG.random(ROWS) < 0.7
SHOP, TOWN, KIND = (RNG.integers(0, levels, ROWS) for levels in (40, 50, 4))
BUYS = RNG.logistic(size=ROWS) < 3 * (SHOP % 2) + 2 * (KIND == 2) + X[:, 0] - 2
FRAME = pd.DataFrame(
    {
        "shop": [f"shop {s}" for s in SHOP],
        "size": HOLED[:, 0],
        "town": pd.Categorical(TOWN),
        "kind": np.where(KIND == 3, None, np.array(list("abcd"))[KIND]),
    }
)


def boost(x=X, labels=LABELS, **options):
    return fit_boosting(KEY, x, labels, **{"trees": 12, "depth": 3} | options)


def forest(x=X, labels=LABELS, **options):
    return fit_forest(KEY, x, labels, **{"trees": 8} | options)


both = pytest.mark.parametrize("fit", [boost, forest])


@pytest.mark.parametrize("x", [X, HOLED], ids=["whole", "holed"])
def test_without_sampling_it_is_scikit_learns_booster(x):
    peer = HistGradientBoostingClassifier(
        max_iter=12, max_depth=3, learning_rate=0.3, l2_regularization=2, min_samples_leaf=1
    ).fit(x, LABELS)
    ours = boost(x, rate=0.3, l2=2, min_leaf=0, columns=1, one_row_in=1)
    assert_close(ours.model(x), peer.decision_function(x), 3e-4)
    assert_close(
        ours.objective, ROWS * losses.logistic_loss(peer.decision_function(x), LABELS), 1e-4
    )
    assert (ours.steps, ours.converged) == (12, True)


def test_a_forest_ranks_as_well_as_scikit_learns_and_is_calibrated():
    peer = RandomForestClassifier(20, random_state=0).fit(X, LABELS).predict_proba(QUERIES)[:, 1]
    with use_engine("numpy"):
        ours = forest(trees=20).model.predict_proba(QUERIES)
    assert metrics.roc_auc(ours, ANSWERS) > metrics.roc_auc(peer, ANSWERS) - 0.01
    assert metrics.brier_score(ours, ANSWERS) < metrics.brier_score(peer, ANSWERS) + 0.005
    assert abs(ours.mean() - ANSWERS.mean()) < 0.04


def test_it_stops_soon_on_noise_and_goes_on_where_there_is_more_to_learn():
    with use_engine("numpy"):
        noise, signal = (boost(labels=y, trees=None, rate=0.1) for y in (KEPT, LABELS))
    assert 2 * noise.steps < signal.steps
    assert metrics.roc_auc(signal.model(QUERIES), ANSWERS) > 0.8


def test_trees_that_run_out_say_so_and_the_second_fit_keeps_up(monkeypatch):
    with use_engine("numpy"):
        roomy = boost(trees=None, rate=0.1)
        monkeypatch.setattr(_fit_boosting, "_MOST_TREES", int(roomy.steps) * 3 // 4)
        cramped = boost(trees=None, rate=0.1)
        assert cramped.converged
        assert cramped.steps < roomy.steps
        assert abs(cramped.objective / roomy.objective - 1) < 0.05
        # No single review finds a fall that counts.
        with pytest.warns(jaxclf.ConvergenceWarning, match="had not settled"):
            assert not boost(trees=None, rate=1e-4).converged


def test_validation_rows_choose_the_best_of_the_trees():
    options = {"rate": 0.9, "l2": 0, "min_leaf": 0.01, "depth": 5, "trees": 40}
    with use_engine("numpy"):
        stopped, whole = boost(validation=(QUERIES, ANSWERS), **options), boost(**options)
    assert stopped.steps == len(stopped.model.depth) < 40
    ours, theirs = (losses.logistic_loss(f.model(QUERIES), ANSWERS) for f in (stopped, whole))
    assert ours < theirs


@pytest.mark.parametrize(
    "loss",
    [
        lambda scores, labels: optax.sigmoid_binary_cross_entropy(scores, labels).mean(),
        losses.pointwise(lambda scores, labels: 2 * (jnp.log1p(jnp.exp(scores)) - labels * scores)),
    ],
    ids=["without weights", "doubled"],
)
def test_a_users_log_loss_gives_the_built_in_ones_model(loss):
    ours, theirs = boost(loss=loss, where=KEPT).model, boost(where=KEPT).model
    assert_close(ours.predict_proba(QUERIES), theirs.predict_proba(QUERIES), 0)


@pytest.mark.parametrize(
    "loss",
    [
        losses.hinge_loss,
        losses.auc_loss,
        pytest.param(losses.focal_loss, marks=pytest.mark.ci),
        pytest.param(partial(losses.partial_auc_loss, max_fpr=0.5), marks=pytest.mark.ci),
        pytest.param(
            partial(losses.auc_loss, surrogate=lambda d: jnp.exp(-d)), marks=pytest.mark.ci
        ),
    ],
)
def test_any_loss_learns_and_gives_probabilities(loss):
    model = boost(loss=loss, trees=20).model
    assert metrics.roc_auc(model(QUERIES), ANSWERS) > 0.75
    probabilities = model.predict_proba(QUERIES)
    assert abs(probabilities.mean() - ANSWERS.mean()) < 0.1
    assert metrics.brier_score(probabilities, ANSWERS) < 0.85 * ANSWERS.var()


SURROGATES = "hinge", "squared_hinge", "square", "exponential", "logistic", "sigmoid", jnp.exp


@pytest.mark.parametrize(
    "loss",
    [
        pytest.param(
            partial(losses.partial_auc_loss, max_fpr=0.5, surrogate=jnp.exp), marks=pytest.mark.ci
        ),
        *(
            pytest.param(loss, marks=pytest.mark.release)
            for loss in (
                *(partial(losses.auc_loss, surrogate=each) for each in SURROGATES),
                partial(losses.auc_loss, groups=np.arange(ROWS) % 7),
                partial(losses.partial_auc_loss, max_fpr=0.5, smoothing=0.1),
                losses.auc_margin_loss,
                losses.average_precision_loss,
                losses.focal_loss,
                losses.hinge_loss,
            )
        ),
    ],
)
def test_a_loss_that_is_traced_in_float64_can_be_lowered_with_x64_off(loss):
    program = jax.jit(lambda x: boost(x, loss=loss).objective).lower(X)
    assert program.out_info.dtype == np.float32


@pytest.mark.parametrize("seed", range(3))
def test_a_monotone_column_never_moves_the_score_the_wrong_way(seed):
    rng = np.random.default_rng(seed)
    x = np.where(np.isnan(HOLED), np.nan, rng.standard_normal(X.shape, np.float32))
    labels = rng.logistic(size=ROWS) < np.nan_to_num(np.sin(3 * x) + x * [1, -1, 0]).sum(axis=1)
    model = boost(x, labels, monotone=[1, -1, 0], depth=5, rate=0.5, l2=0, one_row_in=2).model
    for column, sign in enumerate([1, -1]):
        grid = np.repeat(x[:60, None], 43, axis=1)
        grid[..., column] = [-np.inf, *np.linspace(-4, 4, 41), np.inf]
        rises = sign * np.diff(model(grid), axis=1)
        assert rises.min() == 0 < rises.max()


@both
def test_a_frame_is_taken_as_it_is(fit):
    model = fit(FRAME, BUYS).model
    assert metrics.roc_auc(model(FRAME), BUYS) > 0.8
    as_polars = pl.from_pandas(FRAME.astype({"town": int}))
    untidy = FRAME.assign(shop=" " + FRAME["shop"].str.upper())[FRAME.columns[::-1]]
    for same in as_polars, untidy, model.encoder(FRAME):
        assert_close(model(same), model(FRAME), 0)
    declared = fit(
        as_polars, BUYS, encoder=jaxclf.Encoder(as_polars, categorical=["town"], missing="keep")
    )
    assert_close(declared.model(FRAME), model(FRAME), 0)
    assert np.isfinite(model(FRAME.assign(shop="new", kind="new", town=99))).all()
    assert model(FRAME[:0]).shape == (0,)


def test_no_rows_label_reaches_its_own_features():
    table, chance = (
        Binned(read_table(KEY, FRAME, BUYS, None, None, None), 255),
        RNG.random(ROWS, np.float32),
    )
    learn = partial(count_levels, table.layout, index_levels(table.layout, table.rows.x))
    _, before = learn(BUYS, table.rows.weights, chance)
    for row in range(5):
        _, after = learn(BUYS ^ (np.arange(ROWS) == row), table.rows.weights, chance)
        assert (after[row] == before[row]).all()
        assert (after != before).any()


@both
def test_ids_teach_nothing(fit):
    ids = pd.DataFrame({"a": pd.Categorical(np.arange(ROWS) // 2), "b": pd.Categorical(TOWN)})
    assert fit(ids, KEPT).objective > 0.85 * ROWS * metrics.log_loss(
        np.full(ROWS, KEPT.mean()), KEPT
    )


def test_categories_of_noise_do_not_flatter_a_forests_objective():
    random, gains = np.random.default_rng(0), []
    for _ in range(4):
        noise, labels = pd.Categorical(random.zipf(1.2, ROWS) % 100), random.random(ROWS) < 0.3
        constant = metrics.log_loss(np.full(ROWS, labels.mean()), labels)
        gains.append(
            ROWS * constant - forest(pd.DataFrame({"a": noise}), labels, trees=20).objective
        )
    assert np.mean(gains) < 1  # By chance, a slope gains a half at most.


@both
def test_masked_rows_may_hold_anything_and_the_scale_of_weights_is_moot(fit):
    weights = RNG.uniform(0.5, 2, ROWS)
    spoilt = np.where(KEPT[:, None], X, np.float32(1e9) * HOLED)
    ours = fit(spoilt, np.where(KEPT, LABELS, np.nan), weights=weights * 1e-50, where=KEPT).model
    assert_close(ours(QUERIES), fit(weights=weights * KEPT).model(QUERIES), 0)


@both
def test_weights_move_the_probabilities(fit):
    model = fit(labels=KEPT, weights=np.where(KEPT, 1, 7)).model
    assert abs(model.predict_proba(QUERIES).mean() - 0.25) < 0.1


@both
@pytest.mark.parametrize("origin", [0, 1.7e9, 1_700_000_000_000_000_000])
def test_timestamps_keep_their_digits(fit, origin):
    x = origin + np.arange(ROWS) % 6
    assert (fit(x, x % 2 == 1).model.predict(x) == (x % 2 == 1)).all()


@both
def test_training_rows_are_scored_as_they_were_binned(fit):
    x = np.where(
        RNG.random(X.shape) < [0.7, 0.3, 0],
        np.float32([-9, 0, 0]),
        HOLED + RNG.random(X.shape, np.float32),
    )
    table = Binned(read_table(KEY, x, LABELS, None, KEPT, None), 50)
    _, codes, *_ = fit(x, where=KEPT, bins=50).model._read(x)
    np.testing.assert_array_equal(codes[KEPT], table.columns.codes.T[KEPT])


@both
def test_two_rows_and_constant_columns_give_a_model(fit):
    for x, labels in ([0, 1], [0, 1]), (np.ones((ROWS, 3)), LABELS):
        assert np.isfinite(fit(x, labels).model.predict_proba(x)).all()


@both
def test_it_saves_and_loads(fit, tmp_path):
    result = fit(FRAME, BUYS)
    jaxclf.save(tmp_path / "fit", result)
    assert_close(jaxclf.load(tmp_path / "fit").model(FRAME), result.model(FRAME), 0)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: boost(depth=100), "`depth` must be a whole number from 1 to 12"),
        (lambda: boost(trees=0), "`trees` must be"),
        (lambda: boost(trees=10**5, depth=12), "over a gigabyte"),
        (lambda: boost(rate=0), "`rate` must be above 0"),
        (lambda: boost(l2=-1), "`l2` must be"),
        (lambda: boost(columns=3), "`columns` must be a share"),
        (lambda: forest(columns="log2"), '"sqrt", or a share'),
        (lambda: forest(max_depth=1.5), "`max_depth` must be"),
        (lambda: boost(labels=np.ones(ROWS)), "one class"),
        (lambda: boost(monotone=[1, 0]), "each of the 3 columns"),
        (lambda: boost(monotone=[2, 0, 0]), "only -1, 0 and 1"),
        (lambda: boost(FRAME, monotone={"age": 1}), "'age', which is no column"),
        (lambda: boost(FRAME, monotone={"kind": 1}), "'kind', whose levels have no order"),
        (lambda: boost(validation=(QUERIES[:, :2], ANSWERS)), "In `validation`: `x` must have 3"),
        (lambda: boost(validation=QUERIES), r"`validation` must be `\(x, labels\)`"),
        (lambda: boost(validation=[(X, LABELS)] * 2), r"`validation` must be `\(x, labels\)`"),
        (lambda: boost(FRAME, validation=(FRAME, pd.Series(BUYS)[::-1])), "in another order"),
        (lambda: boost(loss=lambda s, y, weights: ((s - y) ** 2).mean()), "rows of weight 0 count"),
        (lambda: boost(loss=lambda s, y: jnp.dot(X[:, 0], (s - y) ** 2)), "on a single row"),
        (
            lambda: boost(loss=partial(losses.auc_loss, groups=KIND), validation=(X, LABELS)),
            "Join their arrays",
        ),
        (lambda: boost(loss=metrics.log_loss), "must take scores"),
        (lambda: boost(loss=lambda s, y: (s - y).std()), "must take `weights=`"),
        (lambda: boost(loss=losses.pointwise(lambda s, y: 0 * s)), "is 0 from the start"),
        (lambda: boost(X * np.float64(1e-99)), "outside float32's range"),
        (lambda: jaxclf.Encoder(FRAME, categorical=["age"]), "'age', which is no column"),
        (lambda: jax.grad(lambda w: boost(weights=w).objective)(np.ones(ROWS)), "no derivative"),
        (lambda: jax.grad(lambda r: boost(rate=r).objective)(0.1), "no derivative"),
        (lambda: jax.grad(lambda m: forest(min_leaf=m).objective)(2.0), "no derivative"),
    ],
)
def test_bad_input_is_explained(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.ci
@both
def test_both_engines_grow_the_same_trees(fit):
    options = {"one_row_in": 3, "monotone": {"size": 1}} if fit is boost else {}
    with use_engine("numpy"):
        expected = fit(FRAME, BUYS, **options).model
        scores = expected(FRAME)
    with use_engine("xla"):
        assert_close(fit(FRAME, BUYS, **options).model, expected, 0)
        assert_close(expected(FRAME), scores, 0)


@pytest.mark.ci
def test_a_table_that_jit_closes_over_gets_its_own_scores():
    model = boost().model
    assert_close(jax.jit(lambda model: model(X))(model), model(X))


@pytest.mark.ci
def test_settings_and_a_losss_own_options_vmap_and_bad_ones_give_nan():
    def one(rate, depth, gamma):
        loss = partial(losses.focal_loss, gamma=gamma)
        return boost(FRAME, BUYS, trees=None, rate=rate, depth=depth, loss=loss)

    fits = jax.jit(jax.vmap(one))(*np.float32([[0.5, 0.3, -1], [2, 3, 3], [1, 2, 1]]))
    shares = fits.model.predict_proba(FRAME)
    assert fits.converged.tolist() == [True, True, False]
    assert np.isnan(shares[2]).all()
    with use_engine("numpy"):
        assert_close(shares[1], one(0.3, 3, 2).model.predict_proba(FRAME), 1e-4)


@both
def test_ctrl_c_keeps_the_trees_so_far(fit):
    with ctrl_c(after=1) as caught:
        fit()
    part = caught.value.result
    assert (part.reason, part.steps) == (jaxclf.Reason.INTERRUPTED, 1)
    np.testing.assert_array_equal(part.model.feature[0, :3], fit().model.feature[0, :3])
    assert metrics.roc_auc(part.model(X), LABELS) > 0.6


def test_ctrl_c_in_the_second_fit_keeps_the_first(monkeypatch):
    bars, plain = [], _progress.progress_bar

    def second_fails(*arguments):
        if bars:
            raise KeyboardInterrupt
        return bars.append(1) or plain(*arguments)

    monkeypatch.setattr(_progress, "progress_bar", second_fails)
    with use_engine("numpy"), pytest.raises(jaxclf.Interrupted) as caught:
        boost(trees=None, rate=0.3)
    assert metrics.roc_auc(caught.value.result.model(QUERIES), ANSWERS) > 0.8


@both
def test_cross_validation_takes_a_frame(fit):
    folds = training.stratified_folds(KEY, BUYS, folds=2)
    study = training.cross_validate(fit, FRAME, BUYS, folds=folds)
    assert metrics.roc_auc(study.scores, BUYS) > 0.7


@pytest.mark.release
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="It needs Linux.")
def test_one_thread_gives_the_model_of_many():
    program = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np
from jaxclf.scorers import fit_boosting, fit_forest
rng = np.random.default_rng(0)
x, weights = rng.normal(size=(200_000, 12)), rng.random(200_000)
labels = rng.logistic(size=len(x)) < x[:, 0] * x[:, 1]
for fit, trees in (fit_boosting, 60), (fit_forest, 3):
    model = fit(jax.random.key(0), x, labels, trees=trees, weights=weights).model
    print(hashlib.sha256(b"".join(a.tobytes() for a in jax.tree.leaves(model))).hexdigest())
"""
    one, many = (subprocess.check_output([sys.executable, "-c", program, n]) for n in ("1", "64"))
    assert one == many
