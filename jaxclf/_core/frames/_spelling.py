"""When two spellings are one name, be it a level's or an id."""

import functools
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

_INVISIBLE = "\0\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"
_LIGATURES, _OTHER_WIDTHS = range(0xFB00, 0xFB07), range(0xFF01, 0xFFEF)
# NFKC as a whole would make 10² and 102 one name.
_PLAIN = dict.fromkeys(map(ord, _INVISIBLE), "") | {
    code: unicodedata.normalize("NFKC", chr(code)) for code in (*_LIGATURES, *_OTHER_WIDTHS)
}
_TYPESET = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")


def tidy(value: Any) -> Any:
    """Text without stray spaces and in one Unicode form. Other values stay as they are."""
    if not isinstance(value, str):
        return value
    if not value.isascii() or "\0" in value:
        value = unicodedata.normalize("NFC", value.translate(_PLAIN))
    return " ".join(value.split())


def folded(value: Any) -> Any:
    """Also without letter case, a word processor's punctuation, or a closing full stop."""
    if not isinstance(value, str):
        return value
    if not value.isascii():
        plain = unicodedata.normalize("NFKC", value).translate(_TYPESET)
        # Turkish pairs its dotted and dotless i with other capitals than English does.
        value = plain.upper().casefold().replace("i\u0307", "i")
    text = tidy(value).lower()
    return text.removesuffix(".") or text


def find_twins(names: Iterable[Any]) -> tuple[Any, Any] | None:
    """Two of the names that are one when they are folded."""
    first: dict[Any, Any] = {}
    for name in names:
        if (key := folded(name)) in first:
            return first[key], name
        first[key] = name
    return None


class Spellings:
    """Known names, in which to look up a value however it is spelt."""

    def __init__(self, names: Sequence[Any]) -> None:
        self.names = names
        self._exact = {name: place for place, name in enumerate(names)}

    def matches(self, value: Any, *, any_case: bool = True) -> list[int]:
        """The places of the names that match most closely: none, one, or several that tie."""
        # A saved file may know names that are not tidy, even beside their tidy form.
        for spelling in value, tidy(value):
            if spelling in self._exact:
                return [self._exact[spelling]]
        found = self._tidy.get(tidy(value), [])
        return found if found or not any_case else self._folded.get(folded(value), [])

    @property
    def has_twins(self) -> bool:
        return len(self._folded) < len(self._tidy)

    @functools.cached_property
    def _tidy(self) -> dict[Any, list[int]]:
        return self._grouped(tidy)

    @functools.cached_property
    def _folded(self) -> dict[Any, list[int]]:
        return self._grouped(folded)

    def _grouped(self, key: Callable[[Any], Any]) -> dict[Any, list[int]]:
        groups: dict[Any, list[int]] = {}
        for place, name in enumerate(self.names):
            groups.setdefault(key(name), []).append(place)
        return groups
