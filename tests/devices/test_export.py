"""Programs for accelerators, read without the hardware."""

import re

import jax
import numpy as np
import pytest

import jaxclf
from jaxclf.factorisation._responses import _layout
from tests.archive.examples import SAVED, SHOPS
from tests.devices.jobs import JOBS, make_rows
from tests.support import assert_close

ROWS = make_rows(100_000)
FULL_PRECISION = [
    "fit_logistic",
    "fit_linear",
    "fit_knn",
    "fit_low_rank",
    "fit_item_response",
    "fold_in",
]
FULL_PRECISION += ["standardised_scores", "recommend", "delong_covariance", "fit_platt"]
HOST_ONLY = {
    "to_triples",
    "train_stream",
    "forward_folds",
    "read_responses",
    "item_fit",
    "item_bias",
}


def equations(program):
    for equation in getattr(program, "eqns", ()):
        inner = equation.params.values()
        if (platforms := equation.params.get("branches_platforms")) is not None:
            inner = [equation.params["branches"][platforms.index(None)]]
        yield equation
        for value in inner:
            for each in value if isinstance(value, tuple | list) else [value]:
                yield from equations(each)


@pytest.mark.ci
@pytest.mark.parametrize("name", JOBS)
def test_it_lowers_for_cuda_and_tpu_without_callbacks_or_long_scans(name):
    job = jax.jit(JOBS[name])
    text = jax.export.export(job, platforms=["cuda", "tpu"])(ROWS).mlir_module()
    assert not re.search(r"custom_call @\w*(callback|lapack)", text)
    assert not re.search(r"bitcast_convert[^\n]*f64", text)  # A TPU cannot.
    scans = [each for each in equations(job.trace(ROWS).jaxpr) if each.primitive.name == "scan"]
    assert max((scan.params["length"] for scan in scans), default=0) <= 1024
    if name in FULL_PRECISION:
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert products
        assert [line for line in products if "HIGHEST" not in line and "f32>" in line] == []


@pytest.mark.ci
def test_a_small_tables_own_method_lowers_too():
    job = jax.jit(JOBS["fit_logistic"])
    text = jax.export.export(job, platforms=["cuda", "tpu"])(make_rows(404)).mlir_module()
    assert "xf64>" in text
    assert not re.search(r"custom_call @\w*(callback|lapack)|bitcast_convert[^\n]*f64", text)


@pytest.mark.ci
@pytest.mark.parametrize("name", ["fit_low_rank", "fit_item_response"])
def test_a_table_with_few_responses_lowers_too(name, monkeypatch):
    monkeypatch.setattr(_layout, "_CELLS_PER_RESPONSE", 0)
    job = jax.jit(lambda rows: JOBS[name](rows))
    text = jax.export.export(job, platforms=["cuda", "tpu"])(make_rows(404)).mlir_module()
    assert "stablehlo.sort" in text
    assert not re.search(r"custom_call @\w*(callback|lapack)|bitcast_convert[^\n]*f64", text)


def test_every_public_function_has_a_job():
    spaces = set(jaxclf.__all__) & set(dir(jaxclf)) - {"datasets"}
    names = {name for space in spaces for name in getattr(getattr(jaxclf, space), "__all__", ())}
    inside_others = {"init_mlp", "init_gan", "stratified_folds", "trainer", "pointwise"}
    assert set(filter(str.islower, names)) - set(JOBS) == HOST_ONLY | inside_others


@pytest.mark.ci
@pytest.mark.parametrize(
    "name",
    ["fit_logistic", "fit_tree", "fit_low_rank", "train in batches", "train_gan", "bootstrap"],
)
def test_a_second_untraced_call_compiles_nothing(name, caplog):
    rows = make_rows(404)
    JOBS[name](rows)
    with jax.log_compiles():
        JOBS[name](rows._replace(x=rows.x[::-1].copy(), labels=~rows.labels))
    assert "Compiling" not in caplog.text


def fitted_models():
    rng, key = np.random.default_rng(0), jax.random.key(0)
    x, labels = rng.normal(size=(40, 2)).astype(np.float32), np.arange(40) % 3 == 0
    cells = np.arange(40, dtype=np.int32) % 8, np.arange(40, dtype=np.int32) % 5
    scorers, factorisation = jaxclf.scorers, jaxclf.factorisation

    def saved(name, part):
        model = part(jaxclf.load(SAVED / f"{name}.safetensors"))
        return model, np.float32(model.encoder(SHOPS))

    return {
        "Ensemble": lambda: saved("ensemble", lambda fit: fit.model),
        "TableNetwork": lambda: saved("network", lambda both: both[0].model),
        "Linear": lambda: (scorers.fit_logistic(x, labels).model, x),
        "Linear of a vector": lambda: (scorers.fit_logistic(x[:, 0], labels).model, x[:, 0]),
        "Tree": lambda: (scorers.fit_tree(x, labels, max_depth=3).model, x),
        "KNN": lambda: (scorers.fit_knn(x, labels, k=3).model, x),
        "MLP": lambda: (scorers.init_mlp(key, inputs=2), x),
        "Platt": lambda: (jaxclf.decisions.fit_platt(x[:, 0], labels).model, x[:, 1]),
        "Isotonic": lambda: (jaxclf.decisions.fit_isotonic(x[:, 0], labels).model, x[:, 1]),
        "ItemResponse": lambda: (
            factorisation.fit_item_response(*cells, labels, shape=(8, 5)).model,
            *cells,
        ),
        "LowRank": lambda: (
            factorisation.fit_low_rank(key, *cells, labels, shape=(8, 5), rank=1, l2=1).model,
            *cells,
        ),
    }


@pytest.mark.ci
@pytest.mark.parametrize("name", fitted_models())
def test_a_model_is_jitted_and_exported_for_any_number_of_rows(name):
    model, *inputs = fitted_models()[name]()
    (rows,) = jax.export.symbolic_shape("rows")
    shapes = [jax.ShapeDtypeStruct((rows, *each.shape[1:]), each.dtype) for each in inputs]
    exported = jax.export.export(jax.jit(model))(*shapes)
    assert_close(exported.call(*inputs), model(*inputs), 1e-5)
    assert jax.eval_shape(model.predict, *shapes).shape == (rows,)
