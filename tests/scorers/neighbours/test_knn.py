import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier

from jaxclf import datasets, metrics
from jaxclf.scorers import fit_knn
from jaxclf.scorers._neighbours import _search
from tests.support import assert_close

# Most tests have this shape, so that they share what was compiled.
RNG = np.random.default_rng(0)
X, QUERIES = RNG.standard_normal((2, 40, 3), np.float32)
LABELS = RNG.random(40) < 0.5
WEIGHTS = RNG.integers(0, 4, 40).astype(np.float32)
KEPT = RNG.random(40) < 0.7


def model_of(x=X, labels=LABELS, **options):
    return fit_knn(x, labels, **{"k": 5} | options).model


def brute_force(x, queries, k, metric="euclidean"):
    x, queries = np.asarray(x, float), np.asarray(queries, float)
    if metric == "cosine":  # 1 - cos would cancel, even in float64.
        x, queries = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (x, queries))
        distances = cdist(queries, x, "sqeuclidean") / 2
    else:
        distances = cdist(queries, x, {"manhattan": "cityblock"}.get(metric, metric))
    indices = np.argsort(distances.astype(np.float32), kind="stable")[:, :k]
    return indices, np.take_along_axis(distances, indices, axis=1)


def assert_exact(found, expected):
    np.testing.assert_array_equal(found.indices, expected[0])
    np.testing.assert_allclose(found.distances, expected[1], rtol=2e-7)


@pytest.mark.parametrize(
    ("metric", "vote"),
    [("euclidean", "uniform"), ("euclidean", "distance"), ("cosine", "distance")],
)
def test_matches_scikit_learn(metric, vote):
    queries = np.concatenate([QUERIES[3:], X[:3]])
    reference = KNeighborsClassifier(5, metric=metric, weights=vote).fit(X.astype(float), LABELS)
    expected = reference.predict_proba(queries.astype(float))[:, 1]
    model = model_of(metric=metric, vote=vote)
    assert_close(model.predict_proba(queries), expected)
    mixed = abs(expected - 0.5) < 1 / 3
    assert_close(np.asarray(jax.nn.sigmoid(model(queries)))[mixed], expected[mixed])
    assert np.isfinite(model(queries)).all()
    np.testing.assert_array_equal(model.predict(queries), expected > 0.5)


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_float32_is_exact_on_hard_data(metric):
    rng = np.random.default_rng(1)
    noise = rng.standard_normal((3001, 6))
    cluster = rng.standard_normal((3, 6))[rng.integers(3, size=len(noise))]
    cases = [
        noise,
        noise + 1e6,
        noise + 1e5 * cluster,
        noise * [1e5, 1, 1, 1, 1, 1e-5],
        noise * 1e25,
        noise * 1e-25,
        np.where(np.arange(len(noise))[:, None] % 500 == 7, 1e25, 1) * noise,
    ]
    if metric != "cosine":
        cases += [noise.round(), (noise > 2) * 1.0, 0 * noise]
    for case in cases:
        queries, x = np.split(case.astype(np.float32), [514 if metric == "euclidean" else 41])
        found = model_of(x, np.arange(len(x)) % 2, metric=metric).neighbours(queries)
        assert_exact(found, brute_force(x, queries, 5, metric))


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("rows", [300, 3000, 12_000])
def test_ties_go_to_the_earlier_live_row_in_a_search_of_any_size(rows):
    """In XLA each size takes other passes. The ties are with a few rows, many, and all."""
    rng = np.random.default_rng(4)
    noise = rng.standard_normal((rows + 70, 3))
    kept = rng.random(rows) < 0.8
    cases = [
        noise,
        (3 * noise).round(),
        noise.round(),
        np.where(np.arange(rows + 70)[:, None] < 70, noise, noise > 1),
        np.where(np.arange(rows + 70)[:, None] < 70, noise, 1),
        noise + 1e5 * (noise[:, :1] > 0),
    ]
    for case in cases:
        queries, x = np.split(case.astype(np.float32), [70])
        model = model_of(np.where(kept[:, None], x, np.nan), np.arange(rows) % 2, where=kept)
        indices, distances = brute_force(x[kept], queries, 5)
        assert_exact(model.neighbours(queries), (np.flatnonzero(kept)[indices], distances))

    x, heavy = noise[70:].astype(np.float32), np.isin(np.arange(rows), [7, rows - 1])
    found = jax.device_get(model_of(x, np.arange(rows) == 7, weights=3 * heavy).neighbours(queries))
    assert (np.sort(found.indices) == [-1, -1, -1, 7, rows - 1]).all()


def test_far_points_keep_their_distance():
    x = np.full((40, 3), [512804, 0, 0], np.float32)
    x[0, 0] = 512695
    assert model_of(x).neighbours(x).distances[0].tolist() == [0, 109, 109, 109, 109]


