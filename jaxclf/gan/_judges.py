"""Are two samples alike, and is one copied from the other? Both questions come down to an AUC."""

import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Float

from jaxclf._core.backend import dot, on_mesh
from jaxclf._core.base import Array, Stacked
from jaxclf._core.inputs import check_choice, check_key, nan_unless
from jaxclf.gan._games import labelled
from jaxclf.gan._images import init_discriminator, is_image
from jaxclf.gan._samples import Samples, read_samples
from jaxclf.losses import logistic_loss
from jaxclf.metrics import confusion, confusion_curve, roc_auc
from jaxclf.scorers import fit_boosting, fit_forest, fit_knn, fit_logistic, init_mlp
from jaxclf.training import train

_ADAM = optax.adam(1e-3)
_FLAT_JUDGES = "mlp", "linear", "nearest", "forest"
_TREES = 48


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TwoSampleTest:
    """How well a classifier told two samples apart on examples that it had not seen.

    Attributes:
        accuracy: the mean of the two samples' accuracies, so chance gives 0.5 at any sizes.
        auc: that of its scores, with real examples as the positives.
        p_value: the chance of so high an `auc` if both samples come from one distribution.
        blame: `(columns,)`, for tables that the boosted judge saw, and otherwise None: how much
            more each column contributed to its log-odds for real rows than for generated ones. It
            is 0 where chance explains that, at a level of 1% over all columns.
        names: those columns', or for arrays their numbers.

    >>> import jax, numpy as np
    >>> from jaxclf.gan import two_sample_test
    >>> a, b = np.random.default_rng(0).normal(size=(2, 500, 3))
    >>> result = two_sample_test(jax.random.key(0), a, b + 10, classifier="linear")
    >>> print(result.accuracy, result.auc)
    1.0 1.0
    """

    accuracy: Float[jax.Array, ""]
    auc: Float[jax.Array, ""]
    p_value: Float[jax.Array, ""]
    blame: Float[jax.Array, " columns"] | None = None
    names: tuple[str | int, ...] = dataclasses.field(default=(), metadata={"static": True})

    @property
    def columns(self) -> dict[str | int, float]:
        """The columns that gave the samples away, worst first, with their shares of the `blame`."""
        if self.blame is None:
            raise ValueError('Only the judge "boosting" names columns, and only those of tables.')
        blame = np.asarray(self.blame, float)
        order = np.argsort(-blame, kind="stable")[: np.sum(blame > 0)]
        return {self.names[at]: float(blame[at] / blame.sum()) for at in order}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class CopyingTest:
    """Distances to the nearest training example, of generated examples beside held-out real ones.

    Attributes:
        distance_ratio: the generated examples' mean over the held-out ones'. Copies give 0, and
            fresh real examples about 1.
        too_close: the share of generated examples that are nearer than 95% of the held-out ones.
            Fresh real examples give about 0.05 or less, so the excess is the share of copies. It
            counts too few if over 5% of the held-out examples are copies themselves.
        p_value: the chance that fresh real examples would rank so near.

    >>> import numpy as np
    >>> from jaxclf.gan import copying_test
    >>> training, held_out = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> print(copying_test(training[:50], training=training, held_out=held_out).p_value < 0.001)
    True
    """

    distance_ratio: Float[jax.Array, ""]
    too_close: Float[jax.Array, ""]
    p_value: Float[jax.Array, ""]


