"""Rows that divide evenly among devices."""

from typing import Any

import numpy as np
from jaxtyping import Shaped

from jaxclf._core.backend import namespace, on_mesh
from jaxclf._core.base import Array, PerRow, Stacked
from jaxclf._core.inputs import as_array, check_count, paired


@paired
@on_mesh
def pad_rows(
    *arrays: Stacked, multiple: int, where: PerRow | None = None
) -> tuple[Shaped[Array, "padded ..."], ...]:
    """Lengthen the first axis of each array to a multiple, and add a mask of the real rows.

    The new rows repeat the last one, so they are valid input to a model as well.

    Args:
        arrays: each `(n, ...)`, such as `x, labels`.
        multiple: what the new length must be a multiple of, such as the number of devices.
        where: `(n,)`, a mask of your own, which the new mask then includes. None keeps all real
            rows.

    Returns:
        A tuple of the padded arrays and, last, the mask to pass on as `where=`.

    Raises:
        ValueError: if the arrays are empty or differ in length, or `multiple` is not a whole number
            above 0.

    >>> import jaxclf
    >>> scores, labels, where = jaxclf.pad_rows([0.1, 0.7, 0.4], [0, 1, 0], multiple=2)
    >>> print(scores, labels, where)
    [0.1 0.7 0.4 0.4] [0 1 0 0] [ True  True  True False]
    """
    given = [as_array(f"arrays[{index}]", array) for index, array in enumerate(arrays)]
    masks = [] if where is None else [as_array("where", where)]
    lengths = {array.shape[:1] for array in given + masks}
    if len(lengths) != 1 or lengths & {(), (0,)} or not given:
        shapes = [array.shape for array in given + masks]
        raise ValueError(f"The arrays must have one number of rows, but have shapes {shapes}.")
    rows = len(given[0])
    more = -rows % check_count(
        "multiple", multiple, most=2**20, each=sum(a.size for a in given) // rows
    )

    def padded(array: Array, mode: str) -> Any:
        return namespace(array).pad(array, [(0, more)] + [(0, 0)] * (array.ndim - 1), mode)

    mask = padded(masks[0] if masks else np.ones(rows, bool), "constant")
    return *(padded(array, "edge") for array in given), mask
