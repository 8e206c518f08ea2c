"""A table that prints as text, and renders in a notebook."""

import dataclasses
import html
import math
from typing import Any

_TITLES = {"standard_error": "std. error", "p_value": "p"}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Summary:
    """What `summary` returns. Print it, or leave it as the last line of a notebook's cell.

    Attributes:
        columns: lists by name, of which the first names the rows.
        log_likelihood: without any penalty; NaN for a model that has none.
        aic: twice the number of parameters less twice the log-likelihood; NaN if penalised.
        notes: what a reader of the table must know.

    >>> import jaxclf
    >>> fit = jaxclf.scorers.fit_tree([1.0, 2.0], [0, 1], max_depth=1)
    >>> print(jaxclf.summary(fit, names=["dose"]))
    term  importance
    dose           1
    """

    columns: dict[str, list]
    log_likelihood: float
    aic: float
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, list]:
        """Copy the table out, in the form that `pandas.DataFrame` and `polars.DataFrame` take.

        Returns:
            A dict with a list for each column.

        >>> import jaxclf
        >>> fit = jaxclf.scorers.fit_tree([1.0, 2.0], [0, 1], max_depth=1)
        >>> jaxclf.summary(fit, names=["dose"]).to_dict()
        {'term': ['dose'], 'importance': [1.0]}
        """
        return {name: list(values) for name, values in self.columns.items()}

    def __repr__(self) -> str:
        padded: list[list[str]] = []
        for column in self._cells():
            pad, width = str.rjust if padded else str.ljust, max(map(len, column))
            padded.append([pad(text, width) for text in column])
        lines = ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]
        return "\n".join([*lines, "", *self._footer()]).rstrip()

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Any) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        head, *body = zip(*self._cells(), strict=True)
        rows = "".join(row("td", cells) for cells in body)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._footer())
        # These classes keep a notebook from reading dollar signs as mathematics.
        table = f"<table><thead>{row('th', head)}</thead><tbody>{rows}</tbody></table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'

    def _cells(self) -> list[list[str]]:
        """The columns that hold anything, each under its title."""
        texts = {name: [_text(name, v) for v in values] for name, values in self.columns.items()}
        first = next(iter(texts))
        return [
            [_TITLES.get(name, name.replace("_", " ")), *cells]
            for name, cells in texts.items()
            if name == first or any(cells)
        ]

    def _footer(self) -> list[str]:
        figures = {"Log-likelihood": self.log_likelihood, "AIC": self.aic}
        line = ", ".join(f"{k} {v:.3f}" for k, v in figures.items() if not math.isnan(v))
        return [f"{line}."] * bool(line) + list(self.notes)


def _text(column: str, value: Any) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else repr(value)[1:-1]
    if math.isnan(value):
        return ""
    if column == "p_value":
        return "<1e-16" if value < 1e-16 else f"{value:.2g}"
    return f"{value:.2f}" if column == "z" else f"{value:.5g}"
