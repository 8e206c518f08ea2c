"""What the networks see of a table: normal scores, and an indicator for each level."""

import dataclasses
import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import default_float, fetch, namespace, to_device
from jaxclf._core.base import Array
from jaxclf.gan._tables._marginals import Marginals, marginals_of
from jaxclf.gan._units import sample_dtype

_SHARPNESS = 3.0
"""A level's log-odds are this many times the generator's output."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TableUnits:
    """A row is numbers, with NaN for a gap, and then the codes of levels.

    The networks see the numbers' scores, and then a set of indicators for each code. Each number
    that may have gaps has a further set, of two: present and missing. Its score is 0 in a gap.
    """

    marginals: Marginals | None
    """None if there are no numbers."""
    levels: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    """How many each column of codes has."""
    gapped: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    dtype: str = dataclasses.field(metadata={"static": True})

    @property
    def sets(self) -> tuple[int, ...]:
        return self.levels + (2,) * len(self.gapped)

    def scaled(self, x: Array) -> Array:
        xp, x = namespace(x), x.astype(float)
        scores, codes = xp.split(x, [x.shape[1] - len(self.levels)], axis=1)
        scores = scores if self.marginals is None else self._beside(x).scores(scores)
        gaps = xp.isnan(scores[:, np.array(self.gapped, int)]).astype(codes.dtype)
        return self._joined(scores, xp.concatenate([codes, gaps], axis=1))

    def level_noise(self, key: chex.PRNGKey, n: int, width: int) -> jax.Array:
        """Added to the generator's output, it makes each set's largest a draw from its softmax."""
        noise = jax.random.gumbel(key, (n, sum(self.sets)), default_float()) / _SHARPNESS
        return jnp.pad(noise, [(0, 0), (width - sum(self.sets), 0)])

    def clipped(self, output: jax.Array) -> jax.Array:
        """What the discriminator sees of the generator's output."""
        scores, logits = self._split(output.astype(default_float()))
        scores = scores if self.marginals is None else self.marginals.clipped(scores)
        return jnp.asarray(self._joined(scores, logits.argmax(axis=2)))

    def softened(self, output: jax.Array) -> jax.Array:
        """The same, with each level's probability in place of its indicator."""
        logits = self._split(output.astype(default_float()))[1]
        chances = jax.nn.softmax(_SHARPNESS * logits).reshape(len(output), -1)
        scores = self._split(self.clipped(output))[0]
        return jnp.concatenate([scores, chances[:, np.flatnonzero(_slots(self.sets) >= 0)]], axis=1)

    def restored(self, output: Array) -> Array:
        """Rows of floats: NumPy's, with all their digits, if the output is."""
        xp, (scores, logits) = namespace(output), self._split(output)
        codes = logits.argmax(axis=2)
        if self.marginals is not None:
            numbers = self._beside(output).restored(scores)
            scores = self._in_gaps(numbers, codes, np.nan)
        return xp.concatenate([scores, codes[:, : len(self.levels)].astype(scores.dtype)], axis=1)

    def matched(self, output: Array) -> "TableUnits":
        """These units, for a generator that gives this output."""
        if self.marginals is None:
            return self
        scores, logits = self._split(output)
        marginals = self._beside(output).matched(
            self._in_gaps(scores, logits.argmax(axis=2), np.nan)
        )
        return dataclasses.replace(self, marginals=to_device(marginals))

    def _beside(self, array: Array) -> Any:
        """The marginals, on the host if the array is."""
        return fetch(self.marginals) if namespace(array) is np else self.marginals

    def _split(self, output: Array) -> tuple[Array, Array]:
        """The scores, and `(n, sets, levels)` outputs for the indicators."""
        xp, slots = namespace(output), _slots(self.sets)
        first = output.shape[1] - sum(self.sets)
        return output[:, :first], xp.where(slots[None] >= 0, output[:, first + slots], -np.inf)

    def _joined(self, scores: Array, codes: Array) -> Array:
        xp, (owner, level) = namespace(scores), np.nonzero(_slots(self.sets) >= 0)
        indicators = codes[:, owner] == level.astype(codes.dtype)[None]
        parts = self._in_gaps(scores, codes, 0), indicators
        return xp.concatenate([part.astype(default_float()) for part in parts], axis=1)

    def _in_gaps(self, numbers: Array, codes: Array, fill: float) -> Array:
        if not self.gapped:
            return numbers
        flags = np.zeros(numbers.shape[1], int)
        flags[list(self.gapped)] = len(self.levels) + np.arange(len(self.gapped))
        gapped = np.isin(np.arange(numbers.shape[1]), self.gapped)
        return namespace(numbers).where(gapped[None] & (codes[:, flags] == 1), fill, numbers)


@functools.cache
def _slots(sets: tuple[int, ...]) -> np.ndarray:
    """`(sets, levels)`: each indicator's place among them all, and -1 past a set's last."""
    sizes, levels = np.array(sets, int)[:, None], np.arange(max(sets, default=1))
    return np.where(levels < sizes, sizes.cumsum(axis=0) - sizes + levels, -1)


def table_units(x: Array, levels: tuple[int, ...] = (), gapped: tuple[int, ...] = ()) -> TableUnits:
    numbers = x[:, : x.shape[1] - len(levels)].astype(float)
    summarise = marginals_of if namespace(x) is np else jax.jit(marginals_of)
    return TableUnits(
        marginals=to_device(summarise(numbers)) if numbers.size else None,
        levels=levels,
        gapped=gapped,
        dtype=sample_dtype(x),
    )
