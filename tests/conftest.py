"""Which engine a test runs on. Doctests always run as users do."""

import contextlib

import numpy as np
import pytest

from jaxclf._core.solver import _small
from tests.support import ci, use_engine

# They need four devices and an emulated card, so their own `make` targets name them.
collect_ignore = ["devices/test_sharding.py", "devices/test_card.py"]


@pytest.fixture(scope="module", autouse=True)
def engine_option(request):
    with use_engine("xla") if request.config.getoption("xla_only") else contextlib.nullcontext():
        yield


@pytest.fixture(params=["numpy", ci("xla")])
def engine(request):
    """For untraced calls of one shape, whose cases then share one program in XLA."""
    with use_engine(request.param):
        yield request.param


@pytest.fixture(params=["plain", "truncated"])
def either_newton(request, monkeypatch):
    """Have NumPy solve a small logistic regression as it does a large one, too."""
    if request.param == "truncated":
        monkeypatch.setitem(_small._MOST_WORK, np, 0)


@pytest.fixture(params=[pytest.param(False, id="host"), ci(True, id="traced")])
def traced(request):
    return request.param
