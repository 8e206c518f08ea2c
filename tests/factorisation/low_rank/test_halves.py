"""`update_rows` and `update_columns`, and derivatives through them and through the fits."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclf import ConvergenceWarning
from jaxclf.factorisation import (
    ItemResponse,
    LowRank,
    fit_item_response,
    fit_low_rank,
    fold_in,
    standardised_scores,
    update_columns,
    update_rows,
)
from tests.factorisation import reference
from tests.support import assert_close, logistic_peer

SHAPE, KEY = (30, 8), jax.random.key(0)
TRIPLES = ROWS, COLUMNS, LABELS = [
    part[:400] for part in reference.responses(signal=2, shape=SHAPE, n=4000)
]
WEIGHTS = np.random.default_rng(0).lognormal(size=400)
GRID = np.arange(SHAPE[0])[:, None], np.arange(SHAPE[1])[None]


def random_model(rank=2, **options):
    u, v = (np.random.default_rng(size).normal(size=(size, rank + 1)) for size in SHAPE)
    biases = {"row_biases": u[:, -1], "column_biases": v[:, -1]}
    if not options.get("biases", True):
        biases = jax.tree.map(np.zeros_like, biases)
    return LowRank(row_factors=u[:, :-1], column_factors=v[:, :-1], **biases, **options)


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize("rank", [0, 2, 5])
def test_the_rows_half_is_scikit_learns_regression(rank):
    model = dataclasses.replace(random_model(rank, l2=2, bias_l2=2), column_biases=np.zeros(8))
    design = np.c_[model.column_factors, np.ones(8)][COLUMNS]
    x = (np.eye(SHAPE[0])[ROWS, :, None] * design[:, None]).reshape(400, -1)
    peer = logistic_peer(2).fit(x, LABELS, sample_weight=WEIGHTS)
    new = update_rows(model, *TRIPLES, weights=WEIGHTS)
    assert_close(np.c_[new.row_factors, new.row_biases].ravel(), peer.coef_[0], 1e-4)
    assert_close(new.intercept, peer.intercept_[0], 1e-4)
    assert_close(new.column_factors, model.column_factors)


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize("update", [update_rows, update_columns])
@pytest.mark.parametrize(
    "options",
    [{}, {"biases": False}, {"negatives": 5.0}, {"bias_l2": 1e15}, {"l2": 0.01, "bias_l2": 0.01}],
    ids=str,
)
def test_a_half_leaves_no_gradient_on_its_side(update, options):
    model = update(random_model(**options), *TRIPLES, weights=WEIGHTS, where=COLUMNS > 0)
    data = reference.tables(*TRIPLES, SHAPE, WEIGHTS * (COLUMNS > 0))
    objective, vector = reference.low_rank_objective(model, *data)
    u, v, a, b, intercept = np.split(objective(vector)[1], np.cumsum([60, 16, 30, 8]))
    a, b = (part / max(1, float(model.bias_l2)) for part in (a, b))
    assert abs(np.hstack([intercept, *((u, a) if update is update_rows else (v, b))])).max() < 1e-3


@pytest.mark.ci
@pytest.mark.parametrize("weak", [{}, {"negatives": 3.0}], ids=["labels", "positives only"])
def test_a_scan_over_the_halves_gives_the_fit(weak):
    start = random_model(l2=1.5, probability_shift=0.0 if weak else None, **weak)
    triples = (ROWS[LABELS], COLUMNS[LABELS], None) if weak else TRIPLES

    def sweep(model, _):
        return update_columns(update_rows(model, *triples), *triples), None

    own = jax.lax.scan(sweep, start, length=200)[0]
    options = {"shape": SHAPE, "rank": 2, "l2": 1.5, "bias_l2": 1, "tol": 1e-11, **weak}
    fit = fit_low_rank(KEY, *triples, start=start, **options)
    assert abs(np.asarray(fit.model.row_factors)).max() > 0.3
    assert_close(own(*GRID), fit.model(*GRID), 1e-3)
    assert_close(own.predict_proba(*GRID), fit.model.predict_proba(*GRID), 1e-3)


@pytest.mark.ci
def test_vmap_gives_a_stack_and_nan_for_bad_input():
    def update(l2, columns):
        return update_columns(random_model(l2=l2), ROWS, columns, LABELS)

    stack = jax.jit(jax.vmap(update))(jnp.array([2.0, -1, 2]), COLUMNS + np.c_[[0, 0, 8]])
    scores = np.asarray(stack(*GRID))
    assert_close(scores[0], update(2.0, COLUMNS)(*GRID), 1e-4)
    assert np.isnan(scores[1:]).all()


def test_every_field_of_a_result_is_a_jax_array():
    results = (
        update_rows(random_model(negatives=2.0, probability_shift=0.0), *TRIPLES),
        fit_low_rank(KEY, ROWS, COLUMNS, None, shape=SHAPE, rank=1, l2=1),
        fit_item_response(*TRIPLES, shape=SHAPE, guessing="fit", standard_errors=True),
        fold_in(random_model(), *TRIPLES, count=30),
        standardised_scores(ITEMS, *TRIPLES, count=30),
    )
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(results))


def test_one_class_has_no_best_intercept():
    with pytest.warns(ConvergenceWarning, match="both classes"):
        assert np.isnan(update_rows(random_model(), ROWS, COLUMNS, np.ones(400)).intercept)


ITEMS = ItemResponse(discrimination=np.linspace(0.5, 2, 8), difficulty=np.linspace(-1, 1, 8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": ITEMS}, "must be a LowRank"),
        ({"model": random_model(l2=0)}, "`l2` must be positive"),
        ({"model": dataclasses.replace(random_model(), row_biases=np.full(30, np.nan))}, "rows"),
        ({"labels": None}, "weak `negatives`"),
        ({"rows": ROWS + 30}, "`rows` holds"),
        ({"where": ROWS < 0}, "no responses"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"model": random_model(), "rows": ROWS, "columns": COLUMNS, "labels": LABELS}
    with pytest.raises(ValueError, match=message):
        update_columns(**good | change)


def low_rank(**options):
    return fit_low_rank(KEY, *TRIPLES, shape=SHAPE, rank=2, **options).objective


def item_response(**options):
    return fit_item_response(*TRIPLES, shape=SHAPE, **options).objective


REFUSED = {
    "low rank, weights": lambda t: low_rank(weights=t * WEIGHTS),
    "low rank, l2": lambda t: low_rank(l2=t),
    "low rank, bias_l2": lambda t: low_rank(bias_l2=t),
    "low rank, negatives": lambda t: low_rank(negatives=t),
    "low rank, start": lambda t: low_rank(start=random_model(intercept=t)),
    "items, weights": lambda t: item_response(weights=t * WEIGHTS),
    "items, row_weights": lambda t: item_response(row_weights=t * np.ones(30)),
    "items, l2": lambda t: item_response(l2=t),
    "items, guessing": lambda t: item_response(guessing=t),
    "a half, weights": lambda t: update_rows(random_model(), *TRIPLES, weights=t * WEIGHTS),
    "fold_in, weights": lambda t: fold_in(ITEMS, *TRIPLES, count=30, weights=t * WEIGHTS),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_derivative_of_a_fit_is_refused(name):
    with pytest.raises(ValueError, match="no derivative in"):
        jax.eval_shape(lambda t: jax.jvp(REFUSED[name], (t,), (t,)), 0.1)


def test_a_fit_of_constants_can_stand_inside_a_derivative():
    jax.eval_shape(jax.grad(jax.jit(lambda t: t * low_rank(l2=jax.lax.stop_gradient(t)))), 1.0)


@pytest.mark.parametrize(
    ("use", "model"),
    [
        pytest.param(
            lambda model: update_columns(model, *TRIPLES), random_model(), marks=pytest.mark.ci
        ),
        *(
            pytest.param(use, model, marks=pytest.mark.release)
            for use in (
                lambda model: fold_in(model, *TRIPLES, count=30),
                lambda model: standardised_scores(model, *TRIPLES, count=30),
            )
            for model in (
                random_model(negatives=2.0),
                ITEMS,
                dataclasses.replace(ITEMS, guessing=np.full(8, 0.2)),
            )
        ),
    ],
)
def test_forward_derivatives_in_a_model_match_finite_differences(use, model):
    rng = np.random.default_rng(0)
    direction = jax.tree.map(lambda leaf: rng.normal(size=np.shape(leaf)), model)

    def along(t):
        return use(jax.tree.map(lambda leaf, step: leaf + t * step, model, direction))

    with jax.enable_x64(True):
        derivative = jax.jit(jax.jacfwd(along))(0.0)
        ends = jax.tree.map(np.asarray, (along(1e-5), along(-1e-5)))
    assert_close(derivative, jax.tree.map(lambda a, b: (a - b) / 2e-5, *ends), 1e-4)
