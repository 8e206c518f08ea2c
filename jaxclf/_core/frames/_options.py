"""An encoder's options, and the call that an error advises."""

import json
from typing import Any, NamedTuple

import numpy as np


class Options(NamedTuple):
    missing: str = "refuse"
    scale: bool = False
    drop_first: bool = True
    min_count: int = 1
    categorical: tuple[str, ...] = ()
    form: str = "indicators"

    def call(self, **changes: Any) -> str:
        """It keeps the other options, such as the `drop_first=False` of trees and k-NN."""
        options = self._asdict() | changes
        arguments = [
            f", {name}={json.dumps(value) if isinstance(value, str) else value}"
            for name, value in options.items()
            if value != self._field_defaults[name] and name != "form"
        ] + [", sparse=True"] * (options["form"] == "sparse")
        return f"`encoder=Encoder(frame{''.join(arguments)})`"

    def refusal_of_gaps(self, name: str, gaps: np.ndarray, checked: np.ndarray) -> ValueError:
        if checked.sum() > 1 and gaps[checked].all():
            return all_missing(name)
        return ValueError(
            f"Column {name!r} has a missing value in row {(gaps & checked).argmax()}. Fill it in "
            "(blank text is missing too), leave the row out, or fit with "
            f'{self.call(missing="median")}. A tree also takes `missing="keep"`.'
        )


def all_missing(name: str) -> ValueError:
    return ValueError(f"Column {name!r} is all missing. Fill it in, or fit without it.")
