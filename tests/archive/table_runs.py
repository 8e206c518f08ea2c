"""A run on a table with a long tail, a pile of zeros and whole numbers.

Both releases warped, walled and rounded such columns, and each wrote this run to its folder.
"""

import jax
import numpy as np

from jaxclf import gan

KEY = jax.random.key(0)
_WAVES = np.sin(np.arange(144).reshape(3, 48) ** 2)
SKEWED = np.column_stack(
    [np.exp(6 * _WAVES[0] ** 3), np.maximum(_WAVES[1], 0), np.round(9 * _WAVES[2])] * 3
)


def skewed_table(state=None):
    start = gan.init_gan(KEY, shape=9, latent=2, width=2)
    return gan.train_gan(KEY, start, SKEWED, steps=2, batch_size=4, state=state)
