"""Thresholds that meet a goal on new rows."""

import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import namespace, on_mesh, stop_gradient
from jaxclf._core.base import Array, PerExample, Scalar
from jaxclf._core.inputs import Examples, check_examples, check_share, paired, require
from jaxclf._core.order import Ranking, order_keys, running_total, sort_by_key, take
from jaxclf.decisions._binomial import mistakes_allowed, most_precise_rows, rows_needed
from jaxclf.decisions._cutting import midway, with_float_scores

_FLOAT32 = np.finfo(np.float32)


@paired
@on_mesh
def guaranteed_threshold(
    scores: PerExample,
    labels: PerExample,
    *,
    fpr: Scalar | None = None,
    tpr: Scalar | None = None,
    ppv: Scalar | None = None,
    level: Scalar = 0.95,
    where: PerExample | None = None,
) -> Float[Array, "*batch"]:
    """A threshold `t` at which `scores > t` meets a goal on new rows, with probability `level`.

    Give one goal. The rows must be independent, come from the source that new rows will, and have
    had no part in training or choosing the model. Scores may have any distribution, and may tie.

    For `fpr` and `tpr` the threshold is the most useful order statistic of one class that keeps the
    promise. For `ppv`, thresholds are tested from the highest down, and the lowest that passes is
    returned. That proof also assumes that a higher score never makes a positive less likely.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        fpr: the highest false positive rate to allow, above 0 and below 1.
        tpr: the lowest recall to allow, above 0 and below 1.
        ppv: the lowest precision to allow, above 0 and below 1.
        level: the least share of samples whose threshold meets the goal, above 0 and below 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`, on the scale of the scores; NaN if no threshold is shown to reach `ppv`, or
        if `tpr` needs scores of -inf to be called positive.

    Raises:
        ValueError: unless exactly one goal is given and it and `level` lie in (0, 1); if a class
            has too few rows, with the number that is needed; or if the shapes do not match, a score
            is NaN, or a label is not binary. Under `jit`, too few rows and invalid values give NaN
            instead.

    References:
        Tong, Feng and Li (2018), "Neyman-Pearson classification algorithms and NP receiver
        operating characteristics". For precision, Wiens (2003), "A fixed sequence Bonferroni
        procedure for testing multiple endpoints".

    Of 200 negatives, only 4 may pass if the true rate is to stay under 5%:

    >>> import numpy as np
    >>> from jaxclf.decisions import guaranteed_threshold
    >>> print(guaranteed_threshold(np.arange(1, 201), np.zeros(200), fpr=0.05))
    196.0
    """
    given = {k: v for k, v in {"fpr": fpr, "tpr": tpr, "ppv": ppv}.items() if v is not None}
    if len(given) != 1:
        raise ValueError(f"Give one of `fpr`, `tpr` and `ppv`, not {list(given) or 'none'}.")
    ((name, value),) = given.items()
    (goal, valid_goal), (level, valid) = check_share(name, value), check_share("level", level)
    examples = with_float_scores(check_examples(scores, labels, None, where))
    mistakes, risk = stop_gradient((goal if name == "fpr" else 1 - goal, 1 - level))
    rows = examples.fill_masked(examples.positive ^ (name == "fpr"), False).sum(axis=-1)
    needed = rows_needed(mistakes, risk)
    valid &= valid_goal & require(
        rows.astype(float) >= needed,
        lambda: (
            f"`{name}={float(goal):g}` at `level={float(level):g}` needs at least "
            f"{int(needed):,} {'negatives' if name == 'fpr' else 'positives'}, but `labels` holds "
            f"{int(rows.min()):,} among the rows kept. Use more rows, or ease `{name}` or `level`."
        ),
    )
    return examples.also_valid(valid).evaluate(_THRESHOLDS[name], mistakes, risk)


def _order_statistic(scores: Array, members: Array, mistakes: Array, risk: Array) -> Array:
    """The lowest of the members' scores that leaves no more of them above it than is allowed."""
    xp = namespace(scores, members)
    scores = xp.where(members, scores, -np.inf)
    _, order = sort_by_key(~order_keys(scores))
    allowed = mistakes_allowed(members, mistakes, risk)
    return take(scores, take(order, allowed))


def _for_fpr(examples: Examples, mistakes: Array, risk: Array) -> Array:
    negatives = examples.fill_masked(~examples.positive, False)
    return _result(examples, _order_statistic(examples.scores, negatives, mistakes, risk))


def _for_tpr(examples: Examples, mistakes: Array, risk: Array) -> Array:
    xp, positives = namespace(examples, mistakes), examples.fill_masked(examples.positive, False)
    called = -_order_statistic(-examples.scores, positives, mistakes, risk)
    lower = examples.fill_masked(examples.scores < called, False)
    below = xp.where(lower, examples.scores, -np.inf).max(axis=-1, keepdims=True)
    # That score and its ties must pass, even after they and the threshold are rounded to float32.
    edge = xp.nan_to_num(called)
    with np.errstate(over="ignore"):
        edge = edge - xp.maximum(abs(edge) * float(_FLOAT32.eps), float(_FLOAT32.tiny))
    # `predict` takes -inf for a threshold under every probability, and no other negative number.
    edge = xp.where((called == 0) & (below == -np.inf), below, edge)
    threshold = xp.maximum(edge, midway(below, called))
    return _result(examples, xp.where(called > -np.inf, threshold, np.nan))


def _for_ppv(examples: Examples, mistakes: Array, risk: Array) -> Array:
    xp, scores = namespace(examples, mistakes), examples.fill_masked(examples.scores, -np.inf)
    ranking, rows = Ranking.of(order_keys(scores), examples.positive), scores.shape[-1]
    within_reach = (scores > -np.inf).sum(axis=-1, keepdims=True)
    hits = running_total(ranking.positive)
    called = most_precise_rows(ranking.cuts, hits, within_reach, mistakes, risk)
    threshold = take(scores, take(ranking.order, xp.minimum(called, rows - 1)))
    threshold = xp.where(called < rows, threshold, -np.inf)
    return _result(examples, xp.where(called > 0, threshold, np.nan))


def _result(examples: Examples, threshold: Array) -> Array:
    """A product with NaN or 1 would flush a subnormal threshold to 0."""
    return namespace(examples, threshold).where(examples.valid, threshold[..., 0], np.nan)[()]


_THRESHOLDS = {"fpr": _for_fpr, "tpr": _for_tpr, "ppv": _for_ppv}
