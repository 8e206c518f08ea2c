"""What some of optax's optimisers ask of the loop that runs them."""

from jaxclf._core.loop._optax._labels import with_labels_as_data
from jaxclf._core.loop._optax._states import evaluation_weights, skips_bad_steps

__all__ = ["evaluation_weights", "skips_bad_steps", "with_labels_as_data"]
