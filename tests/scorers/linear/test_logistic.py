"""Most problems here share one shape, because each new shape costs seconds of compilation."""

import warnings

import jax
import numpy as np
import pytest
from scipy.special import expit

from jaxclf import ConvergenceWarning, Reason, datasets
from jaxclf.scorers import fit_logistic
from tests.scorers.reference import objective, optimum
from tests.support import assert_close, logistic_peer


def problem(seed=0, rows=20_000, columns=8):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    coef = np.where(np.arange(columns) < 4, rng.normal(size=columns), 0)
    return x.astype(np.float32), rng.logistic(size=rows) < x @ coef - 1


@pytest.fixture(params=[20_000, 40_000], ids=["plain", "truncated"])
def rows(request):
    """A table for each of the two methods, on either engine."""
    return request.param


def assert_optimal(fit, x, labels, **options):
    best = objective(x, labels, *optimum(x, labels, **options), **options)
    assert fit.converged
    assert objective(x, labels, fit.model.coef, fit.model.intercept, **options) < best * (1 + 1e-6)
    assert abs(float(fit.objective) / best - 1) < 1e-5


def with_column(x, values):
    return np.column_stack([x[:, :-1], values])


def rare_indicator(x, y):
    rows = np.concatenate([np.flatnonzero(y)[:2], np.flatnonzero(~y)[:1]])
    return with_column(x, np.isin(np.arange(len(x)), rows)), y


def dummy_trap(x, y):
    return np.column_stack([x[:, :5], np.eye(3)[np.digitize(x[:, 5], [-1, 1])]]), y


def rare_class(x, y):
    return x, np.isin(np.arange(len(x)), np.argsort(x[:, 0])[[-3000, -500]])


HARD = {
    "plain": lambda x, y: (x, y),
    "scales": lambda x, y: (x * np.logspace(-12, 12, 8, dtype=np.float32), y),
    "offsets": lambda x, y: (x + np.logspace(0, 5, 8, dtype=np.float32), y),
    "float64 timestamps": lambda x, y: (1.7e9 + 30 * x.astype(float), y),
    "int64 timestamps": lambda x, y: (1_700_000_000 + (30 * x).astype(np.int64), y),
    "constant column": lambda x, y: (with_column(x, np.full(len(x), 1234.5)), y),
    "repeated column": lambda x, y: (with_column(x, x[:, 0]), y),
    "nearly repeated": lambda x, y: (with_column(x, x[:, 0] + 1e-3 * x[:, -1]), y),
    "heavy tails": lambda x, y: (np.exp(2 * x), y),
    "outlier": lambda x, y: (np.vstack([x[:-1], np.full(8, 1e6, np.float32)]), y),
    "sorted": lambda x, y: (x[np.argsort(y)], np.sort(y)),
    "rare indicator": rare_indicator,
    "dummy trap": dummy_trap,
    "1 in 10,000": rare_class,
}


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("l2", [0.0, 1.0])
@pytest.mark.parametrize("harden", HARD.values(), ids=HARD)
def test_raw_data_reaches_the_float64_optimum(harden, l2, rows):
    x, labels = harden(*problem(rows=rows))
    assert_optimal(fit_logistic(x, labels, l2=l2), x, labels, l2=l2)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_real_data_matches_scikit_learn():
    x, labels = datasets.caravan()
    peer = logistic_peer(10)
    peer.fit(x.astype(float), labels)
    model = fit_logistic(x, labels, l2=10).model
    assert_close(model.coef, peer.coef_[0], 1e-4)
    assert_close(model.predict_proba(x), peer.predict_proba(x)[:, 1], 1e-5)


@pytest.mark.usefixtures("engine")
def test_rows_that_fill_several_blocks_and_a_part():
    x, labels = problem(rows=130_001)
    assert_optimal(fit_logistic(x, labels), x, labels)


