import jax
import numpy as np
import pytest
from scipy import sparse

from jaxclf._core.backend import TileCells
from jaxclf.losses import focal_loss
from jaxclf.scorers import Linear, fit_linear, fit_logistic, fit_tree
from tests.support import assert_close, logistic_peer

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(300, 40)) * (RNG.random((300, 40)) < 1 / np.arange(1, 41))
LABELS = RNG.logistic(size=300) < DENSE[:, :4].sum(axis=1)
DENSE[:, 0] += 1.7e9
DENSE[:, 1] *= 1e4
DENSE[:, 7] = DENSE[5, 1:] = 0
X = sparse.csr_array(DENSE)
WEIGHTS, WHERE = RNG.integers(0, 3, 300), np.arange(300) % 7 > 0


def expected_scores(l2=1.0, weights=None):
    centred = DENSE - DENSE.mean(axis=0)
    return logistic_peer(l2).fit(centred, LABELS, weights).decision_function(centred)


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.lil_array])
def test_raw_columns_reach_scikit_learns_optimum(kind):
    x = kind(X, copy=True)
    assert_close(fit_logistic(x, LABELS).model(x), expected_scores(), 1e-3)
    np.testing.assert_array_equal(x.toarray(), DENSE)


def test_repeated_entries_add_up_and_masked_rows_may_hold_nan():
    halves = sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)
    halves.data[0] = np.nan
    fit = fit_logistic(halves, LABELS, weights=WEIGHTS, where=WHERE)
    assert_close(fit.model(X), expected_scores(weights=WEIGHTS * WHERE), 1e-3)
    for call in fit.model, lambda x: fit_logistic(x, LABELS):
        with pytest.raises(ValueError, match="nan in row 0, column 0"):
            call(halves)


@pytest.mark.ci
def test_a_traced_grid_and_its_gradient_equal_the_dense_ones():
    def trial(x, l2, where):
        return fit_logistic(x, LABELS, l2=l2, l1=0.5, where=where).model(x)[:9].sum()

    def run(x):
        both = jax.vmap(jax.value_and_grad(lambda l2, where: trial(x, l2, where)))
        return jax.jit(both)(np.array([1.0, 9.0]), np.stack([WHERE, ~WHERE]))

    assert_close(run(X[:, 2:6]), run(DENSE[:, 2:6]), 2e-3)


def test_a_timestamp_with_a_gap_keeps_its_digits():
    x = np.column_stack([DENSE[:, 2], 1.7e9 + 5 * DENSE[:, 3] + 3 * LABELS])
    x[np.argmin(LABELS), 1] = 0
    assert_close(*(fit_logistic(each, LABELS).objective for each in (sparse.csr_array(x), x)), 1e-5)


def test_any_loss_and_indicators():
    x = X[:, 1:9] > 0
    fits = [fit_linear(each, LABELS, loss=focal_loss) for each in (x, x.toarray())]
    assert_close(fits[0].model(x), fits[1].model(x.toarray()), 1e-3)


def test_a_matrix_without_entries_gives_the_prior():
    x = sparse.csr_array((300, 3))
    assert_close(fit_logistic(x, LABELS).model.predict_proba(x), np.full(300, LABELS.mean()))


def test_what_takes_no_sparse_matrix_says_so():
    with pytest.raises(ValueError, match="toarray"):
        fit_tree(X, LABELS, max_depth=1)
    with pytest.raises(ValueError, match="takes a dense `x`"):
        fit_logistic(X, LABELS, standard_errors=True)
    with pytest.raises(ValueError, match="model's 2 columns"):
        Linear(coef=np.ones(2), intercept=np.zeros(()))(X)


def test_a_coefficient_reaches_only_the_rows_that_hold_its_column(monkeypatch):
    monkeypatch.setattr(TileCells, "SPARSE_STRETCH", 3)  # The segments change places.
    x, coef = X[:, 2:], np.float32(np.arange(38))
    scores = jax.jit(lambda coef: Linear(coef=coef, intercept=0.0)(x))
    for spoilt in range(38):
        own = np.where(np.arange(38) == spoilt, np.nan, coef)
        np.testing.assert_allclose(scores(own), x @ own, atol=1e-4)
