"""Ctrl-C keeps the work."""

import _thread
import contextlib
import itertools
import pickle
import signal
import threading
from functools import partial

import chex
import jax
import numpy as np
import pytest
from tqdm import tqdm

import jaxclf
from jaxclf import factorisation, gan, metrics, scorers, training, uncertainty
from jaxclf._core.loop import _progress
from tests.archive import examples
from tests.devices.jobs import SHAPE, make_rows
from tests.support import assert_close, ci

KEY, ROWS = jax.random.key(0), make_rows(400)
CELLS = ROWS.students, ROWS.items, ROWS.labels ^ (ROWS.students % 2 == ROWS.items % 2)


@contextlib.contextmanager
def ctrl_c(after):
    """Interrupt at that update of a progress bar."""
    calls = itertools.count(1)

    def update(bar, count=1):
        if next(calls) == after:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tqdm, "update", update)
        with pytest.raises(KeyboardInterrupt) as caught:
            yield caught


def train(**options):
    options |= {"loss": jaxclf.losses.logistic_loss, "optimizer": examples.ADAM, "batch_size": 8}
    return training.train(KEY, examples.start_network(), examples.X, examples.LABELS, **options)


def train_gan(**options):
    start = gan.init_gan(KEY, shape=3, latent=2, width=2)
    return gan.train_gan(KEY, start, examples.X, batch_size=4, **options)


@pytest.mark.parametrize("run", [train, ci(train_gan)])
def test_an_interrupted_run_saves_and_resumes(run, tmp_path):
    with ctrl_c(after=2) as caught:
        run(steps=20)
    jaxclf.save(tmp_path / "run", caught.value.result)
    part, whole = jaxclf.load(tmp_path / "run", like=run(steps=0)), run(steps=20)
    taken = int(part.steps)
    assert 0 < taken < 20
    np.testing.assert_array_equal(part.losses[:taken], whole.losses[:taken])
    chex.assert_trees_all_equal(run(steps=20 - taken, state=part.state).model, whole.model)


@pytest.mark.ci
def test_an_interrupt_while_recording_leaves_no_gap(monkeypatch):
    write, calls = _progress.Records.write, itertools.count()

    def interrupted(records, start, values):
        if start >= 4096 and not next(calls):
            raise KeyboardInterrupt
        write(records, start, values)

    whole = train(steps=30_000, progress=False)
    monkeypatch.setattr(_progress.Records, "write", interrupted)
    with pytest.raises(jaxclf.Interrupted) as caught:
        train(steps=30_000, progress=False)
    part = caught.value.result
    np.testing.assert_array_equal(part.losses[: part.steps], whole.losses[: part.steps])


def test_a_real_signal_is_heard(request):
    # A process that a shell starts in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, before))
    train(steps=2)
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(jaxclf.Interrupted) as caught:
        train(steps=2_000_000, progress=False)
    result = caught.value.result
    assert np.isfinite(result.losses).sum() == result.steps < 2_000_000
    assert pickle.loads(pickle.dumps(jaxclf.Interrupted(3))).result == 3


@pytest.mark.parametrize(
    "fit",
    [
        partial(factorisation.fit_low_rank, KEY, rank=1, l2=0.5),
        partial(factorisation.fit_low_rank, KEY, rank=1),
        factorisation.fit_item_response,
    ],
    ids=["low rank", "while choosing l2", "item response"],
)
def test_an_interrupted_factorisation_saves_and_resumes(fit, tmp_path):
    with ctrl_c(after=2) as caught:
        fit(*CELLS, shape=SHAPE)
    jaxclf.save(tmp_path / "fit", caught.value.result)
    part, whole = jaxclf.load(tmp_path / "fit"), fit(*CELLS, shape=SHAPE)
    assert not part.converged
    assert part.reason == jaxclf.Reason.INTERRUPTED
    assert np.isfinite(part.model(*CELLS[:2])).all()
    assert_close(fit(*CELLS, shape=SHAPE, start=part.model).objective, whole.objective, 1e-4)
    assert fit(*CELLS, shape=SHAPE, start=whole.model).steps < whole.steps
    with pytest.raises(ValueError, match="`start` must be one"):
        fit(*CELLS, shape=(SHAPE[0], 9), start=part.model)


@pytest.mark.parametrize("name", ["bootstrap", "cross_validate"])
def test_other_long_calls_go_in_stages_with_a_bar(name, monkeypatch, capsys):
    folds, own_metric = np.arange(400) % 4 == np.arange(4)[:, None], partial(metrics.roc_auc)
    run = {
        "bootstrap": partial(
            uncertainty.bootstrap, KEY, lambda s, y: own_metric(s, y), ROWS.scores
        ),
        "cross_validate": partial(
            training.cross_validate, scorers.fit_logistic, ROWS.x, folds=folds
        ),
    }[name]
    with ctrl_c(after=3):
        run(ROWS.labels)
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    run(ROWS.labels, progress=False)
    assert not capsys.readouterr().err
    run(ROWS.labels)
    assert f"{name}:" in capsys.readouterr().err