@pytest.mark.usefixtures("either_newton")
def test_without_an_intercept():
    x, labels = problem()
    peer = logistic_peer(fit_intercept=False)
    model = fit_logistic(x + 3, labels, fit_intercept=False).model
    assert model.intercept == 0
    assert_close(model.coef, peer.fit(x.astype(float) + 3, labels).coef_[0], 1e-4)


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("shape", [(20_000, 8), (100, 10_000)])
@pytest.mark.parametrize(("l2", "l1"), [(1.0, 0.0), (0.0, 0.05), (0.001, 0.02), (0.0, 0.5)])
def test_the_optimality_conditions_hold_with_exact_zeros(shape, l2, l1):
    x, labels = problem(1, *shape)
    l2, l1 = l2 * len(x) ** 0.5, l1 * len(x)
    fit = fit_logistic(x, labels, l2=l2, l1=l1)
    coef = np.asarray(fit.model.coef, float)
    residuals = expit(x @ coef + float(fit.model.intercept)) - labels
    gradient, tolerance = x.T @ residuals + l2 * coef, 1e-5 * len(x)
    assert fit.converged
    assert abs(residuals.sum()) < tolerance
    assert np.abs(gradient + l1 * np.sign(coef))[coef != 0].max(initial=0) < tolerance
    assert np.abs(gradient)[coef == 0].max(initial=0) < l1 + tolerance
    assert (coef == 0).any() == (l1 > 0)


@pytest.mark.ci
def test_wide_data_needs_no_square_hessian():
    program = jax.jit(fit_logistic).lower(*problem(1, 100, 10_000)).as_text()
    assert "100x10000x" in program
    assert "10001x10001x" not in program


@pytest.mark.usefixtures("either_newton")
def test_weights_repeat_rows_and_masks_delete_them():
    x, labels = problem()
    weights = np.random.default_rng(0).integers(0, 4, len(x))
    where = np.arange(len(x)) % 3 > 0
    x[~where] = np.nan
    fit = fit_logistic(x, labels, l2=500, weights=weights, where=where)
    repeats = weights * where
    assert_optimal(fit, np.repeat(x, repeats, axis=0), np.repeat(labels, repeats), l2=500)


@pytest.mark.ci
def test_vmap_fits_a_grid_and_marks_its_bad_members():
    x, labels = problem(rows=500)
    l2 = np.array([0, 1, 100, -1, 1], np.float32)
    where = np.random.default_rng(0).random((5, 500)) < 0.8
    weights = np.random.default_rng(1).random((5, 500))
    weights[4, where[4].argmax()] = -1
    fits = jax.jit(jax.vmap(lambda l2, w, m: fit_logistic(x, labels, l2=l2, weights=w, where=m)))(
        l2, weights, where
    )
    for i in range(3):
        fit = jax.tree.map(lambda leaf, i=i: leaf[i], fits)
        assert_optimal(fit, x, labels, l2=float(l2[i]), weights=weights[i] * where[i])
    assert not fits.converged[3:].any()
    assert np.isnan(fits.model(x)[3:]).all()


def test_x64_gives_float64_accuracy():
    x, labels = problem(rows=500)
    with jax.enable_x64(True):
        model = fit_logistic(x.astype(float), labels).model
        assert_close((model.coef, model.intercept), optimum(x, labels), 1e-7)


@pytest.mark.usefixtures("either_newton")
def test_two_points():
    with pytest.warns(ConvergenceWarning, match="separation"):
        assert not fit_logistic([-1, 1], [0, 1], l2=0).converged
    assert_close(fit_logistic([-1, 1], [0, 1], l2=1).model.coef[0], 0.6748, 5e-5)


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize(
    "separate",
    [
        lambda x, y: (x, x[:, 0] > x[:, 1]),
        lambda x, y: (with_column(x, np.arange(len(x)) == y.argmax()), y),
    ],
    ids=["complete", "by one row"],
)
def test_separation_is_reported(separate, rows):
    with pytest.warns(ConvergenceWarning, match="separation"):
        assert not fit_logistic(*separate(*problem(rows=rows)), l2=0).converged


