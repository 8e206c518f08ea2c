"""A loss of linear scores plus an elastic-net penalty, as the solvers take it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jaxclf._core.backend import namespace, totals
from jaxclf._core.base import Array
from jaxclf._core.design import Design
from jaxclf._core.solver._newton import Terms


class Curvature(NamedTuple):
    """A loss's Hessian in the scores."""

    diagonal: Array
    times: Callable[[Array], Array] | None = None
    """Its product with a vector, if it may be more than `diagonal`, which is then an estimate."""


class ScoreLoss(Protocol):
    """A pytree that gives the summed loss of all the rows' scores."""

    @property
    def pointwise(self) -> bool:
        """Whether its Hessian is diagonal. If not, its `Terms` have no curvature."""

    @property
    def smoothing(self) -> Array | None:
        """The width of its rounded kinks, if it has any."""

    def terms(self, scores: Array) -> Terms: ...

    def curvature(self, scores: Array, terms: Terms) -> Curvature: ...

    def total(self, scores: Array) -> Array:
        """The value alone, in a form that autodiff gets right."""


class Problem(NamedTuple):
    design: Design
    loss: ScoreLoss
    l2: Array
    l1: Array | None = None
    offset: Array | None = None
    unbounded: Callable[[Array, Any], Array] | None = None
    """Whether the objective falls for ever along a step from the given scores."""

    def scores(self, theta: Array) -> Array:
        scores = self.design.scores(theta)
        return scores if self.offset is None else scores + self.offset

    def is_free(self) -> Array:
        """Which parameters have no penalty."""
        return (self.l2 == 0) if self.l1 is None else (self.l2 == 0) & (self.l1 == 0)

    def penalty(self, theta: Array) -> Array:
        xp = namespace(theta)
        lasso = 0 * theta if self.l1 is None else self.l1 * xp.sign(theta) * theta
        return xp.add(*totals(self.l2 * theta * theta / 2, lasso))
