"""Similar columns and recall, against brute force."""

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity

from jaxclf.factorisation import LowRank, recall_at_k, similar_columns
from tests.support import assert_close, call


def test_similar_columns_are_those_of_greatest_cosine(traced):
    factors, zeros = np.random.default_rng(0).normal(size=(30, 4)), np.zeros(30)
    factors[7] = 0
    model = LowRank(
        row_factors=factors, column_factors=factors, row_biases=zeros, column_biases=zeros
    )
    found = call(lambda columns: similar_columns(model, columns, k=3), [4, 0, 7], traced=traced)
    cosines = (cosine_similarity(factors) - 9 * np.eye(30))[[4, 0]]
    assert found.columns.tolist() == [*np.argsort(-cosines)[:, :3].tolist(), [-1] * 3]
    assert_close(found.scores[:2], -np.sort(-cosines)[:, :3])


def test_recall_is_the_mean_share_of_each_rows_positives(traced):
    rng = np.random.default_rng(0)
    lists, (rows, columns) = rng.integers(-1, 9, (12, 3)), rng.integers(9, size=(2, 40))
    shares = [np.isin(np.unique(columns[rows == row]), lists[row]).mean() for row in set(rows)]
    assert_close(call(recall_at_k, lists, rows, columns, traced=traced), np.mean(shares))
