"""One of everything that can be saved. Run as a module, it adds the files that `saved/` lacks.

A file in `saved/` is never rewritten: it stands for what users already have.
"""

from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd

import jaxclf
from jaxclf import decisions, factorisation, gan, losses, metrics, scorers, training, uncertainty
from tests.archive import image_runs

SAVED = Path(__file__).parent / "saved"
X = np.float32(np.sin(np.arange(72).reshape(24, 3) ** 2))
LABELS = X[:, 0] + np.cos(np.arange(24)) > 0
CELLS = np.arange(24) // 4, np.arange(24) % 4
KEY = jax.random.key(0)
ADAM = optax.adam(0.1)


def start_network():
    return scorers.init_mlp(KEY, inputs=3, hidden=(4,))


def train(state=None):
    options = {"loss": losses.logistic_loss, "optimizer": ADAM, "batch_size": 8}
    watch = {"validation": (X, LABELS), "validate_every": 1, "patience": 9}
    return training.train(KEY, start_network(), X, LABELS, steps=3, state=state, **options, **watch)


def train_gan(state=None):
    start = gan.init_gan(KEY, shape=3, latent=2, width=2)
    return gan.train_gan(KEY, start, X, steps=2, batch_size=4, state=state)


def results():
    scores, low_rank = X[:, 0], MAKERS["low_rank"]().model
    folds = training.stratified_folds(KEY, LABELS, folds=2)
    return [
        metrics.confusion_curve(scores, LABELS),
        metrics.reliability_curve(abs(scores), LABELS),
        metrics.score_histogram(scores, LABELS, bits=6),
        uncertainty.delong_test(scores, X[:, 1], LABELS),
        uncertainty.roc_band(KEY, scores, LABELS, points=3, resamples=9),
        MAKERS["knn"]().model.neighbours(X[:2]),
        training.cross_validate(scorers.fit_logistic, X, LABELS, folds=folds),
        factorisation.IdMap(["zoë", "al"]),
        factorisation.recommend(low_rank, k=2, seen=(CELLS[0][:3], CELLS[1][:3])),
        factorisation.standardised_scores(low_rank, *CELLS, LABELS, count=6),
        gan.two_sample_test(KEY, X, -X, classifier="linear"),
        gan.copying_test(-X, training=X[:12], held_out=X[12:]),
    ]


MAKERS = {
    "linear": lambda: scorers.fit_logistic(X, LABELS, standard_errors=True),
    "knn": lambda: scorers.fit_knn(X, LABELS, k=3, metric="manhattan"),
    "tree": lambda: scorers.fit_tree(X, LABELS, max_depth=2),
    "platt": lambda: decisions.fit_platt(X[:, 0], LABELS),
    "isotonic": lambda: decisions.fit_isotonic(X[:, 0], LABELS),
    "low_rank": lambda: factorisation.fit_low_rank(
        KEY, *CELLS, LABELS, shape=(6, 4), rank=1, l2=0.5
    ),
    "item_response": lambda: factorisation.fit_item_response(*CELLS, LABELS, shape=(6, 4)),
    "mlp": train,
    "vector_gan": train_gan,
    "image_gan": image_runs.plain,
}
RESUMERS = {"mlp": train, "vector_gan": train_gan}
LATER_RUNS = {"autoencoder_gan": image_runs.plain}
"""Of kinds that the first release did not have."""


def outputs(name, model):
    if name.endswith("gan"):
        return model.sample(KEY, 2)
    inputs = {"platt": [X[:, 1]], "isotonic": [X[:, 1]], "low_rank": CELLS, "item_response": CELLS}
    return model.predict_proba(*inputs.get(name, [-X]))


FRAME = pd.DataFrame(
    {"size": np.where(X[:, 1] > 0.9, np.nan, X[:, 0]), "job": list("aab") * 7 + list("xyz")}
)


def frame_results():
    encoder = jaxclf.Encoder(FRAME, missing="median", scale=True, min_count=2)
    fit = scorers.fit_logistic(FRAME, LABELS, encoder=encoder, standard_errors=True)
    folds = training.forward_folds(np.arange(24), folds=1)
    path = scorers.logistic_path(FRAME, LABELS, encoder=encoder, count=2, folds=folds)
    return fit, jaxclf.summary(fit), folds, path


