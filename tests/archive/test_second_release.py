"""Files that commit ebbb403 wrote open whole, and their runs go on."""

from functools import partial

import jax
import numpy as np
import pytest
import safetensors.numpy
from scipy.special import expit

import jaxclf
from tests.archive import image_runs
from tests.archive.second_release import FOLDER, NEW_ROWS, RUNS, outputs, stream
from tests.support import assert_close, quick


def read(name, like=None):
    path = FOLDER / f"{name}.safetensors"
    return jaxclf.load(path, like=like), jaxclf.load_metadata(path)


def arrays(path):
    return {array.tobytes() for array in safetensors.numpy.load_file(path).values()}


@pytest.mark.parametrize(
    "name",
    ["fits", "path", "few_columns_with_classes", "images_with_classes", "small_latent", "stream"],
)
def test_no_array_is_lost(name, tmp_path):
    jaxclf.save(tmp_path / "again", read(name)[0])
    assert arrays(FOLDER / f"{name}.safetensors") <= arrays(tmp_path / "again")


def test_each_fit_gives_its_recorded_outputs():
    fits, expected = read("fits")
    for name, fit in fits.items():
        recorded = np.array(expected["outputs"][name])
        if name.startswith(("knn", "tree")):  # The file has the log-odds of their probabilities.
            assert_close(outputs(name, fit.model, "predict_proba"), expit(recorded), 1e-5)
        else:
            assert_close(outputs(name, fit.model), recorded, 1e-5)
        assert fit.converged
        assert fit.reason == jaxclf.Reason.CONVERGED
    for name, text in expected["summaries"].items():
        # The file's tables also have odds ratios, which a penalised fit does not estimate.
        old, new = (
            t.split("\n\n")[0].splitlines() for t in (text, str(jaxclf.summary(fits[name])))
        )
        cells = [line.split() for line in new]
        assert [[row[0], row[-1]] for row in cells] == [line.split()[:2] for line in old]
    assert fits["tree_of_frame"].model.to_text() == expected["text"]


def test_a_path_gives_its_recorded_outputs():
    path, expected = read("path")
    assert_close(path.models(NEW_ROWS).tolist(), expected["outputs"], 1e-5)


def test_a_fit_without_a_reason_gains_one():
    (one, stack), _ = read("no_reason")
    assert (one.converged, stack.converged.tolist()) == (True, [False, True])
    assert one.reason == jaxclf.Reason.CONVERGED
    assert stack.reason.tolist() == [jaxclf.Reason.UNKNOWN, jaxclf.Reason.CONVERGED]


GANS = "few_columns_with_classes", "table_with_classes", "images_with_classes", "small_latent"


@pytest.mark.parametrize("name", quick(GANS, "small_latent"))
def test_a_gan_gives_its_recorded_samples(name):
    saved, expected = read(name)
    assert_close(outputs(name, getattr(saved, "model", saved)).tolist(), expected["outputs"], 1e-5)


def assert_goes_on(name, train):
    run, expected = read(name, like=jax.eval_shape(train))
    assert_close(outputs(name, run.model).tolist(), expected["outputs"], 1e-5)
    assert_close(train(state=run.state).losses.tolist(), expected["next_losses"], 1e-4)


@pytest.mark.ci
@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_a_gan_goes_on(name):
    assert_goes_on(name, RUNS[name])


@pytest.mark.ci
@pytest.mark.parametrize(
    ("name", "train"),
    [("small_latent", image_runs.plain), ("small_latent_wrapped", image_runs.wrapped)],
)
def test_a_run_with_a_latent_of_2_goes_on_with_its_own_generator(name, train):
    run, expected = read(name, like=jax.eval_shape(partial(train, width=1)))
    assert run.model.latent == 2
    assert_close(outputs(name, run.model).tolist(), expected["outputs"], 1e-5)
    assert_close(train(run.state, run.model).losses.tolist(), expected["next_losses"], 1e-4)


@pytest.mark.ci
def test_a_stream_goes_on():
    run, expected = read("stream", like=stream(steps=0))
    assert_close(outputs("stream", run.model).tolist(), expected["outputs"], 1e-5)
    assert_close(stream(run.state).losses.tolist(), expected["next_losses"], 1e-4)


@pytest.mark.ci
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("nnx_*")))
def test_a_run_of_an_nnx_module_goes_on(name):
    from tests.archive import nnx_runs  # Skips where NNX cannot be imported.

    assert_goes_on(name, nnx_runs.SECOND_RELEASE[name])
