"""Seeded data and comparisons that many tests share."""

import contextlib
from functools import partial

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from jaxclf._core.backend import _engines

_IS_SMALL = _engines._is_small

ci = partial(pytest.param, marks=pytest.mark.ci)
"""A case of a parametrised test that `make test` leaves to `.ci/run`."""

release = partial(pytest.param, marks=pytest.mark.release)
"""One that both leave to `make test-release`."""


def quick(names, *kept):
    """The cases `names`, of which `make test` runs those `kept`."""
    assert set(kept) <= set(names)
    return [name if name in kept else ci(name) for name in names]


@contextlib.contextmanager
def use_engine(name):
    """Give small work to "numpy", as users have it, or to "xla"."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_engines, "_is_small", _IS_SMALL if name == "numpy" else lambda *_: False)
        yield


def scored(seed=0, rows=60, *, ties=True):
    """float32 scores in (0, 1), 0/1 labels, whole weights with zeros among them, and a mask."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(rows) < 0.4).astype(np.int32)
    scores = 1 / (1 + np.exp(-rng.normal(labels - 0.5)))
    if ties:
        scores = scores.round(1).clip(0.1, 0.9)
    weights = rng.integers(0, 4, rows).astype(np.float32)
    return scores.astype(np.float32), labels, weights, rng.random(rows) < 0.7


def assert_close(actual, expected, tolerance=1e-6):
    """Compare pytrees leaf by leaf. NaN equals nothing here."""
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a, float), np.asarray(b, float)
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)


def call(function, *arguments, traced, **options):
    """Call on the host, or under `jit` with every array traced."""
    if not traced:
        return function(*arguments, **options)
    arrays = {name: value for name, value in options.items() if isinstance(value, np.ndarray)}
    compiled = jax.jit(lambda arguments, arrays: function(*arguments, **(options | arrays)))
    return compiled([np.asarray(argument) for argument in arguments], arrays)


def logistic_peer(l2=1.0, **options):
    """scikit-learn's logistic regression, solved in full."""
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12, **options)
    return peer.set_params(**{"alpha": l2} if "alpha" in peer.get_params() else {"C": 1 / l2})