def item_results():
    test = factorisation.read_responses(pd.DataFrame(X > 0, columns=["z", "a", "m"]))
    fit = factorisation.fit_item_response(*test.triples, shape=test.shape, guessing="fit")
    bias = factorisation.item_bias(*test.triples, shape=test.shape, focal=LABELS)
    return test, fit, factorisation.item_fit(fit.model, *test.triples), bias


NUMBERS = pd.DataFrame(X, columns=["z", "a", "m"])


def calibrated_results():
    options = {"loss": losses.hinge_loss, "optimizer": ADAM, "validation": (NUMBERS, LABELS)}
    run = training.train_stream(KEY, start_network(), [(NUMBERS, LABELS)] * 2, **options)
    return run, scorers.fit_logistic(X, LABELS, offset=X[:, 1])


SHOPS = pd.concat([FRAME] * 4).assign(shop=pd.Categorical(np.arange(96) % 40))


def shareable_gans():
    table = gan.init_gan(KEY, like=FRAME.astype({"job": "category"}), latent=2, width=2)
    images = gan.train_gan(KEY, image_runs.start(width=1), image_runs.IMAGES, steps=0).model
    return table, images


def samples_of(table, images):
    rows = table.sample(KEY, 8)
    return [
        rows["size"].fillna(9).tolist(),
        rows["job"].cat.codes.tolist(),
        images.sample(KEY, 2).tolist(),
    ]


def add_missing_files():
    if not (path := SAVED / "shareable_gans.safetensors").exists():
        jaxclf.save(path, gans := shareable_gans(), metadata=samples_of(*gans))
    if not (path := SAVED / "ensemble.safetensors").exists():
        fit = scorers.fit_boosting(
            KEY, SHOPS, np.tile(LABELS, 4), trees=3, depth=2, columns=1, bins=33
        )
        jaxclf.save(path, fit, metadata=fit.model(SHOPS).tolist())
    if not (path := SAVED / "network.safetensors").exists():
        fit = scorers.fit_network(KEY, SHOPS, np.tile(LABELS, 4), members=2, hidden=2, bins=2)
        both = fit.model, scorers.init_embedding(KEY, SHOPS, width=1, bins=2)
        jaxclf.save(path, (fit, both[1]), metadata=[each(SHOPS).tolist() for each in both])
    if not (path := SAVED / "calibrated.safetensors").exists():
        run, _ = results_now = calibrated_results()
        jaxclf.save(path, results_now, metadata=run.model.predict_proba(X).tolist())
    if not (path := SAVED / "items.safetensors").exists():
        jaxclf.save(path, item_results())
    if not (path := SAVED / "frames.safetensors").exists():
        jaxclf.save(path, frame_results())
    for name, make in (MAKERS | LATER_RUNS).items():
        if not (path := SAVED / f"{name}.safetensors").exists():
            result = make()
            expected = {"outputs": np.asarray(outputs(name, result.model)).tolist()}
            if name in RESUMERS | LATER_RUNS:
                expected["next_losses"] = make(state=result.state).losses.tolist()
            jaxclf.save(path, result, metadata=expected)
    if not (path := SAVED / "results.safetensors").exists():
        jaxclf.save(path, results())
    if not (path := SAVED / "decomposition.safetensors").exists():
        jaxclf.save(path, metrics.decompose(abs(X[:, 1]), LABELS))
    if not (path := SAVED / "group_rule.safetensors").exists():
        options = {"groups": ["zoë", "al"] * 12, "cost": lambda c: c.error, "equal": "share"}
        rule = decisions.group_thresholds(X[:, 0], LABELS, tolerance=0.1, **options)
        jaxclf.save(path, rule, metadata=rule(X[:, 1], options["groups"]).tolist())
    if not (path := SAVED / "calibration_line.safetensors").exists():
        jaxclf.save(path, uncertainty.calibration_line(abs(X[:, 1]) / 2 + 0.1, LABELS))


if __name__ == "__main__":
    add_missing_files()
