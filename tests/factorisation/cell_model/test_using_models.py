import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

from jaxclf.factorisation import (
    IdMap,
    ItemResponse,
    LowRank,
    fold_in,
    ndcg_at_k,
    precision_at_k,
    recommend,
)
from tests.support import assert_close, call


def random_model(rows, columns):
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(rows, 3)), rng.normal(size=(columns, 3))
    model = LowRank(
        row_factors=u[:, :2],
        column_factors=v[:, :2],
        row_biases=u[:, 2],
        column_biases=v[:, 2],
        intercept=0.5,
    )
    return model, u[:, :2] @ v[:, :2].T + u[:, 2:] + v[:, 2] + 0.5


def test_a_model_has_three_faces():
    model, scores = random_model(3, 4)
    grid = np.arange(3)[:, None], np.arange(4)[None]
    assert model.shape == (3, 4)
    assert_close([model(*grid), model.predict_proba(*grid)], [scores, 1 / (1 + np.exp(-scores))])
    np.testing.assert_array_equal(
        model.predict(*grid, probability_threshold=0.8), scores > np.log(4)
    )


def test_traced_cells_out_of_range_are_nan():
    model, _ = random_model(3, 4)
    assert np.isnan(jax.jit(LowRank.__call__)(model, np.array([0, -1]), np.array([0, 0]))).all()


def test_recommendations_match_a_full_sort_across_tiles():
    (model, scores), rng = random_model(301, 9000), np.random.default_rng(0)
    rows = np.r_[rng.integers(300, size=50_000), [7] * 8997]
    columns = np.r_[rng.integers(3, 9000, size=50_000), np.arange(3, 9000)]
    scores[rows, columns] = -np.inf
    asked = np.r_[7, 7, np.arange(301)[::-1]]
    best = recommend(model, k=5, seen=(rows, columns), rows=asked)
    expected = -np.sort(-scores[asked], axis=1)[:, :5]
    assert_close(best.scores, expected, 1e-5)
    found = np.where(best.columns < 0, -np.inf, scores[asked[:, None], best.columns])
    assert_close(found, expected, 1e-5)
    assert best.columns[0, 3:].tolist() == [-1, -1]


def test_traced_recommendations_pad_and_give_nan():
    model, scores = random_model(3, 4)
    compiled = jax.jit(lambda row, column: recommend(model, k=6, seen=([1], [column]), rows=row))
    expected = [column for column in np.argsort(-scores[1]) if column != 2]
    assert compiled(1, 2).columns.tolist() == [*expected, -1, -1, -1]
    for bad in compiled(3, 2), compiled(1, 4):
        assert np.isnan(bad.scores).all()
        assert (bad.columns == -1).all()


def test_list_metrics_match_scikit_learn(traced):
    rng = np.random.default_rng(0)
    scores, (rows, columns) = rng.normal(size=(30, 12)), rng.integers(0, [[25], [12]], (2, 200))
    where, lists = rng.random(200) < 0.6, np.argsort(-scores, axis=1)[:, :4]
    relevant = np.zeros(scores.shape)
    relevant[rows[where], columns[where]] = 1
    some = relevant.any(axis=1)

    def both(*arguments, where):
        return [metric(*arguments, where=where) for metric in (ndcg_at_k, precision_at_k)]

    precision = np.take_along_axis(relevant, lists, axis=1)[some].mean()
    results = call(both, lists, np.where(where, rows, -5), columns, traced=traced, where=where)
    assert_close(results, [ndcg_score(relevant[some], scores[some], k=4), precision])


def test_list_metrics_at_their_edges():
    assert precision_at_k([[3, 3, -1, -1]], [0, 0, 0], [3, 3, 0]) == 0.25
    assert ndcg_at_k([[3, 3, -1]], [0, 0], [3, 3]) == 1
    assert np.isnan(ndcg_at_k([[1]], [], []))
    assert np.isnan(jax.jit(ndcg_at_k)(np.array([[1]]), np.array([1]), np.array([1])))


MODEL = random_model(3, 4)[0]
ITEMS = ItemResponse(discrimination=[1, 1], difficulty=[0, 0])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: MODEL([3], [0]), "`rows` holds 3"),
        (lambda: MODEL([0], [-1]), "`columns` holds -1"),
        (lambda: MODEL([0, 1], [0]), "must pair up"),
        (lambda: MODEL([[0], [1]], [0, 1]), "grid of cells"),
        (lambda: MODEL.predict(0, 0, probability_threshold=2), "`probability_threshold`"),
        (lambda: ITEMS(0, 0), "no abilities"),
        (lambda: fold_in(object(), [0], [0], [1], count=1), "fit.model"),
        (lambda: fold_in(MODEL, [1], [0], [1], count=1), "`rows` holds 1"),
        (lambda: fold_in(MODEL, [0], [4], [1], count=1), "`columns` holds 4"),
        (lambda: fold_in(MODEL, [0], [0], None, count=1), "positives only"),
        (
            lambda: fold_in(dataclasses.replace(ITEMS, difficulty=[0]), 0, 0, 1, count=1),
            "each item",
        ),
        (lambda: recommend(dataclasses.replace(MODEL, intercept=np.nan), k=1, seen=None), "NaN"),
        (lambda: recommend(MODEL, k=0, seen=None), "`k`"),
        (lambda: recommend(MODEL, k=1, seen=np.eye(3)), "`seen`"),
        (lambda: recommend(MODEL, k=1, seen=None, rows=[3]), "`rows` holds 3"),
        (lambda: ndcg_at_k([1, 2], [0], [1]), r"\(rows, k\)"),
        (lambda: ndcg_at_k([[-2]], [0], [1]), "negative"),
        (lambda: ndcg_at_k([[0.3]], [0], [1]), "`recommended` holds 0.3"),
        (lambda: ndcg_at_k([[1]], [1], [1]), "`rows` holds 1"),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises(ValueError, match=message):
        use()


def test_an_item_bank_from_a_frame_and_short_lists():
    bank = pd.DataFrame({"a": [1.0, 1.2, 0.8], "b": [-1.0, 0, 1]})
    model = fold_in(ItemResponse(discrimination=bank.a, difficulty=bank.b), [0], [0], [1], count=1)
    best = recommend(model, k=3, seen=([0], [0])).columns
    assert IdMap({"x", "y", "z"}).decode(best).tolist() == [["y", "z", None]]
