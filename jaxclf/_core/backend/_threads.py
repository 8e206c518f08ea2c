"""Threads for NumPy: one of BLAS's for small work, and several of our own for large work.

BLAS's threads spin while they wait for each other. On a busy machine each small product then waits
for the scheduler, and a fit takes up to a hundred times as long.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from jaxclf._core.backend._arrays import default_float

T = TypeVar("T")

_MOST_THREADS = 8
_MOST_CELLS = 2**22
"""Work on more numbers than this gains enough from threads to risk them."""


class _OneThread:
    """The setting is the process's, so the first call to enter makes it, and the last undoes it."""

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0
        self._limit: Any = None

    @functools.cached_property
    def _blas(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._limit = self._limit if self._calls else self._blas.limit(limits=1)
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._limit.restore_original_limits()


_one_thread = _OneThread()


def threads_for(*arrays: Any) -> contextlib.AbstractContextManager:
    """The context for NumPy's work on these pytrees."""
    cells = sum(leaf.size for leaf in jax.tree.leaves(arrays) if isinstance(leaf, np.ndarray))
    return _one_thread() if cells <= _MOST_CELLS else contextlib.nullcontext()


def map_in_threads(function: Callable[[Any], T], items: Iterable[Any], most: int) -> list[T]:
    """`map`, on at `most` so many threads. As in a `program`, NumPy gives no warnings."""
    x64, threads = default_float().itemsize == 8, min(os.cpu_count() or 1, _MOST_THREADS, most)

    def call(item: Any) -> T:
        with jax.enable_x64(x64), np.errstate(all="ignore"):  # A new thread inherits neither.
            return function(item)

    if threads == 1:
        return list(map(call, items))
    with _one_thread(), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(call, items))
