"""Numbers and dates that were read as text, and would each get an indicator."""

import re
from collections.abc import Iterable

DATE_FIX = (
    "Turn it into numbers, such as days since a start, or into levels, such as the month's name."
)

_MANY = 10
_SIGN = r"[-+\u2212]?"
_CURRENCY = r"(?:[a-z]{0,2}[$€£¥₹₩]|eur|usd|gbp|chf)"
_DIGITS = r"(?:\d+(?:[,.'\u2019 ]\d{2,3})*(?:[,.]\d*)?|[,.]\d+)(?:e[-+]?\d+)?"
_NUMBER = rf"['(]?{_SIGN}(?:{_CURRENCY} ?)?{_SIGN}{_DIGITS}(?: ?(?:%|{_CURRENCY})|-)?\)?"
_MEASURE = rf"{_NUMBER}(?: (?:[^\W\d]|[°/]){{1,5}})?|\d+(?::\d\d)+(?: ?[ap]m)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    rf"|\d\d?\.?[- ]?{_MONTH}[- ]?\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})([T ]\d.*)?"
)
_GAP_MARKS = {"?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "null", r"\n"}


def refuse_disguised(name: str, counts: dict) -> None:
    """`counts` has the rows of each level of a column of text."""
    texts = {text: count for text, count in counts.items() if text.lower() not in _GAP_MARKS}
    dates = _matching(_DATE, texts)
    if dates and (len(dates) == len(texts) or _prevail(dates, texts)):
        raise ValueError(f"Column {name!r} holds dates as text, such as {dates[0]!r}. {DATE_FIX}")
    numbers = _matching(_MEASURE, texts)
    if numbers and (len(_matching(_NUMBER, numbers)) == len(texts) or _prevail(numbers, texts)):
        raise ValueError(_about_numbers(name, numbers, sorted(counts.keys() - set(numbers))))


def _prevail(some: list[str], counts: dict[str, int]) -> bool:
    """Whether they are many, or fill most rows. A few, as in "1", "2" and "3+", are good levels."""
    most = 2 * sum(counts[text] for text in some) > sum(counts.values())
    return len(counts) >= _MANY and (len(some) >= _MANY or most)


def _matching(pattern: str, texts: Iterable[str]) -> list[str]:
    return list(filter(re.compile(pattern, re.IGNORECASE).fullmatch, texts))


def _about_numbers(name: str, numbers: list[str], others: list[str]) -> str:
    longest = max(numbers, key=len)
    message = f"Column {name!r} holds numbers stored as text, such as {longest!r}"
    if others:
        message += f", beside {others[0]!r}. Convert it to numbers, and such cells to missing ones."
    else:
        message += ". Convert it to numbers."
    # Converters take "5.500" for 5.5, and "5,50" for a missing value, unless they are told.
    if any("," in number for number in numbers):
        message += (
            ' First take out any marks between thousands, and then turn a decimal comma into ".".'
        )
    message += " Leave out spaces, symbols and units, but keep each sign."
    return f"{message} If they are codes, make the column categorical."
