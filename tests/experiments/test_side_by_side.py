import dataclasses

import jax
import numpy as np
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from experiments import side_by_side
from experiments.display import save_figure
from jaxclf.training import stratified_folds
from tests.support import assert_close


def test_the_study_cross_validates_as_scikit_learn_does(capsys, tmp_path):
    train, test = (data.take(np.arange(300)) for data in side_by_side.load(flat=True))
    study = side_by_side.run(
        train, test, [dataclasses.replace(side_by_side.FAMILIES[1], values=[15])]
    )
    folds = PredefinedSplit(stratified_folds(jax.random.key(0), train.labels).argmax(axis=0))
    peer = KNeighborsClassifier(15)
    scores = cross_val_score(peer, train.x, train.labels, cv=folds, scoring="neg_brier_score")
    assert_close(study.results[0].validation_brier[0, 0], -scores.mean())

    side_by_side.report(study)
    assert "300 test rows" in capsys.readouterr().out
    save_figure(side_by_side.draw(study), tmp_path / "figure.png")
