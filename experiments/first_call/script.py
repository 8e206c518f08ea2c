"""A whole analysis in each library: time both as new processes, imports included.

Each loads Caravan, fits three models, calibrates one, cross-validates, and chooses a threshold.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

CARAVAN = Path(__file__).parents[2] / "jaxclf" / "datasets" / "caravan.csv.gz"
PENALTIES = [1.0, 10.0, 100.0]


def with_jaxclf() -> None:
    import jax

    from jaxclf import datasets, decisions, metrics, scorers, training

    x, bought = datasets.caravan()
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    train, test = (x[1000:], bought[1000:]), (x[:1000], bought[:1000])
    fits = (
        scorers.fit_logistic(*train),
        scorers.fit_tree(*train, max_depth=6),
        scorers.fit_knn(*train, k=15),
    )
    scores = [fit.model(test[0]) for fit in fits]
    print(*(f"{metrics.roc_auc(each, test[1]):.3f}" for each in scores))
    calibrated = decisions.fit_platt(scores[0], test[1]).model.predict_proba(scores[0])
    folds, grid = training.stratified_folds(jax.random.key(0), train[1]), {"l2": PENALTIES}
    print(training.cross_validate(scorers.fit_logistic, *train, folds=folds, grid=grid).metrics)
    print(decisions.best_threshold(calibrated, test[1], cost=lambda c: c.balanced_error))


def with_sklearn() -> None:
    import numpy as np
    from sklearn import calibration, frozen, linear_model, metrics, model_selection, neighbors, tree

    table = np.loadtxt(CARAVAN, delimiter=",")
    x, bought = table[:, :-1], table[:, -1] == 1
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    train, test = (x[1000:], bought[1000:]), (x[:1000], bought[:1000])
    logistic = linear_model.LogisticRegression(max_iter=1000)
    models = logistic, tree.DecisionTreeClassifier(max_depth=6), neighbors.KNeighborsClassifier(15)
    scores = [model.fit(*train).predict_proba(test[0])[:, 1] for model in models]
    print(*(f"{metrics.roc_auc_score(test[1], each):.3f}" for each in scores))
    calibrator = calibration.CalibratedClassifierCV(frozen.FrozenEstimator(logistic)).fit(*test)
    grid = {"C": 1 / np.array(PENALTIES)}
    search = model_selection.GridSearchCV(logistic, grid, scoring="roc_auc", refit=False)
    print(search.fit(*train).cv_results_["mean_test_score"])
    fpr, tpr, thresholds = metrics.roc_curve(test[1], calibrator.predict_proba(test[0])[:, 1])
    print(thresholds[np.argmax(tpr - fpr)])


SCRIPTS = {"jaxclf": with_jaxclf, "scikit-learn": with_sklearn}


def seconds_for(name: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", __spec__.name, name], check=True, capture_output=True)
    return time.perf_counter() - start


def medians() -> dict[str, float]:
    rounds = [[seconds_for(name) for name in SCRIPTS] for _ in range(5)]
    return dict(zip(SCRIPTS, map(statistics.median, zip(*rounds, strict=True)), strict=True))


if __name__ == "__main__":
    SCRIPTS[sys.argv[1]]()
