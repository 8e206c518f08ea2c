"""What the calibrators read."""

from jaxclf._core.backend import any_of
from jaxclf._core.base import Array, ArrayLike, PerRow
from jaxclf._core.inputs import Examples, as_array, check_examples, require, require_both_classes


def read_scores(scores: ArrayLike, name: str = "scores") -> Array:
    scores = as_array(name, scores)
    require((scores == scores).all(), f"`{name}` holds NaN. Mend such rows, or leave them out.")
    return scores


def check_one_scorer(
    scores: PerRow, labels: PerRow, weights: PerRow | None, where: PerRow | None
) -> Examples:
    examples = check_examples(scores, labels, weights, where)
    if examples.scores.ndim != 1 or not len(examples.scores):
        raise ValueError(
            f"A calibrator takes one score for each row, not shape {examples.scores.shape}. "
            "For several models use `jax.vmap`."
        )
    mass = examples.mass()
    any_left = mass is None or any_of(mass.astype(bool))
    message = "No rows are left: all are masked or have zero weight."
    examples = examples.also_valid(require(any_left, message))
    require_both_classes(examples.positive, True if mass is None else mass.astype(bool))
    return examples
