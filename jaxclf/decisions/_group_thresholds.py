"""A threshold for each group, at the least cost that keeps a rate equal between them."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Real

from jaxclf._core.backend import (
    all_of,
    any_of,
    as_float,
    fetch,
    is_traced,
    namespace,
    on_mesh,
    stop_gradient,
)
from jaxclf._core.base import Array, Ids, PerExample, Scalar
from jaxclf._core.inputs import (
    Examples,
    check_choice,
    check_examples,
    check_option,
    paired,
    require,
    require_both_classes,
)
from jaxclf._core.order import by_class, group_codes, order_keys, sort_by_key, take
from jaxclf.decisions._cutting import costs_of, midway, with_float_scores
from jaxclf.decisions._group_rule import GroupRule, distinct_groups, require_one_id_each
from jaxclf.decisions._parity import cheapest_cuts
from jaxclf.metrics import Confusion

_TRIAL_RATES = [1, 0, 0.5, 0.125, 0.75], [0, 1, 0.5, 0.25, 0.875]
"""Of true and of false positives. A cost is tried on each pair, the perfect one first."""


@paired
@on_mesh
def group_thresholds(
    scores: PerExample,
    labels: PerExample,
    *,
    groups: Ids,
    cost: Callable[[Confusion], Real[Array, "*batch points"]],
    equal: str | None = None,
    tolerance: Scalar = 0.01,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> GroupRule:
    """Each group's threshold, for the least total cost at which a rate is equal between groups.

    The result is the best of all combinations of thresholds, and nothing is decided at random.
    Costs that agree to a millionth count as equal, and fewer positives then win. Calling nobody
    positive meets every constraint, so there is always an answer. Small groups and tied scores
    leave few rates to choose from, and may need a wider `tolerance`. Rates are equal on these rows,
    and on new ones only as far as the groups are large.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        groups: `(n,)` ids in any order: names, numbers or a categorical column. Numbers may be
            traced.
        cost: elementwise arithmetic on a `Confusion` of all groups together. It must be linear in
            the counts for given numbers of positives and negatives, as `error`, `balanced_error`
            and `profit` are, and `f1` is not. Negate what you want to maximise.
        equal: `"tpr"` for equal opportunity, `"fpr"`, or `"share"` for the share of each group that
            is called positive. None sets no constraint.
        tolerance: the most by which two groups' rates may differ, from 0 to 1.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        A `GroupRule`, with the groups' `ids` and their `thresholds`. `rule(scores, groups)`
        decides. Each threshold lies midway between the scores that it parts. To call nobody
        positive it is the group's highest score, and to call everybody, -inf.

    Raises:
        ValueError: if `cost` is not linear, `equal` or `tolerance` is invalid, a class is missing,
            a group lacks the class that its rate needs, an id is missing, the shapes do not match,
            a score is NaN, a label is not binary, or a weight is negative or not finite. Under
            `jit`, invalid values give NaN thresholds instead.

    References:
        Hardt, Price and Srebro (2016), "Equality of opportunity in supervised learning".

    >>> from jaxclf.decisions import group_thresholds
    >>> scores, repaid, town = [1, 2, 3, 4] * 2, [0, 1, 1, 1, 0, 0, 0, 1], list("aaaabbbb")
    >>> loss = lambda c: -c.profit(tp=300, fp=-700)
    >>> for equal in None, "share":
    ...     rule = group_thresholds(scores, repaid, groups=town, cost=loss, equal=equal)
    ...     print(rule.ids, rule.thresholds)
    ['a' 'b'] [1.5 3.5]
    ['a' 'b'] [3.5 3.5]
    """
    if equal is not None:
        check_choice("equal", equal, ["tpr", "fpr", "share"])
    expected = "a difference of rates, from 0 to 1"
    tolerance, valid = check_option("tolerance", tolerance, lambda t: (t >= 0) & (t <= 1), expected)
    examples = with_float_scores(check_examples(scores, labels, weights, where))
    require_one_id_each(groups, examples.scores.shape)
    live = True if (mass := examples.mass()) is None else mass.astype(bool)
    valid &= require_both_classes(examples.positive, live)
    prices, is_linear = _prices(cost, examples)
    ids, codes, wanted = _read_groups(groups, live)
    if is_traced(groups):
        valid &= ~any_of(
            live & jnp.broadcast_to(jnp.isnan(jnp.asarray(groups)), examples.scores.shape)
        )
    problem = codes, *stop_gradient((prices, tolerance)), wanted
    thresholds, has_no_rate = examples.also_valid(valid & is_linear).evaluate(
        _thresholds(equal), *problem
    )
    lacking = fetch(has_no_rate)
    require(
        ~lacking,
        lambda: (
            f"Group {ids[np.nonzero(lacking)[-1][0]].item()!r} has no "
            f"{'positives' if equal == 'tpr' else 'negatives'} among the rows kept, and so no "
            f"`{equal}`. Merge it with another group, or leave it out with `where=`."
        ),
    )
    return GroupRule(ids=ids, thresholds=thresholds)


def _read_groups(groups: Any, live: Any) -> tuple[Array, Array, Array]:
    """The ids, each row's code, and for each id a place that it has once the rows are sorted."""
    if is_traced(groups):  # Their number cannot be known, so every row reports its own.
        groups = jnp.asarray(groups)
        codes = group_codes(order_keys(groups), None)
        return take(groups, sort_by_key(codes)[1]), codes, np.arange(len(codes), dtype=np.int32)
    is_known = live is not True and not is_traced(live)
    kept: Any = np.asarray(live).reshape(-1, live.shape[-1]).any(axis=0) if is_known else None
    ids, codes = distinct_groups(groups, kept)
    return ids, codes, np.cumsum(np.bincount(codes), dtype=np.int32) - 1