@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 2.0**-22), (1_700_000_000_000_000_000, 1)])
def test_wide_columns_keep_their_digits(origin, unit):
    offsets = unit * np.random.default_rng(2).integers(2**30, size=(2, 40, 3))
    x, queries = origin + offsets
    queries[0], offsets[1, 0] = x[0] + unit, offsets[0, 0] + unit
    assert_exact(model_of(x).neighbours(queries), brute_force(*offsets, 5))


def test_traced_integers_keep_their_digits():
    offsets = np.random.default_rng(2).integers(999, size=(2, 40, 3), dtype=np.int32)
    found = jax.jit(lambda x, queries: model_of(x).neighbours(queries))(*offsets + (2**31 - 999))
    assert_exact(found, brute_force(*offsets, 5))


def test_cosine_of_zero_and_parallel_vectors():
    x = np.resize(np.float32([[0, 0, 0], [3, 9, 0], [1, 3, 0], [-1, -3, 0], [3, -1, 0]]), (40, 3))
    model = model_of(x, metric="cosine", vote="distance", where=np.arange(40) < 5)
    found = jax.device_get(model.neighbours(7 * x))
    assert found.indices[[2, 0]].tolist() == [[1, 2, 0, 4, 3], [0, 1, 2, 3, 4]]
    assert found.distances[[2, 0]].tolist() == [[0, 0, 1, 1, 2], [1] * 5]


def test_caravan_gives_the_published_counts():
    x, bought = datasets.caravan()
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    probabilities = model_of(x[1000:], bought[1000:], k=1).predict_proba(x[:1000])
    counts = metrics.confusion(probabilities, bought[:1000], threshold=0.5)
    np.testing.assert_allclose(
        [counts.tn, counts.fp, counts.fn, counts.tp], [873, 68, 50, 9], atol=2
    )


def test_leave_one_out_equals_refitting_for_every_k():
    x = (X / 2).round()  # So many repeats that a row may not be among its own nearest.
    found = model_of(x, weights=WEIGHTS).leave_one_out()
    for row in range(len(x)):
        others = np.repeat(
            np.arange(len(x)), np.where(np.arange(len(x)) == row, 0, WEIGHTS).astype(int)
        )
        nearest = others[brute_force(x[others], x[[row]], 5)[0][0]]
        assert_close(found.probabilities[:, row], LABELS[nearest].cumsum() / np.arange(1, 6))
        assert found.indices[row, 0] == nearest[0]


@pytest.mark.parametrize("vote", ["uniform", "distance"])
def test_weights_repeat_rows_and_masks_delete_them(vote):
    x = np.where(KEPT[:, None], X, np.nan)
    rows = np.repeat(np.arange(40), (WEIGHTS * KEPT).astype(int))
    found = model_of(x, vote=vote, weights=WEIGHTS, where=KEPT).neighbours(QUERIES)
    for k in range(1, 6):
        reference = KNeighborsClassifier(k, weights=vote).fit(X[rows], LABELS[rows])
        assert_close(found.probabilities[k - 1], reference.predict_proba(QUERIES)[:, 1])


def test_small_weights_scale_the_votes_of_k_rows():
    weights, nearest = (WEIGHTS + 1).astype(float) * 1e-60, brute_force(X, QUERIES, 5)[0]
    expected = np.average(LABELS[nearest], axis=1, weights=weights[nearest])
    assert_close(model_of(weights=weights).predict_proba(QUERIES), expected)


def test_heavy_rows_can_cast_all_the_votes():
    found = model_of(weights=np.r_[2, 3, np.zeros(38)], labels=np.arange(40) == 0).neighbours(
        QUERIES
    )
    assert_close(found.probabilities[-1], np.full(40, 0.4))
    assert (found.indices[:, 2:] == -1).all()
    assert np.isinf(found.distances[:, 2:]).all()


def test_eager_jit_and_vmap_agree():
    masks = np.stack([KEPT, ~KEPT])
    expected = np.stack([model_of(where=mask).predict_proba(QUERIES) for mask in masks])
    fit = jax.vmap(lambda mask: model_of(where=mask))
    assert_close(jax.jit(lambda masks: fit(masks).predict_proba(QUERIES))(masks), expected)
    model = model_of(where=KEPT)
    assert_close(model.predict_proba(QUERIES.reshape(4, 10, 3)), expected[0].reshape(4, 10))
    assert jax.eval_shape(model, np.zeros((0, 3), np.float32)).shape == (0,)


def test_x64_is_honoured():
    x, queries = np.random.default_rng(3).standard_normal((2, 40, 3))
    with jax.enable_x64(True):
        found = model_of(x).neighbours(queries)
        assert_close(found.distances, brute_force(x, queries, 5)[1], 1e-14)


