import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

from jaxclf import ConvergenceWarning, metrics
from jaxclf._core.loop import _progress
from jaxclf.factorisation import (
    fit_item_response,
    fit_low_rank,
    fold_in,
    recommend,
    standardised_scores,
    to_triples,
)
from jaxclf.factorisation._responses import _groups
from tests.factorisation import reference
from tests.factorisation.reference import RANK, SHAPE, N, assert_low_rank_optimum, tables
from tests.support import assert_close, logistic_peer

pytestmark = pytest.mark.usefixtures("layout")

TRIPLES = reference.responses()
EVERY_CELL = np.indices(SHAPE).reshape(2, -1)


def fit(*triples, **options):
    options = {"shape": SHAPE, "rank": RANK} | options
    return fit_low_rank(jax.random.key(0), *(triples or TRIPLES), **options)


@pytest.fixture(scope="module")
def tight(layout):
    return fit(l2=2.0, tol=1e-11)


@pytest.mark.parametrize("seed", range(8))
def test_fits_are_optima(seed):
    rng = np.random.default_rng(seed)
    triples, weights = reference.responses(seed), rng.lognormal(0, seed / 4, N)
    l2, bias_l2 = rng.choice([1, 3, 10, 1e4]), rng.choice([0.1, 1, 1e5])
    result = fit(*triples, l2=l2, bias_l2=bias_l2, biases=seed != 3, weights=weights)
    assert_low_rank_optimum(result, *tables(*triples, weights=weights))


@pytest.mark.release
def test_every_sweep_lowers_the_true_objective_from_a_hostile_start():
    weights = np.random.default_rng(0).lognormal(3, 3, N)
    with pytest.warns(ConvergenceWarning, match="ran out of steps"):
        result = fit(l2=1e-3, bias_l2=1e-3, weights=weights, tol=0)
    objective, vector = reference.low_rank_objective(
        result.model, *tables(*TRIPLES, weights=weights)
    )
    assert (result.converged, result.steps) == (False, 1000)
    assert np.all(np.diff(result.history) <= 0)
    assert result.objective == pytest.approx(objective(vector)[0], rel=1e-5)


@pytest.mark.usefixtures("engine")
def test_a_faint_factor_is_not_mistaken_for_none():
    right, wrong = tables(*TRIPLES)
    additive = np.asarray(fit(l2=1e6).model.predict_proba(*EVERY_CELL)).reshape(SHAPE)
    edge = np.linalg.norm((right + wrong) * additive - right, 2)
    below, above = (np.abs(fit(l2=share * edge).model.row_factors).max() for share in (0.95, 1.2))
    assert below > 0.03 > above


def test_rank_zero_is_scikit_learns_additive_model_and_x64_is_honoured():
    rows, columns, labels = TRIPLES
    x = np.hstack([np.eye(SHAPE[0])[rows], np.eye(SHAPE[1])[columns]])
    peer = logistic_peer(2).fit(x, labels)
    with jax.enable_x64(True):
        scores = fit(rank=0, l2=2, tol=1e-19).model(rows, columns)
    assert scores.dtype == np.float64
    assert_close(scores, peer.decision_function(x), 1e-7)


def test_factors_are_balanced_and_strongest_first(tight):
    u, v = np.asarray(tight.model.row_factors), np.asarray(tight.model.column_factors)
    values = np.linalg.svd(u @ v.T, compute_uv=False)[:RANK]
    assert_close([u.T @ u, v.T @ v], [np.diag(values)] * 2, 1e-3)


