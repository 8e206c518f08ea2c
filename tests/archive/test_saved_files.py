"""Files from earlier releases still open, whole."""

import dataclasses
import json
import typing

import jax
import jaxtyping
import numpy as np
import pytest
import safetensors

import jaxclf
from jaxclf import metrics
from jaxclf._archive._types import TYPES
from tests.archive import image_runs, table_runs
from tests.archive.examples import (
    FRAME,
    LABELS,
    LATER_RUNS,
    MAKERS,
    NUMBERS,
    RESUMERS,
    SAVED,
    SHOPS,
    X,
    frame_results,
    item_results,
    outputs,
    samples_of,
)
from tests.support import assert_close, quick

FIRST_RELEASE = SAVED.with_name("first_release")
"""Written by commit f035375, in format 1."""


@pytest.fixture(params=[FIRST_RELEASE, SAVED], ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.mark.parametrize("name", MAKERS)
def test_a_saved_model_gives_its_recorded_outputs(folder, name):
    path = folder / f"{name}.safetensors"
    actual = outputs(name, jaxclf.load(path).model).tolist()
    assert_close(actual, jaxclf.load_metadata(path)["outputs"], 1e-5)


@pytest.mark.parametrize("name", quick(RESUMERS, "mlp"))
def test_a_saved_run_goes_on_as_it_would_have(folder, name):
    path, train = folder / f"{name}.safetensors", (RESUMERS | LATER_RUNS)[name]
    state = jaxclf.load(path, like=jax.eval_shape(train)).state
    expected = jaxclf.load_metadata(path)["next_losses"]
    assert_close(train(state=state).losses.tolist(), expected, 1e-4)


@pytest.mark.ci
@pytest.mark.parametrize("name", LATER_RUNS)
def test_a_run_of_a_later_kind_gives_its_outputs_and_goes_on(name):
    test_a_saved_model_gives_its_recorded_outputs(SAVED, name)
    test_a_saved_run_goes_on_as_it_would_have(SAVED, name)


@pytest.mark.ci
@pytest.mark.parametrize("release", ["first_release", "second_release"])
def test_a_run_on_a_warped_table_samples_as_it_did_and_goes_on(release):
    path, train = SAVED.with_name(release) / "skewed_table.safetensors", table_runs.skewed_table
    run, expected = jaxclf.load(path, like=jax.eval_shape(train)), jaxclf.load_metadata(path)
    assert_close(outputs("gan", run.model).tolist(), expected["outputs"], 1e-5)
    assert_close(train(run.state).losses.tolist(), expected["next_losses"], 1e-4)


@pytest.mark.ci
def test_no_steps_on_its_images_rid_an_older_gan_of_their_codes():
    old = jaxclf.load(SAVED / "autoencoder_gan.safetensors").model
    new = jaxclf.gan.train_gan(image_runs.KEY, old, image_runs.IMAGES, steps=0).model
    assert len(old.generator.codes) == len(image_runs.IMAGES)
    assert new.generator.codes is None
    assert_close(new.generator.decoder, old.generator.decoder, 0)


@pytest.mark.ci
def test_gans_with_a_schema_and_a_prior_give_their_recorded_samples():
    path = SAVED / "shareable_gans.safetensors"
    found, expected = samples_of(*jaxclf.load(path)), jaxclf.load_metadata(path)
    for actual, recorded, tolerance in zip(found, expected, (1e-5, 0, 1), strict=True):
        assert abs(np.subtract(actual, recorded)).max() <= tolerance


@pytest.mark.ci
@pytest.mark.parametrize("name", image_runs.RUNS)
def test_a_run_on_images_from_the_first_release_goes_on_with_its_own_generator(name):
    path, train = FIRST_RELEASE / f"{name}.safetensors", image_runs.RUNS[name]
    run, expected = jaxclf.load(path, like=jax.eval_shape(train)), jaxclf.load_metadata(path)
    assert_close(outputs("gan", run.model).tolist(), expected["outputs"], 1e-5)
    assert_close(train(run.state, run.model).losses.tolist(), expected["next_losses"], 1e-4)
    with pytest.raises(ValueError, match="that run's own `model`"):
        train(run.state)


@pytest.mark.ci
@pytest.mark.parametrize("name", ["nnx_plain", "nnx_norm", "nnx_inferring"])
def test_a_run_of_an_nnx_module_from_the_first_release_resumes(name):
    from tests.archive import nnx_runs  # Skips where NNX cannot be imported.

    path, train = FIRST_RELEASE / f"{name}.safetensors", nnx_runs.FIRST_RELEASE[name]
    run, expected = jaxclf.load(path, like=jax.eval_shape(train)), jaxclf.load_metadata(path)
    assert_close(run.model(X).tolist(), expected["outputs"], 1e-5)
    resumed = train(state=run.state)
    assert resumed.steps == 6
    if name == "nnx_inferring":  # It now trains in training mode, so its losses differ.
        assert_close(run.state.best.model(X).tolist(), expected["outputs"], 1e-5)
    else:
        assert_close(resumed.losses.tolist(), expected["next_losses"], 1e-4)
    if name == "nnx_norm":
        assert resumed.model.norm.mean[...].all()


def test_saved_results_still_work(folder):
    curve, _, histogram, _, band, _, _, ids, *_ = jaxclf.load(folder / "results.safetensors")
    assert_close(curve, metrics.confusion_curve(X[:, 0], LABELS))
    assert_close(histogram, metrics.score_histogram(X[:, 0], LABELS, bits=6))
    assert band.tpr.high[-1] == 1
    assert ids.encode(["zoë"]) == [1]


def test_a_saved_model_still_reads_its_frame():
    (fit, table, folds, path), now = jaxclf.load(SAVED / "frames.safetensors"), frame_results()
    assert_close((fit.model(FRAME), folds), (now[0].model(FRAME), now[2]), 1e-4)
    assert_close(path.models(FRAME), now[3].models(FRAME), 1e-4)
    found = jaxclf.summary(fit)
    assert all(found.columns[name] == table.columns[name] for name in ("term", "estimate"))
    assert found.log_likelihood == table.log_likelihood


def test_saved_models_keep_their_calibration_columns_and_need_of_an_offset():
    run, fit = jaxclf.load(path := SAVED / "calibrated.safetensors")
    found = run.model.predict_proba(NUMBERS[["a", "m", "z"]])
    assert_close(found.tolist(), jaxclf.load_metadata(path), 1e-5)
    assert fit.model.needs_offset


def test_a_saved_test_keeps_its_ids_and_guessing():
    (test, fit, *_), now = jaxclf.load(SAVED / "items.safetensors"), item_results()
    assert test.column_ids.ids.tolist() == ["z", "a", "m"]
    assert_close(fit.model(*test.triples[:2]), now[1].model(*test.triples[:2]), 1e-3)


def test_a_saved_ensemble_gives_its_recorded_scores():
    path = SAVED / "ensemble.safetensors"
    assert jaxclf.load(path).model(SHOPS).tolist() == jaxclf.load_metadata(path)


def test_a_saved_network_and_embedding_give_their_recorded_outputs():
    path = SAVED / "network.safetensors"
    (fit, embedding), recorded = jaxclf.load(path), jaxclf.load_metadata(path)
    assert_close([fit.model(SHOPS), embedding(SHOPS)], list(map(np.array, recorded)), 1e-5)


def test_every_type_has_a_tag_and_a_saved_file():
    spaces = [jaxclf, *(getattr(jaxclf, name) for name in jaxclf.__all__)]
    public = [getattr(space, name) for space in spaces for name in getattr(space, "__all__", ())]
    holds_a_function = {jaxclf.training.Network}  # It loads with `like=`, as a loop's parts do.
    for space in jaxclf.training, jaxclf.gan:
        parts = (getattr(space, name) for name in ("State", "Info", "Trainer"))
        holds_a_function |= set(filter(dataclasses.is_dataclass, parts))
    assert set(filter(dataclasses.is_dataclass, public)) - set(TYPES.values()) == holds_a_function
    trees = ""
    for path in SAVED.iterdir():
        with safetensors.safe_open(path, framework="numpy") as file:
            trees += file.metadata()["tree"]
    assert [tag for tag in TYPES if json.dumps({"type": tag})[1:-1] not in trees] == []


def test_a_fit_from_the_first_release_gains_a_reason():
    fits = jaxclf.load(FIRST_RELEASE / "unconverged.safetensors")
    assert fits.converged.tolist() == [False, True]
    assert fits.reason.tolist() == [jaxclf.Reason.UNKNOWN, jaxclf.Reason.CONVERGED]
    assert jaxclf.load(FIRST_RELEASE / "tree.safetensors").reason == jaxclf.Reason.CONVERGED


@pytest.mark.parametrize("name", sorted(set(MAKERS) - {"mlp", "vector_gan", "image_gan"}))
def test_fields_have_the_types_and_shapes_that_they_are_annotated_with(name):
    fit = jaxclf.load(SAVED / f"{name}.safetensors")
    for part in fit, fit.model:
        with jaxtyping.jaxtyped("context"):
            for field in dataclasses.fields(part):
                value = getattr(part, field.name)
                if field.name != "model" and isinstance(value, jax.Array):
                    kinds = typing.get_args(field.type) or (field.type,)
                    assert isinstance(value, kinds), field.name
