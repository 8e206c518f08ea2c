import jax
import numpy as np
import pytest
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from experiments import side_by_side
from experiments.display import save_figure
from tests.support import assert_close

TRAIN, TEST = (data.take(np.arange(300)) for data in side_by_side.load(flat=True))
LOGISTIC, KNN, TREE = side_by_side.FAMILIES


@pytest.mark.usefixtures("quick_compile")
def test_the_study_cross_validates_as_scikit_learn_does(capsys, tmp_path):
    study = side_by_side.run(TRAIN, TEST, [KNN], grid_side=4)
    result, value = study.results[0], np.argmax(KNN.values == 15)
    reference, folds = KNeighborsClassifier(15), PredefinedSplit(np.arange(300) % 5)
    scores = cross_val_score(reference, TRAIN.x, TRAIN.labels, cv=folds, scoring="neg_brier_score")
    assert_close(result.validation_brier[0, value], -scores.mean())
    reference.fit(TRAIN.x, TRAIN.labels)
    assert_close(result.on_test[0, value], reference.predict_proba(TEST.x)[:, 1])

    side_by_side.report(study)
    assert "300 test rows" in capsys.readouterr().out
    save_figure(side_by_side.draw(study), tmp_path / "figure.png")


@pytest.mark.parametrize("family", [LOGISTIC, TREE], ids=lambda family: family.name)
def test_the_other_families_answer_for_every_setting(family):
    shape = jax.eval_shape(lambda kept: family.predict(TRAIN, kept, TEST.x), TRAIN.labels).shape
    assert shape == (len(family.variants), len(family.values), 300)