def _prices(cost: Callable[[Confusion], Array], examples: Examples) -> tuple[Array, Any]:
    """`(..., 2)`: what one more true and one more false positive add to the cost."""
    classes = by_class(examples.positive, examples.mass())
    positives, negatives = (as_float(each.sum(axis=-1, keepdims=True)) for each in classes)
    tpr, fpr = (
        each.reshape((1,) * (positives.ndim - 1) + (-1,)).astype(positives.dtype)
        for each in np.meshgrid(*_TRIAL_RATES)
    )
    tp, fp = tpr * positives, fpr * negatives
    costs = fetch(costs_of(cost, Confusion(tp=tp, fp=fp, fn=positives - tp, tn=negatives - fp)))
    xp, perfect = namespace(costs, positives), costs[..., :1]
    with np.errstate(invalid="ignore"):
        all_missed, all_passed = costs[..., 1:2] - perfect, costs[..., 5:6] - perfect
        errors = abs(perfect + (1 - tpr) * all_missed + fpr * all_passed - costs)
        is_linear = all_of(errors - 1e-5 * xp.abs(costs).max(axis=-1, keepdims=True) <= 0)
    valid = require(
        is_linear,
        "`cost` must be finite and linear in the counts, as `error`, `balanced_error`, "
        "`weighted_error` and `profit` are, so that each group's decisions add their own part. For "
        "any other cost, `best_threshold` finds one threshold for all.",
    )
    return xp.concatenate([-all_missed / positives, all_passed / negatives], axis=-1), valid


@functools.cache
def _thresholds(equal: str | None) -> Callable[..., tuple[Array, Array]]:
    def evaluate(
        examples: Examples, codes: Array, prices: Array, tolerance: Array, wanted: Array
    ) -> tuple[Array, Array]:
        xp, mass = namespace(examples, codes, prices, tolerance), examples.mass()

        def one(prices: Array, scores: Array, positive: Array, mass: Array | None = None) -> tuple:
            scores = scores if mass is None else xp.where(mass.astype(bool), scores, -np.inf)
            rows = stop_gradient((scores, positive, mass))
            cuts = cheapest_cuts(equal)(*rows, codes, prices, tolerance, wanted)
            below = xp.where(cuts.calls_all, -np.inf, take(scores, cuts.below))
            thresholds = midway(below, take(scores, cuts.above))
            return xp.where(cuts.is_empty, np.nan, thresholds), cuts.has_no_rate

        rows = [each for each in (examples.scores, examples.positive, mass) if each is not None]
        signature = "(p)" + ",(n)" * len(rows) + "->(k),(k)"
        thresholds, has_no_rate = xp.vectorize(one, signature=signature)(prices, *rows)
        valid = examples.valid & ~has_no_rate.any(axis=-1)
        return xp.where(valid[..., None], thresholds, np.nan), has_no_rate

    return evaluate
