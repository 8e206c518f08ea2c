"""The number of devices is fixed at start-up, so `make test-sharding` runs these apart."""

import contextlib
import math
import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxclf
from jaxclf import metrics, scorers
from tests.devices.jobs import JOBS, NEVER_GATHER, make_rows
from tests.support import assert_close, release

ROWS = make_rows(404)
COLLECTIVE = (
    r"= (.*) (?:all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)[-\w]*\("
)


def shard(rows, kind=AxisType.Explicit, sizes=(4,)):
    names, devices = ("rows", "other")[: len(sizes)], jax.devices("cpu")
    mesh = jax.make_mesh(sizes, names, axis_types=(kind,) * len(sizes), devices=devices)
    return mesh, jax.device_put(rows, NamedSharding(mesh, PartitionSpec("rows")))


SLOWEST = "fit_network", "two_sample_test", "train_gan on images", "logistic_path"


@pytest.mark.parametrize("name", [release(name) if name in SLOWEST else name for name in JOBS])
def test_sharded_rows_give_the_answer_of_one_device(name):
    job = jax.jit(JOBS[name])
    assert_close(jax.device_get(job(shard(ROWS)[1])), jax.device_get(job(ROWS)), 2e-3)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
@pytest.mark.parametrize("within", [False, True], ids=["bare", "set_mesh"])
@pytest.mark.parametrize("name", ["roc_auc", "auc_loss", "fit_tree", "train in batches"])
def test_any_mesh_works_without_jit(name, kind, within):
    mesh, rows = shard(ROWS, kind)
    with jax.set_mesh(mesh) if within else contextlib.nullcontext():
        actual = jax.device_get(JOBS[name](rows))
    assert_close(actual, jax.device_get(JOBS[name](ROWS)), 1e-4)


@pytest.mark.parametrize("kind", [release(AxisType.Auto), AxisType.Explicit], ids=str)
@pytest.mark.parametrize("name", NEVER_GATHER)
def test_nothing_that_crosses_devices_grows_with_the_rows(name, kind):
    _, rows = shard(make_rows(400_004), kind)
    program = jax.jit(JOBS[name]).lower(rows).compile().as_text()
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(re.findall(COLLECTIVE, program)))
    assert re.search(COLLECTIVE, program)
    assert max((math.prod(map(int, s.split(","))) for s in shapes), default=0) < 10_000


def test_padded_rows_on_a_mesh_of_two_axes():
    x, labels = ROWS.x[3:].copy(), ROWS.labels[3:]
    x[::7, 0] = np.nan
    padded = shard(jaxclf.pad_rows(x, labels, multiple=4), sizes=(2, 2))[1]
    tree = scorers.fit_tree(*padded[:2], max_depth=None, where=padded[2]).model
    assert tree.to_text() == scorers.fit_tree(x, labels, max_depth=None).model.to_text()


def test_jit_may_close_over_sharded_rows():
    def objective(rows):
        return jax.jit(lambda l2: scorers.fit_logistic(rows.x, rows.labels, l2=l2).objective)(2)

    assert_close(objective(shard(ROWS, AxisType.Auto)[1]), objective(ROWS), 1e-5)


def test_results_stay_on_their_inputs_device():
    device = jax.devices("cpu")[1]
    rows = jax.device_put(ROWS, device)
    names = "roc_auc confusion auc_loss fit_logistic fit_tree fit_knn fit_platt fit_isotonic"
    for name in [*names.split(), "shift_prior", "bootstrap", "train", "fit_item_response"]:
        for leaf in jax.tree.leaves(JOBS[name](rows)):
            assert leaf.devices() == {device}, name


def test_a_replicated_model_keeps_the_digits_of_host_rows():
    x = 1.7e9 + np.arange(2000.0) / 8
    everywhere = NamedSharding(shard(ROWS)[0], PartitionSpec())
    for fit in scorers.fit_logistic, jaxclf.decisions.fit_isotonic:
        model = fit(x, np.arange(2000) % 7 < np.arange(2000) / 300).model
        spread = jax.tree.map(
            lambda a: jax.device_put(a, everywhere) if isinstance(a, jax.Array) else a, model
        )
        np.testing.assert_array_equal(spread.predict_proba(x), model.predict_proba(x))


def test_bad_values_still_raise():
    _, (scores, labels) = shard((np.float32([0, 1, np.nan, 3]), np.arange(4) % 2))
    with pytest.raises(ValueError, match="holds nan in row 2"):
        metrics.roc_auc(scores, labels)


@pytest.mark.parametrize("name", ["fit_boosting", "fit_forest"])
def test_a_mesh_grows_the_same_ensemble_without_jit(name):
    assert_close(jax.device_get(JOBS[name](shard(ROWS)[1])), jax.device_get(JOBS[name](ROWS)), 2e-5)
