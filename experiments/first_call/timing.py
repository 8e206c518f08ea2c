"""What runs in each new process."""

import contextlib
import io
import time

import jax
import numpy as np

from experiments.first_call.calls import RACES, table


def waits(name: str, side: str, data: str, rows: int | None, jit: bool) -> list[float]:
    """Seconds until a NumPy array: at first; then, for jaxclf, on 6/7 of the rows, and again."""
    call, (x, labels) = getattr(RACES[name], side), table(data, rows)
    call, fewer, seconds = jax.jit(call) if jit else call, len(x) * 6 // 7, []
    for count in [len(x), fewer, fewer] if side == "ours" else [len(x)]:
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            np.asarray(call(x[:count], labels[:count]))
        seconds.append(time.perf_counter() - start)
    return seconds