@pytest.mark.ci
def test_one_class_is_a_separation_when_traced():
    x, y = problem()
    assert jax.jit(fit_logistic)(x, np.zeros_like(y)).reason == Reason.SEPARATION


def test_one_class_has_an_optimum_without_an_intercept():
    x, y = problem()
    differences = np.where(y[:, None], x, -x)
    found = fit_logistic(differences, np.ones_like(y), fit_intercept=False)
    assert_close(found.model.coef, fit_logistic(x, y, fit_intercept=False).model.coef, 1e-4)


@pytest.mark.usefixtures("engine")
def test_a_separated_fit_still_parts_its_rows():
    x, y = problem(rows=6, columns=8)[0], np.arange(6) < 3
    with pytest.warns(ConvergenceWarning, match="separation"):
        fit = fit_logistic(x, y, l2=0.0)
    assert (fit.model.predict(x) == y).all()
    assert fit.objective < 0.1


@pytest.mark.usefixtures("engine")
def test_a_penalty_tames_separation(rows):
    x, _ = problem(rows=rows)
    assert_optimal(fit_logistic(x, x[:, 0] > x[:, 1]), x, x[:, 0] > x[:, 1])


@pytest.mark.usefixtures("engine")
def test_running_out_of_steps_is_reported(rows):
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        fit = fit_logistic(*problem(rows=rows), max_steps=1)
    assert (fit.converged, fit.steps) == (False, 1)


@pytest.mark.usefixtures("either_newton")
def test_standard_errors_come_from_the_inverse_hessian():
    x, labels = problem(rows=3000)
    x = x * np.logspace(-3, 4, 8, dtype=np.float32) + np.float32(5)
    coef, intercept = optimum(x, labels, l2=0)
    z, p = np.column_stack([x, np.ones(len(x))]), expit(x @ coef + intercept)
    root = np.linalg.inv(np.linalg.qr(z * np.sqrt(p * (1 - p))[:, None], mode="r"))
    errors = fit_logistic(x, labels, l2=0, standard_errors=True).standard_errors
    actual = np.append(errors.coef, errors.intercept)
    np.testing.assert_allclose(actual, np.linalg.norm(root, axis=1), rtol=1e-3)

    errors = fit_logistic(with_column(x, x[:, 3]), labels, l2=0, standard_errors=True)
    assert np.flatnonzero(~np.isfinite(errors.standard_errors.coef)).tolist() == [3, 7]


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "nan in row 9, column 2"), (np.inf, "inf in row 9"), (1e35, "Column 2")],
)
def test_bad_cells_are_named(value, message):
    x, labels = problem()
    x[9, 2] = value
    with pytest.raises(ValueError, match=message):
        fit_logistic(x, labels)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"l2": -1}, "`l2` must be finite and not negative"),
        ({"l1": [1, 2]}, "jax.vmap"),
        ({"labels": [0, 1, 1]}, "one entry for each row"),
        ({"labels": [1, 2]}, "`labels` holds 2"),
        ({"where": [False, False]}, "No rows are left"),
        ({"x": np.zeros((2, 2001)), "standard_errors": True}, "at most 2,000 columns"),
    ],
)
def test_bad_arguments_are_explained(change, message):
    with pytest.raises(ValueError, match=message):
        fit_logistic(**{"x": [-1, 1], "labels": [0, 1]} | change)


@pytest.mark.usefixtures("either_newton")
def test_columns_too_alike_for_float32_never_pass_as_converged():
    rng = np.random.default_rng(1)
    age, labels = rng.uniform(20, 80, 500), rng.random(500) < 0.5
    start = rng.normal(1.7e9, 1e7, (500, 1))
    times = start + np.pad(rng.exponential(60, (500, 1)), ((0, 0), (1, 0)))
    for x in age[:, None] ** np.arange(1, 9), times:
        with pytest.warns(ConvergenceWarning, match="collinear"):
            assert not fit_logistic(x, labels).converged


