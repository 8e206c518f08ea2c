"""The line from a model's scores to its log-odds."""

import dataclasses

import jax
import numpy as np

from jaxclf._core.backend import fetch, is_traced, namespace, without_compiling
from jaxclf._core.base import (
    Array,
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Calibration:
    """A model's log-odds are `slope * scores + intercept`."""

    slope: Array
    intercept: Array
    by_sign: Array
    """1 if default decisions go by the score's sign, and else 0. `grad` would refuse a bool."""
    per_label: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether these arrays go with the scores' last axis. If not, they go with a stack's."""

    def log_odds(self, scores: Array) -> Array:
        if not is_traced(self, scores):
            unknown = np.isnan(fetch(self.intercept)).all()
            if unknown and np.isfinite(fetch(scores)).any():
                raise ValueError(
                    "This model's scores are not log-odds, and no rows of both classes were kept "
                    "to calibrate them. Train it with `validation=`, give its scores to "
                    "`decisions.fit_platt`, or decide with `score_threshold=`."
                )
        return without_compiling(Calibration.applied, self, scores)

    def applied(self, scores: Array) -> Array:
        slope, intercept = (self._beside(scores, part) for part in (self.slope, self.intercept))
        return slope * scores.astype(slope.dtype) + intercept

    def decisions(self, scores: Array) -> Array:
        if is_traced(self) or not np.all(fetch(self.by_sign) > 0):
            return without_compiling(Calibration._either, self, scores, self.log_odds(scores))
        return without_compiling(lambda scores: scores > 0, scores)

    def _either(self, scores: Array, log_odds: Array) -> Array:
        by_sign = self._beside(scores, self.by_sign) > 0
        return namespace(by_sign, scores).where(by_sign, scores > 0, log_odds > 0)

    def _beside(self, scores: Array, part: Array) -> Array:
        ones = (1,) * (scores.ndim - part.ndim)
        return part.reshape(ones + part.shape if self.per_label else part.shape + ones)
