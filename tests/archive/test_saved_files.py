"""Files from earlier releases still open, whole."""

import dataclasses
import json

import jax
import pytest
import safetensors

import jaxclf
from jaxclf import metrics
from jaxclf._archive._types import TYPES
from tests.archive.examples import LABELS, MAKERS, RESUMERS, SAVED, X, outputs
from tests.support import assert_close

pytestmark = pytest.mark.usefixtures("quick_compile")


@pytest.mark.parametrize("name", MAKERS)
def test_a_saved_model_gives_its_recorded_outputs(name):
    path = SAVED / f"{name}.safetensors"
    actual = outputs(name, jaxclf.load(path).model).tolist()
    assert_close(actual, jaxclf.load_metadata(path)["outputs"], 1e-5)


@pytest.mark.parametrize("name", RESUMERS)
def test_a_saved_run_goes_on_as_it_would_have(name):
    path, train = SAVED / f"{name}.safetensors", RESUMERS[name]
    state = jaxclf.load(path, like=jax.eval_shape(train)).state
    expected = jaxclf.load_metadata(path)["next_losses"]
    assert_close(train(state=state).losses.tolist(), expected, 1e-4)


def test_saved_results_still_work():
    curve, _, histogram, _, band, _, _, ids, *_ = jaxclf.load(SAVED / "results.safetensors")
    assert_close(curve, metrics.confusion_curve(X[:, 0], LABELS))
    assert_close(histogram, metrics.score_histogram(X[:, 0], LABELS, bits=6))
    assert band.tpr.high[-1] == 1
    assert ids.encode(["zoë"]) == [1]


def test_every_type_has_a_tag_and_a_saved_file():
    spaces = [jaxclf, *(getattr(jaxclf, name) for name in jaxclf.__all__)]
    public = [getattr(space, name) for space in spaces for name in getattr(space, "__all__", ())]
    assert set(filter(dataclasses.is_dataclass, public)) <= set(TYPES.values())
    trees = ""
    for path in SAVED.iterdir():
        with safetensors.safe_open(path, framework="numpy") as file:
            trees += file.metadata()["tree"]
    assert [tag for tag in TYPES if json.dumps({"type": tag})[1:-1] not in trees] == []
