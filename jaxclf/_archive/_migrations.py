"""What to put in the fields that an older file lacks."""

from typing import Any

import numpy as np

from jaxclf._core.backend import namespace
from jaxclf._core.base import Reason


def with_new_fields(tag: str, fields: dict[str, Any]) -> dict[str, Any]:
    if tag == "Fit" and "reason" not in fields:
        converged = fields["converged"]
        reason = np.where(converged, Reason.CONVERGED, Reason.UNKNOWN).astype(np.int32)
        return fields | {"reason": namespace(converged).asarray(reason)}
    if tag == "IdMap":  # Its ids stand in the order of their indices.
        return fields | {"sort": False}
    return fields
