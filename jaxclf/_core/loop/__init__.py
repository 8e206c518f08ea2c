"""The training loop, with its networks, batches and progress bar."""

from jaxclf._core.loop._batches import (
    Rows,
    Sampler,
    is_small_table,
    rows_of,
    sampler_of,
    shared_size,
)
from jaxclf._core.loop._learner import Learner, check_network, check_optimizer
from jaxclf._core.loop._loop import Outcome, all_finite, check_steps, finish_run, repeat
from jaxclf._core.loop._progress import interruptible, progress_bar, run_in_stages
from jaxclf._core.loop._shuffle import Cursor, hash_bits

__all__ = [
    "Cursor",
    "Learner",
    "Outcome",
    "Rows",
    "Sampler",
    "all_finite",
    "check_network",
    "check_optimizer",
    "check_steps",
    "finish_run",
    "hash_bits",
    "interruptible",
    "is_small_table",
    "progress_bar",
    "repeat",
    "rows_of",
    "run_in_stages",
    "sampler_of",
    "shared_size",
]
