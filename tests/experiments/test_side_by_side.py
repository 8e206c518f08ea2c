import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from experiments import side_by_side
from experiments.display import save_figure
from tests.support import assert_close


@pytest.mark.usefixtures("quick_compile")
def test_bending_models_beat_a_line_on_two_components(capsys, tmp_path):
    study = side_by_side.run(flat=True, grid_side=8)
    logistic, knn, tree = (result.validation_brier.min() for result in study.results)
    assert max(knn, tree) < logistic < 0.25

    reference = KNeighborsClassifier(15).fit(study.train.x, study.train.labels)
    found = study.results[1].on_test[0, np.argmax(side_by_side.NEIGHBOURS == 15)]
    assert_close(found, reference.predict_proba(study.test.x)[:, 1])

    side_by_side.report(study)
    assert "359 test rows" in capsys.readouterr().out
    save_figure(side_by_side.draw(study), tmp_path / "figure.png")
