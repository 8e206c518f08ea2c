"""A call of every jittable public function, on rows that may be sharded."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxclf import decisions, factorisation, gan, losses, metrics, scorers, training, uncertainty

SHAPE = 7, 5
SGD = optax.sgd(0.1)


class Rows(NamedTuple):
    x: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    students: np.ndarray
    items: np.ndarray
    weights: np.ndarray
    where: np.ndarray

    @property
    def kept(self):
        return {"weights": self.weights, "where": self.where}


def make_rows(count):
    """The classes are sorted and the first quarter is masked, so devices get unlike shares."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) > 0.7 * count
    x = rng.normal(labels[:, None] / 2, size=(count, 3))
    x[:, 1], x[:, 2] = x[:, 1].round(), np.maximum(x[:, 2], 0.3)
    cells = [rng.integers(size, size=count, dtype=np.int32) for size in SHAPE]
    weights = rng.integers(0, 3, count).astype(np.float32)
    scores = np.float32(1 / (1 + np.exp(-x[:, 0].round(1))))
    return Rows(np.float32(x), labels, scores, *cells, weights, np.arange(count) >= count // 4)


def key():
    return jax.random.key(0)


def of_scores(function, **options):
    return lambda d: function(d.scores, d.labels, **options, **d.kept)


def with_gradient(loss, **options):
    return of_scores(jax.jit(jax.value_and_grad(partial(loss, **options))))


def fitted(fit, *inputs, **options):
    def job(d):
        given = [getattr(d, name) for name in inputs]
        result = fit(*given, d.labels, **options, **d.kept)
        first = [jax.lax.slice_in_dim(each, 0, 400) for each in given]
        return result.converged, result.standard_errors, result.model.predict_proba(*first)

    return job


def train(d, **options):
    start = scorers.init_mlp(key(), inputs=3, hidden=(5,))
    options = {"loss": losses.logistic_loss, "optimizer": SGD, "steps": 3} | d.kept | options
    run = training.train(key(), start, d.x, d.labels, **options)
    return run.model, run.losses


def train_gan(d):
    start = gan.init_gan(key(), shape=3, width=4)
    options = {"generator_optimizer": SGD, "discriminator_optimizer": SGD, "batch_size": 8}
    run = gan.train_gan(key(), start, d.x, steps=2, **options)
    return run.losses, run.model.sample(key(), 4)[:, 0]


def train_gan_on_images(d):
    start = gan.init_gan(key(), shape=(8, 8), latent=8, width=2, classes=2)
    images = jnp.sin(d.x[:, :1, None] * np.arange(64, dtype=np.float32).reshape(1, 8, 8) / 16)
    options = {"generator_optimizer": SGD, "discriminator_optimizer": SGD, "batch_size": 8}
    run = gan.train_gan(key(), start, images, labels=d.labels, steps=2, **options)
    return run.losses, run.model.sample(key(), 4, labels=1)[:, 0, 0]


def cross_validate(d):
    folds = training.stratified_folds(key(), d.labels, folds=2)
    return training.cross_validate(decisions.fit_platt, d.scores, d.labels, folds=folds).metrics


def guaranteed_thresholds(d):
    find = partial(decisions.guaranteed_threshold, d.scores, d.labels, where=d.where)
    return find(tpr=0.8), find(ppv=0.35)


def group_thresholds(d):
    options = {"groups": d.items, "cost": lambda c: c.balanced_error, "equal": "share"}
    rule = decisions.group_thresholds(d.scores, d.labels, tolerance=0.1, **options, **d.kept)
    return rule, rule(d.scores, d.items)


def use_low_rank(function):
    def job(d):
        u, v = (jnp.linspace(-1, 1, size) for size in SHAPE)
        factors = {"row_factors": u[:, None], "column_factors": v[:, None]}
        return function(factorisation.LowRank(**factors, row_biases=u, column_biases=v), d)

    return job


def list_metric(metric):
    return lambda d: metric(jnp.zeros((7, 1), int), d.students, d.items)


NEVER_GATHER = {
    "fit_logistic": fitted(scorers.fit_logistic, "x", standard_errors=True),
    "fit_linear": fitted(scorers.fit_linear, "x", loss=losses.focal_loss),
    "fit_tree": fitted(scorers.fit_tree, "x", max_depth=4, bins=16),
    "fit_boosting": fitted(
        lambda *a, **k: scorers.fit_boosting(key(), *a, **k), "x", trees=3, depth=2, one_row_in=2
    ),
    "fit_forest": fitted(
        lambda *a, **k: scorers.fit_forest(key(), *a, **k), "x", trees=2, max_depth=3
    ),
    "fit_low_rank": fitted(
        partial(lambda *a, **k: factorisation.fit_low_rank(key(), *a, **k), shape=SHAPE),
        *("students", "items"),
        rank=1,
        l2=2.0,
    ),
    "fit_item_response": fitted(factorisation.fit_item_response, "students", "items", shape=SHAPE),
    "train": train,
    "train in batches": partial(train, batch_size=8, positive_share=0.5, weights=None),
    "train in weighted batches": partial(train, batch_size=8),
    "train_gan": train_gan,
    "confusion": of_scores(metrics.confusion, threshold=0.5),
    "log_loss": of_scores(metrics.log_loss),
    "brier_score": of_scores(metrics.brier_score),
    "estimate_prior": lambda d: decisions.estimate_prior(d.x[:, 0], source=0.5, **d.kept),
    "compare": lambda d: uncertainty.compare(d.x[:, 0], d.x[:, 1], test_share=0.2),
    "score_histogram": lambda d: of_scores(metrics.score_histogram, bits=6)(d).roc_auc(),
    **{
        name: with_gradient(getattr(losses, name))
        for name in ["logistic_loss", "hinge_loss", "focal_loss", "auc_margin_loss"]
    },
}
JOBS = NEVER_GATHER | {
    "fit_network": fitted(
        lambda *a, **k: scorers.fit_network(key(), *a, **k), "x", members=2, hidden=4, max_steps=2
    ),
    "init_embedding": lambda d: scorers.init_embedding(key(), make_rows(40).x)(d.x),
    **{
        name: of_scores(getattr(metrics, name))
        for name in [
            *("roc_auc", "pairwise_disagreement", "average_precision", "confusion_curve"),
            *("calibration_error", "reliability_curve", "decompose"),
        ]
    },
    "grouped_auc": lambda d: of_scores(metrics.grouped_auc, groups=d.items)(d),
    "calibration_line": of_scores(uncertainty.calibration_line),
    "auc_loss in groups": lambda d: losses.auc_loss(d.scores, d.labels, groups=d.items),
    "delong in groups": lambda d: uncertainty.delong(d.scores, d.labels, groups=d.students),
    "partial_auc": of_scores(metrics.partial_auc, max_fpr=0.3),
    "noise_corrected": with_gradient(
        losses.noise_corrected(losses.logistic_loss, flip_positive=0.2, flip_negative=0.1)
    ),
    "positive_unlabelled": with_gradient(
        losses.positive_unlabelled(losses.logistic_loss, prior=0.3)
    ),
    "auc_loss": with_gradient(losses.auc_loss),
    "auc_loss logistic": with_gradient(losses.auc_loss, surrogate="logistic"),
    "partial_auc_loss": with_gradient(losses.partial_auc_loss, max_fpr=0.3),
    "average_precision_loss": with_gradient(losses.average_precision_loss),
    "best_threshold": of_scores(decisions.best_threshold, cost=lambda c: c.balanced_error),
    "guaranteed_threshold": guaranteed_thresholds,
    "group_thresholds": group_thresholds,
    "fit_platt": fitted(decisions.fit_platt, "scores"),
    "fit_isotonic": fitted(decisions.fit_isotonic, "scores"),
    "shift_prior": lambda d: decisions.shift_prior(d.scores, source=0.5, target=0.1),
    "delong": of_scores(uncertainty.delong),
    "delong_test": lambda d: uncertainty.delong_test(d.scores, d.x[:, 1], d.labels),
    "delong_covariance": lambda d: uncertainty.delong_covariance(d.x.T, d.labels),
    "bootstrap": lambda d: uncertainty.bootstrap(
        key(), metrics.roc_auc, d.scores, d.labels, resamples=9
    ),
    "roc_band": lambda d: uncertainty.roc_band(key(), d.scores, d.labels, points=3, resamples=9),
    "fit_knn": fitted(scorers.fit_knn, "x", k=3),
    "cross_validate": cross_validate,
    "recall_at_k": list_metric(factorisation.recall_at_k),
    "similar_columns": use_low_rank(
        lambda m, d: factorisation.similar_columns(m, d.items, k=2).scores
    ),
    "logistic_path": lambda d: scorers.logistic_path(d.x, d.labels, count=3, **d.kept).models,
    **{
        half.__name__: use_low_rank(lambda m, d, half=half: half(m, d.students, d.items, d.labels))
        for half in (factorisation.update_rows, factorisation.update_columns)
    },
    "fold_in": use_low_rank(
        lambda model, d: factorisation.fold_in(model, d.students, d.items, d.labels, count=7)
    ),
    "standardised_scores": use_low_rank(
        lambda model, d: factorisation.standardised_scores(
            model, d.students, d.items, d.labels, count=7
        )
    ),
    "recommend": use_low_rank(
        lambda model, d: factorisation.recommend(model, k=2, seen=(d.students, d.items % 2))
    ),
    "precision_at_k": list_metric(factorisation.precision_at_k),
    "ndcg_at_k": list_metric(factorisation.ndcg_at_k),
    "train_gan on images": train_gan_on_images,
    "two_sample_test": lambda d: gan.two_sample_test(key(), d.x, -d.x, classifier="linear").auc,
    "copying_test": lambda d: gan.copying_test(-d.x, training=d.x, held_out=2 * d.x),
}
