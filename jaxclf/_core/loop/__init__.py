"""The training loop, with its networks, batches and progress bar."""

from jaxclf._core.loop._batches import (
    Rows,
    full_batch_size,
    is_small_table,
    sampler_of,
    shared_size,
)
from jaxclf._core.loop._conventions import flatten_column, keyed_by_class
from jaxclf._core.loop._features import (
    Columns,
    along_rows,
    cells_per_row,
    cleared,
    count_rows,
    features_for_jax,
    most_rows,
    read_feature_tree,
    table_reader,
)
from jaxclf._core.loop._learner import (
    NETWORK_RECIPE,
    Learner,
    check_network,
    check_optimizer,
    trained_part,
    uncalibrated,
)
from jaxclf._core.loop._loop import (
    Outcome,
    Plan,
    all_finite,
    check_steps,
    finish_run,
    repeat,
    watcher,
)
from jaxclf._core.loop._network import Network, apply_network, came_from_nnx
from jaxclf._core.loop._progress import interruptible, progress_bar, run_in_stages
from jaxclf._core.loop._sampler import Sampler, stratum_of
from jaxclf._core.loop._shuffle import Cursor, hash_bits

__all__ = [
    "NETWORK_RECIPE",
    "Columns",
    "Cursor",
    "Learner",
    "Network",
    "Outcome",
    "Plan",
    "Rows",
    "Sampler",
    "all_finite",
    "along_rows",
    "apply_network",
    "came_from_nnx",
    "cells_per_row",
    "check_network",
    "check_optimizer",
    "check_steps",
    "cleared",
    "count_rows",
    "features_for_jax",
    "finish_run",
    "flatten_column",
    "full_batch_size",
    "hash_bits",
    "interruptible",
    "is_small_table",
    "keyed_by_class",
    "most_rows",
    "progress_bar",
    "read_feature_tree",
    "repeat",
    "run_in_stages",
    "sampler_of",
    "shared_size",
    "stratum_of",
    "table_reader",
    "trained_part",
    "uncalibrated",
    "watcher",
]