@on_mesh
def two_sample_test(
    key: chex.PRNGKey, real: Stacked, generated: Stacked, *, classifier: Any = "all"
) -> TwoSampleTest:
    """Test whether real and generated examples come from one distribution.

    A fresh classifier is trained on half of each sample, and measured on the other halves. The
    p-value is Mann and Whitney's one-sided one for its AUC. By default every built-in classifier
    that suits the examples is tried. The result is then that of the one with the smallest p-value,
    which is multiplied by their number (Bonferroni's correction). The p-value is valid whatever the
    classifier.

    Args:
        key: a JAX random key.
        real: `(n, ...)`, four or more examples that the generator was not trained on. Frames may
            hold categories and gaps.
        generated: `(m, ...)`, four or more of its samples, in the same units.
        classifier: "all", or one of them: "mlp", "linear", "nearest" for 1-NN and "forest", which
            see flat, scaled examples; "boosting", for tables; and "convolutional", for images with
            sides of 8 to 64.
            Or a function `(x, labels) -> Fit`, such as `partial(fit_tree, max_depth=4)`, which is
            given equally many of each. Or your own untrained network, as a callable pytree; it
            sees the examples scaled, in their own shape.

    Returns:
        A `TwoSampleTest` with the `accuracy`, `auc` and `p_value`. The first two are near 0.5 if
        the classifier cannot tell the samples apart. For tables, its `columns` are those that gave
        the samples away to "boosting".

    Raises:
        ValueError: if a sample is too small or not finite, the examples' shapes differ, a column
            holds ids or free text, or `classifier` is unknown or cannot take them. Under `jit`,
            invalid values give NaN instead.

    References:
        Lopez-Paz and Oquab (2017), "Revisiting classifier two-sample tests".

    >>> import jax, numpy as np
    >>> from jaxclf.gan import two_sample_test
    >>> a, b = np.random.default_rng(0).normal(size=(2, 500, 3))
    >>> for other in b, b + 0.5:
    ...     print(two_sample_test(jax.random.key(0), a, other, classifier="linear").p_value < 0.01)
    False
    True
    """
    check_key(key)
    samples = read_samples({"real": real, "generated": generated}, fewest=4)
    *keys, for_fit = jax.random.split(key, 3)
    seen, unseen = [], []
    for part, sample in zip(keys, samples.as_scores(), strict=True):
        first, second = jnp.split(jax.random.permutation(part, sample), [len(sample) // 2])
        seen.append(first)
        unseen.append(second)
    x, labels = labelled(*unseen)
    judges = [classifier]
    if isinstance(classifier, str) and classifier == "all":
        judges = [
            *_FLAT_JUDGES,
            *["boosting"] * (x.ndim == 2),
            *["convolutional"] * is_image(x.shape[1:]),
        ]
    verdicts, blame = [], None
    for judge in judges:
        if isinstance(judge, str) and judge == "boosting":
            scores, blame = _boosted(for_fit, seen, x, labels, samples)
        else:
            scores = _fit_and_score(for_fit, judge, seen, x)
        verdicts.append(_verdict(scores, labels))
    accuracy, auc, p_value = (jnp.stack(each) for each in zip(*verdicts, strict=True))
    # Several p-values may have underflowed to 0.
    keenest = jnp.nanargmax(jnp.where(p_value == jnp.nanmin(p_value), auc, -1))
    found = TwoSampleTest(
        accuracy=accuracy[keenest],
        auc=auc[keenest],
        p_value=jnp.minimum(len(judges) * p_value[keenest], 1),
        blame=blame,
        names=samples.names,
    )
    return jax.tree.map(lambda value: nan_unless(value, samples.valid), found)


@on_mesh
def copying_test(generated: Stacked, *, training: Stacked, held_out: Stacked) -> CopyingTest:
    """Do generated examples lie nearer to the training examples than unseen real ones do?

    Each example gets its Euclidean distance to the nearest training example. A table's numbers are
    first standardised by the training rows, and each level or gap becomes an indicator. Mann and
    Whitney's one-sided test compares the two sets of distances.

    Args:
        generated: `(n, ...)`, the examples to judge. Frames may hold categories and gaps.
        training: `(m, ...)`, the examples that the generator was trained on.
        held_out: `(h, ...)`, real examples that it was not trained on.

    Returns:
        A `CopyingTest` with the `distance_ratio` (0 for copies, about 1 for fresh examples), the
        share that is `too_close`, and a `p_value`.

    Raises:
        ValueError: if a sample is empty or not finite, or the examples' shapes differ. Under `jit`,
            invalid values give NaN instead.

    >>> import numpy as np
    >>> from jaxclf.gan import copying_test
    >>> training, held_out = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> result = copying_test(training[:50], training=training, held_out=held_out)
    >>> print(result.distance_ratio, result.too_close)
    0.0 1.0
    """
    given = {"training": training, "held_out": held_out, "generated": generated}
    samples = read_samples(given, fewest=2)
    (rows, *others), valid = map(_flat, samples.standardised()), samples.valid
    model = fit_knn(rows, np.arange(len(rows)) % 2, k=1).model
    usual, found = (model.neighbours(queries).distances[:, 0] for queries in others)
    limit = jnp.quantile(usual, 0.05, method="lower")
    # In discrete data many distances tie at the limit. They count in part, as if broken at random.
    nearer, tied = (test(usual, limit).mean(dtype=found.dtype) for test in (jnp.less, jnp.equal))
    part = jnp.clip((0.05 - nearer) / tied, 0, 1)
    too_close = jnp.mean(jnp.where(found == limit, part, (found < limit).astype(found.dtype)))
    # In a table of a few levels, every row may be in the training set.
    ratio = jnp.where(found.mean() == usual.mean(), 1, found.mean() / usual.mean())
    return CopyingTest(
        distance_ratio=nan_unless(ratio, valid),
        too_close=nan_unless(too_close, valid),
        p_value=nan_unless(_rank_test(*labelled(usual, found))[1], valid),
    )


def _flat(x: jax.Array) -> jax.Array:
    return x.reshape(len(x), -1)


def _balanced(seen: list[jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Flat examples, their labels, and weights under which the two classes count alike."""
    x, labels = labelled(*seen)
    return _flat(x), labels, jnp.where(labels, len(x) / len(seen[0]), len(x) / len(seen[1])) / 2


def _boosted(
    key: chex.PRNGKey, seen: list[jax.Array], unseen: jax.Array, labels: jax.Array, samples: Samples
) -> tuple[jax.Array, jax.Array]:
    """The scores, and each column's blame."""
    if unseen.ndim != 2:
        raise ValueError(
            f"The boosted judge takes tables, not examples of shape {unseen.shape[1:]}. Flatten "
            'them, or use "forest".'
        )
    x, classes, weights = _balanced(seen)
    model = fit_boosting(
        key, x, classes, weights=weights, trees=2 * _TREES, depth=4, rate=0.1
    ).model
    owned = samples.owners[:, None] == np.arange(len(samples.names))
    return model(unseen), _blame(model.contributions(unseen)[:, :-1], owned, labels)


@jax.jit
def _blame(contributions: jax.Array, owned: jax.Array, real: jax.Array) -> jax.Array:
    """Welch's test of each column's contributions to real and to generated rows."""
    by_column = dot(contributions, owned.astype(contributions.dtype))
    sides = real[:, None], ~real[:, None]
    gap = by_column.mean(axis=0, where=sides[0]) - by_column.mean(axis=0, where=sides[1])
    variance = sum(
        by_column.var(axis=0, where=side, ddof=1) / side.sum(dtype=gap.dtype) for side in sides
    )
    return jnp.where(gap > -ndtri(0.01 / len(gap)) * jnp.sqrt(variance) + 1e-5, gap, 0)


def _fit_and_score(
    key: chex.PRNGKey, classifier: Any, seen: list[jax.Array], unseen: jax.Array
) -> jax.Array:
    """Scores whose best threshold is 0 when the two classes count alike."""
    (x, labels), (for_weights, for_rows) = labelled(*seen), jax.random.split(key)
    steps, batch_size = 2000, 128
    if isinstance(classifier, str) and classifier == "convolutional":
        if not is_image(x.shape[1:]):
            raise ValueError(
                "The convolutional judge takes images with sides from 8 to 64 and at most 4 "
                f'channels last, not examples of shape {x.shape[1:]}. For tables, use "forest".'
            )
        classifier, steps, batch_size = (
            init_discriminator(for_weights, x.shape[1:], 16, None),
            600,
            64,
        )
    elif isinstance(classifier, str):
        check_choice("classifier", classifier, ("all", *_FLAT_JUDGES, "boosting", "convolutional"))
        (x, labels, weights), unseen = _balanced(seen), _flat(unseen)
        if classifier == "forest":
            forest = fit_forest(for_rows, x, labels, weights=weights, trees=_TREES, max_depth=12)
            return forest.model(unseen)
        if classifier == "linear":
            return fit_logistic(x, labels, weights=weights).model(unseen)
        is_mlp = classifier == "mlp"
        classifier = init_mlp(for_weights, inputs=x.shape[1]) if is_mlp else _fit_nearest
    if callable(classifier) and jax.tree_util.all_leaves([classifier]):
        x, labels = labelled(*(sample[: min(map(len, seen))] for sample in seen))
        return classifier(_flat(x), labels.astype(x.dtype)).model(_flat(unseen))
    run = train(
        for_rows,
        classifier,
        x,
        labels,
        loss=logistic_loss,
        optimizer=_ADAM,
        steps=steps,
        batch_size=batch_size,
        positive_share=0.5,
        progress=False,
    )
    return run.model(unseen)


def _fit_nearest(x: jax.Array, labels: jax.Array) -> Any:
    return fit_knn(x, labels, k=1)


def _verdict(scores: jax.Array, labels: jax.Array) -> tuple[Array, Array, Array]:
    return 1 - confusion(scores, labels, threshold=0).balanced_error, *_rank_test(scores, labels)


def _rank_test(scores: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The AUC, and Mann and Whitney's one-sided p-value, corrected for ties and continuity."""
    auc, counts = roc_auc(scores, labels), confusion_curve(scores, labels).confusion
    ties = jnp.diff(counts.tp + counts.fp).astype(auc.dtype)
    positives, n = labels.sum().astype(auc.dtype), float(len(labels))
    pairs = positives * (n - positives)
    untied = jnp.sum(ties / n * (n - ties) * (n + ties)) / (n - 1)
    z = (auc - 0.5 - 0.5 / pairs) / jnp.sqrt(untied / 12 / pairs)
    return jnp.asarray(auc), ndtr(-z)
