"""Every test and doctest runs with JAX at its strictest. Nearly all their time is compilation."""

import gc
import os
from pathlib import Path

import jax
import pytest
from threadpoolctl import threadpool_limits

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000, 20, 100)
os.environ["MPLBACKEND"] = "agg"
# Each worker has one core, on which BLAS's threads would spin while they wait for each other.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
threadpool_limits(1)
# The compiler frees and allocates all the time. These have the workers' malloc keep its memory.
os.environ["GLIBC_TUNABLES"] = ":".join(
    f"glibc.malloc.{option}"
    for option in (
        "hugetlb=1",
        "trim_threshold=0x40000000",
        "mmap_threshold=0x2000000",
        "tcache_count=1000",
        "arena_max=1",
    )
)

# It holds no doctest, and NNX, which it imports, does not work on every JAX.
collect_ignore = ["jaxclf/_core/loop/_nnx.py"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--xla-defaults", action="store_true", help="compile as users do, slowly")
    parser.addoption("--xla-only", action="store_true", help="give small fits to XLA too")
    parser.addoption("--accelerator-branch", action="store_true", help="emulate a GPU")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("accelerator_branch"):
        from tests.devices.card import emulate

        emulate()
    if config.getoption("xla_defaults"):
        return
    # These programs take far longer to optimise than to run, and each worker has one core.
    jax.config.update("jax_disable_most_optimizations", True)
    flags = "--xla_cpu_parallel_codegen_split_count=1"
    if jax.__version_info__ < (0, 11):  # Its older emitters compile twice as fast.
        flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", flags)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.is_relative_to(config.rootpath / "docs"):
            item.add_marker("ci")


@pytest.fixture(scope="module", autouse=True)
def drop_old_programs() -> None:
    """Each compiled kernel maps memory, and Linux allows a process only so many maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()
        gc.collect()
