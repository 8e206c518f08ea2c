"""Which losses survive which corruption of the labels? One program, over seeds and noise rates."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from experiments.display import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RESULTS,
    print_table,
    save_figure,
    styled,
)
from jaxclf import Fit, Loss, losses, metrics, scorers, uncertainty

FLIPS = (0.0, 0.0), (0.1, 0.1), (0.2, 0.2), (0.3, 0.3), (0.4, 0.0), (0.1, 0.3)
"""The chances that a true positive is mislabelled, and that a true negative is."""
KNOWN = 0.1, 0.3
"""Shares of the rows that are known positives. The others are an unlabelled sample of all."""
CORRUPTIONS = [f"Flips {a:g}, {b:g}" for a, b in FLIPS] + [f"{k:.0%} known" for k in KNOWN]
LOSSES = {"logistic": losses.logistic_loss, "hinge": losses.hinge_loss, "AUC": losses.auc_loss}
CORRECTED = "logistic", "hinge"
METHODS = [*LOSSES, *(f"corrected {name}" for name in CORRECTED)]
MEASURES = "1 - AUC", "Balanced error", "Error", "Log loss"
PRIOR = 0.3
NEGATIVE_MEANS = np.ones(8)
POSITIVE_MEANS = np.array([4, 2.5, 2, 0.4, 0.5, 1, 1, 1])


def features(key: jax.Array, positive: jax.Array) -> jax.Array:
    """Exponential in each class, so that the true log-odds are linear.

    With Gaussian rows, any loss would find the same direction whatever the noise.
    """
    means = jnp.where(positive[:, None], POSITIVE_MEANS[None], NEGATIVE_MEANS[None])
    return means * jax.random.exponential(key, means.shape)


def sample(key: jax.Array, rows: int, known: jax.Array | float = 0.0) -> tuple[jax.Array, ...]:
    """Features, true labels, and which rows were drawn from the positives alone."""
    for_labels, for_features = jax.random.split(key)
    is_known = jnp.arange(rows, dtype=float) < known * rows
    positive = is_known | jax.random.bernoulli(for_labels, PRIOR, (rows,))
    return features(for_features, positive), positive, is_known


def flipped(key: jax.Array, positive: jax.Array, flips: jax.Array) -> jax.Array:
    return positive ^ jax.random.bernoulli(key, jnp.where(positive, flips[0], flips[1]))


def judge(fit: Fit, test: tuple[jax.Array, ...], base_rate: jax.Array | float) -> jax.Array:
    """The `MEASURES` on true labels, and then whether the fit converged.

    The balanced error is least at the base rate of whichever label the probabilities are of.
    """
    model, (x, truth, _) = fit.model, test
    chances = model.predict_proba(x)
    return jnp.stack(
        [
            metrics.pairwise_disagreement(model(x), truth),
            metrics.confusion(chances, truth, threshold=base_rate).balanced_error,
            (model.predict(x) != truth).mean(),
            metrics.log_loss(chances.clip(1e-6, 1 - 1e-6), truth),
            fit.converged.astype(float),
        ]
    )


def one_seed(key: jax.Array, rows: int) -> tuple[jax.Array, jax.Array]:
    """Results of shape `(corruptions, methods, measures)`; and those of `as_measured`."""
    for_rows, for_flips, for_test, for_test_flips = jax.random.split(key, 4)
    test, flips, known = sample(for_test, 10_000), jnp.array(FLIPS), jnp.array(KNOWN)
    x, truth, _ = sample(for_rows, rows)
    noisy = jax.vmap(partial(flipped, for_flips, truth))(flips)
    mixed_x, _, is_known = jax.vmap(partial(sample, for_rows, rows))(known)

    def as_given(loss: Loss, x: jax.Array, labels: jax.Array) -> jax.Array:
        return judge(scorers.fit_linear(x, labels, loss=loss), test, labels.mean())

    def for_flips_of(loss: Loss, labels: jax.Array, rates: jax.Array) -> jax.Array:
        loss = losses.noise_corrected(loss, flip_positive=rates[0], flip_negative=rates[1])
        true_share = (labels.mean() - rates[1]) / (1 - rates.sum())
        return judge(scorers.fit_linear(x, labels, loss=loss), test, true_share)

    def for_unlabelled(loss: Loss, x: jax.Array, labels: jax.Array) -> jax.Array:
        loss = losses.positive_unlabelled(loss, prior=PRIOR)
        return judge(scorers.fit_linear(x, labels, loss=loss), test, PRIOR)

    tables = jnp.concatenate([jnp.broadcast_to(x, (len(flips), *x.shape)), mixed_x])
    labels = jnp.concatenate([noisy, is_known])
    results = [jax.vmap(partial(as_given, loss))(tables, labels) for loss in LOSSES.values()]
    for loss in (LOSSES[name] for name in CORRECTED):
        of_flips = jax.vmap(partial(for_flips_of, loss))(noisy, flips)
        of_unlabelled = jax.vmap(partial(for_unlabelled, loss))(mixed_x, is_known)
        results.append(jnp.concatenate([of_flips, of_unlabelled]))
    measured = jax.vmap(partial(as_measured, for_test_flips, test))(flips)
    return jnp.stack(results, axis=1), measured


def as_measured(key: jax.Array, test: tuple[jax.Array, ...], flips: jax.Array) -> jax.Array:
    """The best scorer's AUC on flipped labels, and what theory makes of that on true ones.

    Then the same for its balanced error.
    """
    x, truth, _ = test
    scores = x @ (1 / NEGATIVE_MEANS - 1 / POSITIVE_MEANS) - np.log(POSITIVE_MEANS).sum()
    share = PRIOR * (1 - flips[0]) + (1 - PRIOR) * flips[1]
    purity = 1 - (1 - PRIOR) * flips[1] / share - PRIOR * flips[0] / (1 - share)
    both = jnp.stack([flipped(key, truth, flips), truth])
    aucs = metrics.roc_auc(scores, both, axis=-1)
    errors = metrics.confusion(scores, both, threshold=0, axis=-1).balanced_error
    return jnp.stack(
        [each for noisy, true in (aucs, errors) for each in (noisy, 0.5 + purity * (true - 0.5))]
    )


def with_many_rows(rows: int = 400_000, flips: tuple[float, float] = (0.4, 0.0)) -> list[float]:
    """1 - AUC of logistic regression on true labels, on flipped ones, and corrected for them."""
    for_rows, for_flips, for_test = jax.random.split(jax.random.key(1), 3)
    (x, truth, _), (test_x, test_truth, _) = sample(for_rows, rows), sample(for_test, rows)
    noisy, plain = flipped(for_flips, truth, jnp.array(flips)), losses.logistic_loss
    corrected = losses.noise_corrected(plain, flip_positive=flips[0], flip_negative=flips[1])
    fits = (
        scorers.fit_linear(x, labels, loss=loss)
        for labels, loss in ((truth, plain), (noisy, plain), (noisy, corrected))
    )
    return [float(metrics.pairwise_disagreement(fit.model(test_x), test_truth)) for fit in fits]


def run(seeds: int = 20, rows: int = 4000) -> tuple[np.ndarray, np.ndarray]:
    """The results of `one_seed`, with the seeds on the last axis."""
    study = jax.jit(partial(jax.lax.map, partial(one_seed, rows=rows)))
    results, measured = study(jax.random.split(jax.random.key(0), seeds))
    return np.moveaxis(results, 0, -1), np.moveaxis(measured, 0, -1)


def excess(results: np.ndarray, measure: int) -> uncertainty.Comparison:
    """Over logistic regression on the true labels of the same seed, in hundredths."""
    values = 100 * results[:, :, measure]
    return uncertainty.compare(values, values[0, 0], test_share=0)


def report(results: np.ndarray, measured: np.ndarray) -> None:
    for measure, name in enumerate(MEASURES):
        more = excess(results, measure)
        cells = np.vectorize("{:+.1f} ± {:.1f}".format)(
            more.difference, more.high - more.difference
        )
        title = f"{name}, over {100 * results[0, 0, measure].mean():.1f}"
        print_table([title, *METHODS], ([a, *b] for a, b in zip(CORRUPTIONS, cells, strict=True)))
    converged = results[:, :, -1]
    print(f"{converged.sum():.0f} of {converged.size} fits converged.\n")
    print_table(
        ["The best scorer", "AUC", "In theory", "Balanced error", "In theory"],
        (
            [a, *map("{:.3f}".format, b)]
            for a, b in zip(CORRUPTIONS, measured.mean(-1), strict=False)
        ),
    )


@styled
def draw(results: np.ndarray) -> Figure:
    figure = Figure(figsize=(11, 5))
    axes, places = figure.subplots(1, len(MEASURES), sharey=True), np.arange(len(CORRUPTIONS))
    colours = dict(zip(LOSSES, (BLUE, ORANGE, GREEN), strict=True))
    for measure, axis in enumerate(axes):
        more = excess(results, measure)
        for column, method in enumerate(METHODS):
            mean, high = more.difference[:, column], more.high[:, column]
            style = {"fmt": "o"} if method in LOSSES else {"fmt": "s", "markerfacecolor": "white"}
            style |= {"color": colours[method.split()[-1]], "markersize": 4, "label": method}
            axis.errorbar(mean, places + 0.15 * (column - 2), xerr=high - mean, **style)
        axis.axvline(0, color=GREY, linewidth=0.8)
        axis.set_title(MEASURES[measure])
    axes[0].set_yticks(places, CORRUPTIONS)
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.supxlabel("Hundredths above logistic regression on true labels, with 95% intervals")
    return figure


if __name__ == "__main__":
    results, measured = run()
    report(results, measured)
    print_table(
        ["400,000 rows", "True labels", "Flips 0.4, 0", "Corrected"],
        [["1 - AUC", *map("{:.2%}".format, with_many_rows())]],
    )
    save_figure(draw(results), RESULTS / "noisy_labels.png")
