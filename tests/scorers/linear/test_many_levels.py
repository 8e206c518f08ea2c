"""Frames whose indicators are a sparse matrix, by choice or by default."""

import tracemalloc
from functools import partial

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.sparse import issparse

import jaxclf
from jaxclf import Encoder, losses, scorers, training
from jaxclf._core.frames import _levels, encode_for_fit, learning_by_fold
from tests.support import assert_close


def table(rows, shops):
    rng = np.random.default_rng(0)
    shop, when = rng.integers(0, shops, rows), rng.integers(0, 10**5, rows)
    frame = pd.DataFrame({"shop": pd.Categorical(shop), "when": 1.7e9 + when, "one": "all"})
    frame = frame.assign(kind=rng.choice(list("abc"), rows, p=[0.1, 0.7, 0.2]), size=shop % 7)
    return frame, rng.logistic(size=rows) < rng.normal(size=shops)[shop] + when / 1e5 - 1


TREE = partial(scorers.fit_tree, max_depth=3)
FEW, FEW_LABELS = table(400, 12)
FOLDS = np.array([FEW.shop.isin([0, 1, 2]), FEW.shop.isin([9, 10])])
MANY, LABELS = table(7200, 300)


@pytest.mark.parametrize("missing", ["median", "keep"])
@pytest.mark.parametrize("options", [{}, {"drop_first": False}, {"min_count": 32}])
def test_a_sparse_encoder_gives_the_dense_matrix(missing, options):
    options = {"missing": missing, "min_count": 2} | options
    later = FEW[:30].assign(kind=["new", None, "b"] * 10, size=[np.nan, 1.0] * 15)
    matrix = Encoder(FEW, sparse=True, **options)(later)
    np.testing.assert_array_equal(matrix.toarray(), Encoder(FEW, **options)(later))


def test_a_sparse_encoder_refuses_what_a_dense_one_does():
    with pytest.raises(ValueError, match=r"`scale=True` centres"):
        Encoder(FEW, sparse=True, scale=True)
    for column in "size", "kind":
        with pytest.raises(ValueError, match=r'missing="median", sparse=True\)'):
            Encoder(FEW, sparse=True)(FEW.assign(**{column: FEW[column].shift()}))


def test_many_levels_fit_as_their_dense_matrix_does_in_far_less_memory():
    matrix = Encoder(MANY)(MANY)
    scorers.fit_logistic(MANY, LABELS)  # A first call imports modules.
    tracemalloc.start()
    fit = scorers.fit_logistic(MANY, LABELS)
    scores, peak = fit.model(MANY), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < matrix.nbytes / 4
    assert_close(scores, scorers.fit_logistic(matrix, LABELS).model(matrix), 2e-4)
    assert fit.model.encoder == Encoder(MANY)
    assert "shop[299]" in str(jaxclf.summary(fit))


def test_a_frame_stays_dense_where_a_sparse_fit_would_lose_something():
    def chosen(frame, **options):
        return issparse(
            encode_for_fit(frame, Encoder(frame, **options), None, None, sparse_above=0)[0]
        )

    assert chosen(MANY, min_count=2, missing="median", categorical=["size"])
    assert not chosen(MANY, scale=True)
    assert not chosen(MANY.assign(again=MANY.when + MANY["size"] / 100))
    assert not chosen(MANY.assign(when=MANY.when.astype(int) * 10**9))
    with pytest.warns(jaxclf.ConvergenceWarning) as caught:
        scorers.fit_logistic(MANY, LABELS, l2=0, max_steps=1)
    assert "`size` is a combination of" in str(caught[0].message)


def test_a_sparse_encoder_serves_inference_and_paths():
    def results(encoder):
        fit = scorers.fit_logistic(FEW, FEW_LABELS, encoder=encoder, standard_errors=True)
        folds = FOLDS  # Their levels are unseen.
        options = {"folds": folds, "encoder": encoder, "penalty_factor": {"when": 1e5}}
        path = scorers.logistic_path(FEW, FEW_LABELS, penalties=[0.01, 0.005], **options)
        return fit.standard_errors.coef, path.log_loss, path.models(FEW)

    assert_close(results(Encoder(FEW, sparse=True)), results(Encoder(FEW)), 2e-4)
    twice = FEW.assign(again=FEW["size"])
    with pytest.warns(jaxclf.ConvergenceWarning, match="`again` repeats `size`"):
        fit = scorers.fit_logistic(
            twice,
            FEW_LABELS,
            encoder=Encoder(twice, sparse=True),
            penalty_factor={"size": 0, "again": 0},
        )
    assert fit.model.coef[-1] == 0


def test_rows_that_take_no_part_may_hold_gaps():
    frame, kept = MANY.assign(shop=MANY.shop.shift(), size=MANY["size"].shift()), MANY.index > 0
    with learning_by_fold(kept):
        scores = scorers.fit_logistic(frame, LABELS, where=kept).model(frame)
    assert_close(scores[1:], scorers.fit_logistic(frame[1:], LABELS[1:]).model(frame[1:]), 2e-4)


@pytest.mark.parametrize("fit", [TREE, partial(scorers.fit_knn, k=5)])
def test_other_models_make_a_sparse_encoder_dense(fit):
    sparse, dense = (Encoder(FEW, sparse=each) for each in (True, False))
    model = fit(FEW, FEW_LABELS, encoder=sparse).model
    assert_close(model(FEW), fit(FEW, FEW_LABELS, encoder=dense).model(FEW))


def test_only_a_dense_matrix_has_a_limit_of_cells(monkeypatch, tmp_path):
    monkeypatch.setattr(_levels, "_MOST_INDICATOR_CELLS", 10_000)
    encoder = Encoder(MANY)
    with pytest.raises(ValueError, match=r"'shop' has 300 levels.*sparse=True"):
        TREE(MANY, LABELS, encoder=encoder)
    assert scorers.fit_logistic(MANY, LABELS, encoder=encoder).converged
    assert scorers.fit_forest(
        jax.random.key(0), MANY, LABELS, trees=1, max_depth=2, encoder=encoder
    )
    jaxclf.save(tmp_path / "encoder", Encoder(MANY, sparse=True))
    assert issparse(jaxclf.load(tmp_path / "encoder")(MANY))


@pytest.mark.ci
def test_any_loss_training_and_cross_validation_take_a_sparse_encoder():
    frame, key = FEW.drop(columns="when"), jax.random.key(0)

    def results(encoder):
        model = scorers.fit_linear(
            frame, FEW_LABELS, loss=losses.logistic_loss, encoder=encoder
        ).model
        study = training.cross_validate(
            lambda *rows, **masks: scorers.fit_logistic(*rows, encoder=encoder, **masks),
            frame,
            FEW_LABELS,
            folds=FOLDS,
            metric=losses.logistic_loss,
        )
        run = training.train(
            key,
            model,
            frame,
            FEW_LABELS,
            steps=2,
            loss=losses.logistic_loss,
            optimizer=optax.sgd(0.1),
        )
        return model(frame), np.asarray(study.scores)[FOLDS.any(axis=0)], run.model(frame)

    assert_close(results(Encoder(frame, sparse=True)), results(Encoder(frame)), 2e-3)