@pytest.mark.ci
def test_vmap_never_batches_a_lapack_call_on_a_cpu():
    """Two of them at once can deadlock XLA's threads."""
    x, labels = np.eye(7, 4, dtype=np.float32), np.arange(7) < 3
    fit = jax.vmap(jax.vmap(lambda l2: fit_logistic(x, labels, l2=l2, standard_errors=True)))
    lowered = jax.jit(fit).trace(np.ones((2, 3))).lower(lowering_platforms=("cpu",))
    calls = [line for line in lowered.as_text().splitlines() if "@lapack" in line]
    assert calls
    assert not [line for line in calls if "x5x5x" in line]


def test_columns_that_the_lasso_leaves_at_zero_may_be_collinear():
    pixels, digit = datasets.digits()
    x = np.float32(np.hstack([pixels, pixels[:, :8] + pixels[:, 8:16]]))
    assert fit_logistic(x, digit % 2, l2=0, l1=1e5).converged


@pytest.mark.usefixtures("either_newton")
def test_a_start_saves_steps_and_a_bad_one_does_no_harm():
    x, labels = problem()
    cold = fit_logistic(x + 50, labels)
    for factor in 1.01, -30, np.nan:
        start = jax.tree.map(lambda part, f=factor: np.float32(part) * np.float32(f), cold.model)
        warm = fit_logistic(x + 50, labels, start=start)
        assert_close(warm.model.coef, cold.model.coef, 1e-4)
        assert warm.steps < cold.steps if factor == 1.01 else warm.steps == cold.steps


@pytest.mark.release
def test_rounding_in_a_long_batched_sum_stops_no_fit(rows):
    def converged(x, labels, where, l2):
        return fit_logistic(x, labels, l2=l2, where=where).converged

    grid = jax.vmap(jax.vmap(converged, (None, None, None, 0)), (None, None, 0, None))
    rng = np.random.default_rng(1)
    x = (rng.random((rows, 3)) < 0.2).astype(np.float32)
    labels, masks = rng.random(rows) < 0.01 + 0.05 * x[:, 0], rng.random((8, rows)) < 0.7
    assert jax.jit(grid)(x, labels, masks, np.logspace(-1, 2, 8, dtype=np.float32)).all()


@pytest.mark.usefixtures("either_newton")
@pytest.mark.parametrize("depth", [0, 12, 25])
def test_a_separated_reference_level_is_found_however_far_out_its_rows_lie(depth):
    """No one column separates them, and their curvature is lost beside the other rows'."""
    x, labels = problem(rows=2000)
    x[:, 4], x[:, 5] = x[:, 4] > 0, x[:, 4] <= 0
    coef = optimum(x, labels)[0]
    x[:2], labels[:2] = np.pad(-depth * coef[:4] / (coef[:4] @ coef[:4]), (0, 4)), False
    with pytest.warns(ConvergenceWarning, match="separation"):
        assert not fit_logistic(x, labels, l2=0).converged


@pytest.mark.usefixtures("either_newton")
@pytest.mark.parametrize("size", [1e6, 1e9, 1e12, 1e15])
@pytest.mark.parametrize("label", [False, True])
def test_a_row_that_makes_columns_look_alike_gives_the_optimum_or_says_not(size, label):
    x, labels = problem(rows=500)
    x[0, :2], labels[0] = size, label
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = fit_logistic(x, labels)
    # The row has no say, or it holds the sum of the two coefficients at 0.
    free, others = optimum(x[1:], labels[1:]), x[1:]
    if (free[0][:2].sum() > 0) != label:
        others = np.column_stack([(x[1:, 0] - x[1:, 1]) / 2**0.5, x[1:, 2:]])
    best = objective(others, labels[1:], *optimum(others, labels[1:]))
    assert fit.converged or size > 1e6 or (free[0][:2].sum() > 0) != label
    assert not fit.converged or float(fit.objective) == pytest.approx(best, rel=1e-5)