def test_a_repeated_pair_is_two_observations_and_a_masked_one_none():
    rows, columns, labels = (array[: N // 2] for array in TRIPLES)
    repeated = fit(*(np.tile(array, 2) for array in (rows, columns, labels)))
    junk = np.full(N // 2, np.nan)
    weighted = fit(
        *(np.r_[junk, array[::-1]] for array in (rows, columns, labels)),
        weights=np.r_[junk, np.full(N // 2, 2)],
        where=np.arange(N) >= N // 2,
    )
    assert_close(weighted.l2, repeated.l2, 1e-3)
    assert_close(weighted.model(*EVERY_CELL), repeated.model(*EVERY_CELL), 1e-2)


def test_rows_and_columns_without_responses_get_the_priors_prediction(tight):
    model, (rows, columns) = tight.model, map(np.arange, SHAPE)
    assert_close(model(SHAPE[0] - 1, columns), model.column_biases + model.intercept)
    assert_close(model(rows, SHAPE[1] - 1), model.row_biases + model.intercept)


@pytest.mark.parametrize("signal", [0, 1, 3])
def test_the_chosen_penalty_predicts_about_as_well_as_the_best(signal):
    triples = reference.responses(1, signal=signal, n=2 * N)
    train, (*cells, labels) = [a[:N] for a in triples], [a[N:] for a in triples]

    def loss(result):
        return metrics.log_loss(result.model.predict_proba(*cells), labels)

    chosen = fit(*train)
    assert loss(chosen) < min(loss(fit(*train, l2=l2)) for l2 in 2.0 ** np.arange(-1, 7)) + 0.005
    assert_close(fit(*train, l2=chosen.l2).model, chosen.model, 0)


def test_a_handful_of_responses_is_enough():
    result = fit(
        where=np.isin(np.arange(N), [*np.flatnonzero(TRIPLES[2])[:3], np.argmin(TRIPLES[2])])
    )
    assert result.converged
    assert np.isfinite(result.model(*EVERY_CELL)).all()


@pytest.mark.ci
def test_jit_chooses_the_same_penalty_and_gives_nan_for_bad_input():
    compiled, eager = jax.jit(partial(fit)), fit()  # A new function is traced for each layout.
    assert_close(compiled(*TRIPLES).l2, eager.l2, 1e-3)
    assert_close(compiled(*TRIPLES).objective, eager.objective, 1e-3)
    for side, value in (0, SHAPE[0]), (0, -1), (1, SHAPE[1]):
        triples = [array.copy() for array in TRIPLES]
        triples[side][5] = value
        result = compiled(*triples)
        assert not result.converged
        assert np.isnan([result.objective, result.l2, result.model.intercept]).all()


@pytest.mark.ci
def test_vmap_over_the_penalty_gives_a_stack_of_models():
    stack = jax.vmap(lambda l2: fit(l2=l2))(jnp.array([2.0, 8.0, -1.0]))
    scores = stack.model(*EVERY_CELL)
    assert_close(scores[:2], np.stack([fit(l2=l2).model(*EVERY_CELL) for l2 in (2, 8)]), 1e-2)
    assert stack.converged.tolist() == [True, True, False]
    assert np.isnan(scores[2]).all()
    with pytest.raises(ValueError, match="stack of models"):
        recommend(stack.model, k=1, seen=None)


@pytest.mark.parametrize(
    "convert",
    [
        lambda r, c, y: (r.tolist(), c.astype(np.uint8), 2 * y.astype(np.int8) - 1),
        lambda r, c, y: (pd.Series(r, dtype="Int64"), pd.Series(c, dtype="category"), pd.Series(y)),
        lambda r, c, y: (pl.Series(r), pl.Series(c).cast(pl.Float32), pl.Series(y)),
        lambda r, c, y: (jnp.asarray(r), c.astype(np.uint64), y.astype(np.float16)),
    ],
)
def test_data_as_users_hold_it(convert, tight):
    assert_close(fit(*convert(*TRIPLES), l2=2.0, tol=1e-11), tight, 0)


def test_one_class_warns_and_points_to_positives_only():
    with pytest.warns(ConvergenceWarning, match="one class.*None as `labels`"):
        assert not fit(*TRIPLES[:2], np.ones(N)).converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": [0, 2]}, "`rows` holds 2 in row 1.*from 0 to 1"),
        ({"rows": [0, -1]}, "`rows` holds -1"),
        ({"rows": [0, 2**32]}, "`rows` holds 4294967296"),
        ({"columns": [0, 0.5]}, "`columns` holds 0.5"),
        ({"columns": [0, None]}, "`columns` holds nan"),
        ({"columns": ["a", "b"]}, "IdMap"),
        ({"columns": [True, False]}, "not bool"),
        ({"columns": [0]}, "`columns` must have shape"),
        ({"rows": np.eye(2)}, "to_triples"),
        ({"labels": [0, 2]}, "`labels` holds 2"),
        ({"labels": [0, 1, 1]}, "`labels` must have shape"),
        ({"weights": [1, -1]}, "`weights` holds -1"),
        ({"weights": [1, 1e30]}, "Rescale"),
        ({"where": [False, False]}, "no responses"),
        ({"rows": [], "columns": [], "labels": []}, "no responses"),
        ({"key": 0}, "random key"),
        ({"shape": 2}, "`shape` must be"),
        ({"shape": (2, 2.5)}, r"`shape\[1\]`"),
        ({"shape": (10**12, 2)}, "IdMap"),
        ({"shape": (10**8, 2), "rank": 64}, "parameters"),
        ({"rank": -1}, "`rank`"),
        ({"rank": 1000}, "`rank`"),
        ({"rank": 0, "biases": False}, "nothing to fit"),
        ({"l2": 0}, "`l2` must be positive"),
        ({"l2": 0, "rank": 0}, "`l2` must be positive"),
        ({"l2": [1, 2]}, "vmap"),
        ({"bias_l2": np.nan}, "`bias_l2`"),
        ({"negatives": -1}, "`negatives`"),
        ({"max_steps": 0}, "`max_steps`"),
        ({"tol": -1}, "`tol`"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"rows": [0, 1], "columns": [1, 0], "labels": [0, 1], "shape": (2, 2), "rank": 1}
    with pytest.raises(ValueError, match=message):
        fit_low_rank(**{"key": jax.random.key(0)} | good | change)


@pytest.mark.parametrize("skew", [0, 1, 100])
def test_the_layout_is_linear_however_skewed(skew):
    n, count = 200_000, 50_000
    rows = (count * np.random.default_rng(0).random(n) ** skew).astype(np.int32) % count
    groups = _groups.group(_groups.Triples(rows, rows, np.ones(n, np.float32)), count, np)
    assert groups.signed.size <= 2 * n + 8 * count
    assert np.count_nonzero(groups.signed) == n


def test_sums_over_groups_cross_chunks_and_tiles():
    rows, columns, labels = reference.responses(shape=(1001, 9), n=150_000)
    signed = (2 * labels - 1).astype(np.float32)
    triples = _groups.Triples(rows.astype(np.int32), columns.astype(np.int32), signed)
    own, table = np.arange(1001.0) % 5, np.arange(9.0)

    def visit(chunk, own):
        return own * ((chunk.positive - chunk.negative) * chunk.lookup(jnp.asarray(table))).sum(
            axis=1
        )

    totals = jax.jit(lambda groups: groups.sum(visit, jnp.asarray(own), width=436))
    assert_close(
        totals(_groups.group(triples, 1001, jax.numpy)),
        own * np.bincount(rows, signed * columns, 1001),
    )


def test_folding_in_the_training_rows_gives_them_back(tight):
    assert_close(fold_in(tight.model, *TRIPLES, count=SHAPE[0]), tight.model, 1e-3)


def test_fold_in_warns_where_it_cannot_converge(tight):
    loose = dataclasses.replace(tight.model, l2=0 * tight.l2, bias_l2=0 * tight.l2)
    with pytest.warns(ConvergenceWarning, match="larger `l2`"):
        fold_in(loose, *TRIPLES, count=SHAPE[0])


def test_standardised_scores_match_brute_force(tight):
    model, counts = tight.model, tables(*TRIPLES).sum(axis=0)
    chances = expit(np.asarray(model(*EVERY_CELL), float)).reshape(SHAPE)
    design, variances = np.c_[model.column_factors, np.ones(SHAPE[1])], chances * (1 - chances)
    hessians = np.einsum("rc,ci,cj->rij", counts * variances, design, design) + np.diag([2, 2, 1])
    slopes = variances @ design / SHAPE[1]
    errors = np.einsum("ri,rij,rj->r", slopes, np.linalg.inv(hessians), slopes) ** 0.5
    scores = standardised_scores(model, *TRIPLES, count=SHAPE[0])
    assert_close([scores.share, scores.standard_error], [chances.mean(axis=1), errors], 1e-4)


def test_positives_only_is_the_stated_optimum_and_folds_in():
    rows, columns, labels = TRIPLES
    result = fit(rows, columns, None, l2=0.5, tol=1e-10, where=labels)
    assert_low_rank_optimum(result, *tables(rows, columns, np.ones(N), weights=labels))
    folded = fold_in(result.model, rows, columns, None, count=SHAPE[0], where=labels)
    assert_close(folded, result.model, 1e-3)


@pytest.mark.parametrize(
    ("users", "items", "density"), [(8, 8, 0.7), (10, 10, 1), (40, 20, 0.5), (316, 24, 0.9)]
)
def test_two_clusters_of_positives_rank_their_own_items_first(users, items, density):
    rows, columns = EVERY_CELL
    own = rows % 2 == columns % 2
    drawn = np.random.default_rng(0).random(N) < density
    model = fit(rows, columns, None, where=own & drawn & (rows < users) & (columns < items)).model
    scores, own = (np.reshape(a, SHAPE)[:users, :items] for a in (model(rows, columns), own))
    lowest_own = np.where(own, scores, np.inf).min(axis=1)
    assert np.all(lowest_own > np.where(own, -np.inf, scores).max(axis=1))


@pytest.mark.parametrize("progress", [False, True])
def test_progress_can_be_switched_off(progress, monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    triples = to_triples(np.random.default_rng(0).random((30, 8)) < 0.5)
    fit_low_rank(jax.random.key(0), *triples, shape=(30, 8), rank=1, progress=progress)
    assert bool(capsys.readouterr().err) == progress
    fit_item_response(*triples, shape=(30, 8), progress=progress)
    assert bool(capsys.readouterr().err) == progress


@pytest.mark.parametrize(("shape", "share"), [((60, 40), 0.3), ((3000, 200), 0.004)])
def test_probabilities_of_positives_only_match_their_density(shape, share):
    rng = np.random.default_rng(0)
    table = rng.random(shape) < share * rng.exponential(size=shape[1])
    model = fit_low_rank(
        jax.random.key(0), *np.nonzero(table), None, shape=shape, rank=2, l2=5
    ).model
    grid = np.arange(shape[0])[:, None], np.arange(shape[1])[None]
    assert abs(np.mean(np.asarray(model.predict_proba(*grid))) / table.mean() - 1) < 0.05
