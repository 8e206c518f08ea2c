import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import jaxclf
from jaxclf import datasets

KERNELS = [
    "_core/solver/_[!i]*",
    "decisions/_binomial",
    "decisions/_parity",
    "factorisation/_item_response/_likelihood",
    "factorisation/_item_response/_marginal",
    "factorisation/_item_response/_quadrature",
    "factorisation/_low_rank/_[!f]*",
    "losses/_pair_*",
    "metrics/_decomposition",
    "metrics/_grouped",
    "scorers/_linear/_loss_optimum",
    "scorers/_linear/_path_solver",
    "scorers/_neighbours/_b*",
    "scorers/_neighbours/_passes",
    "scorers/_networks/_members",
    "scorers/_networks/_training",
    "scorers/_tables/_c*",
    "scorers/_trees/_ensembles/_boosting",
    "scorers/_trees/_ensembles/_leaves",
    "scorers/_trees/_ensembles/_runs",
    "scorers/_trees/_growth",
    "scorers/_trees/_program",
    "scorers/_trees/_shapley",
    "uncertainty/_calibration_line",
]


@pytest.mark.ci
def test_importing_changes_no_setting_and_starts_no_backend():
    # JAX refuses to change the number of devices once a backend has started.
    program = """
import jax
before = dict(jax.config.values)
import jaxclf
assert all(jax.config.values[name] == value for name, value in before.items())
jax.config.update("jax_num_cpu_devices", 3)
assert len(jax.devices("cpu")) == 3
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_version_is_the_installed_one():
    assert jaxclf.__version__ == importlib.metadata.version("jaxclf")


def test_no_folder_outgrows_a_glance():
    for package in Path(jaxclf.__file__).parent.rglob("__init__.py"):
        assert len(list(package.parent.glob("*.py"))) <= 13, package.parent


def test_one_file_chooses_by_device():
    sources = {path.name: path.read_text() for path in Path(jaxclf.__file__).parent.rglob("*.py")}

    def files_with(word):
        return sorted(name for name, text in sources.items() if word in text)

    assert files_with("platform_dependent") == files_with("default_backend") == ["_platform.py"]
    # The machine has a say in the engine of untraced work, and in no traced program.
    assert files_with("has_accelerator") == ["_engines.py", "_platform.py"]


def test_digits_are_scikit_learns():
    np.testing.assert_equal(datasets.digits(), load_digits(return_X_y=True))


def test_caravan_is_islps():
    frame = pd.read_csv(
        importlib.metadata.distribution("ISLP").locate_file("ISLP/data/Caravan.csv")
    )
    expected = frame.drop(columns="Purchase").to_numpy(), (frame["Purchase"] == "Yes").to_numpy()
    np.testing.assert_equal(datasets.caravan(), expected)


@pytest.mark.parametrize(("extra", "package"), [("plot", "matplotlib"), ("sklearn", "sklearn")])
def test_a_missing_extra_names_its_install_command(extra, package, monkeypatch):
    for name in [package, *sys.modules]:
        if name.split(".")[0] == package:
            monkeypatch.setitem(sys.modules, name, None)
        elif name.startswith(f"jaxclf.{extra}"):
            monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match=rf'pip install "jaxclf\[{extra}\]"'):
        importlib.import_module(f"jaxclf.{extra}")


def test_no_kernel_asks_for_the_engine_or_for_tracing():
    asks = re.compile(r"is (not )?j?np\b|isinstance\(.*(ndarray|jax\.Array)|is_tra(ced|nsformed)")
    root = Path(jaxclf.__file__).parent
    for pattern in KERNELS:
        assert (paths := list(root.glob(f"{pattern}.py"))), pattern
        assert not [path.name for path in paths if asks.search(path.read_text())]
