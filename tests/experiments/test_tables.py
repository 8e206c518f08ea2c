import numpy as np
import pandas as pd
import pytest

from experiments import tables


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"role": rng.integers(0, 4, 500), "unit": rng.integers(0, 3, 500)})
    frame.assign(ACTION=frame["role"] % 2).to_csv(tmp_path / "amazon_access.csv", index=False)
    return tmp_path


def test_integer_codes_are_read_as_categories_and_a_missing_file_is_named(folder):
    frame, labels = tables.read(tables.TABLES["amazon"], folder)
    assert frame.dtypes.tolist() == ["category", "category"]
    assert (labels == (frame["role"].astype(int) % 2 == 0)).all()
    with pytest.raises(FileNotFoundError, match=r"no adult\.csv"):
        tables.read(tables.TABLES["adult"], folder)


@pytest.mark.release
def test_a_trial_learns_the_table(folder):
    found = tables.trials(["boosting", "network"], tables.TABLES["amazon"], folder)
    assert list(found) == ["boosting", "network", "their mean"]
    assert all(trial.loss < 0.1 < trial.seconds for trial in found.values())