@pytest.mark.ci
def test_distance_votes_have_gradients_that_masked_rows_do_not_spoil():
    x = np.where(KEPT[:, None], X, np.nan)
    queries = np.concatenate([QUERIES[:3], X[KEPT][:1]])

    def total(x, queries):
        return model_of(x, vote="distance", where=KEPT).predict_proba(queries).sum()

    def plain(x, queries):
        nearest = np.flatnonzero(KEPT)[brute_force(X[KEPT], QUERIES[:3], 5)[0]]
        votes = 1 / jnp.linalg.norm(x[nearest] - queries[:3, None], axis=-1)
        return jnp.sum(jnp.where(LABELS[nearest], votes, 0).sum(axis=1) / votes.sum(axis=1))

    gradients = [jax.jit(jax.grad(f, (0, 1))) for f in (total, plain)]
    assert_close(gradients[0](x, queries), gradients[1](X, queries), 1e-5)
    hessians = [jax.jit(jax.hessian(f, 1)) for f in (total, plain)]
    assert_close(hessians[0](x, queries), hessians[1](X, queries), 1e-4)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_read_like_arrays(frame):
    columns = {"a": X[:, 0], "b": (X[:, 1] * 9).astype(np.int64), "c": X[:, 2] > 0}
    x = np.column_stack(list(columns.values())).astype(np.float32)
    assert_close(model_of(frame(columns)).neighbours(frame(columns)), model_of(x).neighbours(x))


def test_the_model_keeps_its_own_copy():
    x, labels = X.copy(), LABELS.copy()
    model = model_of(x, labels)
    x[:], labels[:] = 0, False
    assert_close(model(QUERIES), model_of()(QUERIES))


HOLED = np.where(np.arange(120).reshape(40, 3) == 7, np.nan, X)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: model_of(k=41), "`k` is 41, but `x` has only 40 rows"),
        (lambda: model_of(where=np.arange(40) < 3), "leave only 3 rows"),
        (lambda: model_of(k=40).leave_one_out(), "with one row left out"),
        (lambda: model_of(k=0), "`k` must be a whole number from 1"),
        (lambda: model_of(k=2.5), "must be a whole number"),
        (lambda: jax.jit(lambda k: model_of(k=k))(3), "cannot be traced"),
        (lambda: model_of(metric="l2"), "one of .'euclidean'"),
        (lambda: model_of(vote="weighted"), "one of .'uniform'"),
        (lambda: model_of(HOLED), "nan in row 2, column 1"),
        (lambda: model_of()(HOLED), "nan in row 2, column 1"),
        (lambda: model_of()(X[:, :2]), "the model's 3 columns"),
        (lambda: model_of(X[:, :0]), "at least one column"),
        (lambda: model_of(X.astype(float) * 1e200), "Rescale"),
        (lambda: model_of(X.astype(float) * 1e-200), "Rescale"),
    ],
)
def test_bad_input_is_explained(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_traced_bad_input_gives_nan():
    fit = jax.jit(lambda x, labels, where: fit_knn(x, labels, k=5, where=where))
    labels, every = LABELS.astype(np.int32), np.ones(40, bool)
    for bad in (HOLED, labels, every), (X, labels + 1, every), (X, labels, np.arange(40) < 3):
        assert not fit(*bad).converged
        assert np.isnan(fit(*bad).model.predict_proba(QUERIES)).all()
    scores = jax.vmap(model_of())(HOLED)
    assert_close(scores[3:], model_of()(X)[3:])
    assert np.flatnonzero(np.isnan(scores)).tolist() == [2]


@pytest.mark.parametrize("rows", [200, 3000])
def test_a_dominant_column_does_not_hide_the_others(rows):
    x, queries = np.random.default_rng(0).normal(size=(2, rows, 3))
    x[:, 0], queries[:, 0] = np.arange(rows) % 3 * 2e4, 5000
    found = fit_knn(x, np.arange(rows) % 2, k=5).model.neighbours(queries[:40]).indices
    squares = ((queries[:40, None] - x[None]) ** 2).sum(axis=-1)
    np.testing.assert_array_equal(found, squares.argsort(axis=1)[:, :5])


@pytest.mark.parametrize("columns", [3, 768])
def test_a_zero_query_ties_with_every_row_in_float64_too(columns):
    x = np.random.default_rng(0).integers(1, 6, (40, columns)) / 10
    with jax.enable_x64(True):
        found = model_of(x, metric="cosine").neighbours(np.zeros((1, columns)))
        assert_exact(found, ([range(5)], 1))


@pytest.mark.ci
def test_queries_that_lost_the_digits_of_their_distances_are_never_scored():
    near = X.astype(float) * np.pi
    far = 1.7e9 + 50 * near
    assert np.isnan(jax.jit(model_of(far))(far)).all()
    assert_close(jax.jit(model_of(near))(near), model_of(near)(near))


@pytest.mark.parametrize("x64", [False, True])
def test_threads_find_the_same_neighbours(x64, monkeypatch):
    x = np.random.default_rng(0).normal(size=(900, 3)).round(1)
    with jax.enable_x64(x64):
        model = fit_knn(x, x[:, 0] > 0, k=3).model
        alone = model.neighbours(x[:101])
        monkeypatch.setattr(_search, "_THREAD_WORK", 1)
        jax.tree.map(np.testing.assert_array_equal, model.neighbours(x[:101]), alone)
