"""Each public docstring stands alone. These are the parts of that which can be counted."""

import inspect
import pkgutil
import re
from pathlib import Path
from typing import Protocol

import pytest

LINES = Path(__file__).with_name("public_api.txt").read_text().splitlines()
ELSEWHERE = re.compile(r"\bas for\b|\barguments\b[^.]*\bthose of\b|\bsame arguments\b", re.I)


def documented():
    """Our functions, classes and properties by name. An inherited method comes once."""
    found = {}
    for line in LINES:
        name = line.partition("(")[0]
        if " = " in line and "(" not in line:
            continue  # An enum lists its members itself.
        owner, _, member = name.rpartition(".")
        parent = pkgutil.resolve_name(owner)
        thing = getattr(parent, member) if inspect.isclass(parent) else pkgutil.resolve_name(name)
        if is_protocol(parent) or inspect.ismodule(thing) or re.match(r"set_\w+_request", member):
            continue  # A protocol describes its own call, and scikit-learn writes the requests.
        found.setdefault(thing, name)
    return {name: thing for thing, name in found.items()}


def is_protocol(thing):
    return inspect.isclass(thing) and Protocol in thing.__bases__


def parameters(thing):
    if is_protocol(thing):
        thing = thing.__call__
    elif inspect.isclass(thing) and not inspect.isfunction(thing.__init__):
        return {}
    found = inspect.signature(thing).parameters
    return {name: each for name, each in found.items() if name != "self"}


def docstring(thing):
    """Its own, where `inspect.getdoc` would take a base class's."""
    return inspect.cleandoc(thing.__doc__ or "")


def section(thing, title):
    found = re.search(rf"^{title}:\n((?: {{4}}.*\n?)+)", docstring(thing), re.M)
    return found[1] if found else ""


def entries(thing, title):
    groups = re.findall(r"^ {4}(\w+(?:, \w+)*): \S", section(thing, title), re.M)
    return [name for group in groups for name in group.split(", ")]


THINGS = documented()
CLASSES = [name for name, thing in THINGS.items() if inspect.isclass(thing)]
FUNCTIONS = [
    name
    for name, thing in THINGS.items()
    if inspect.isroutine(thing) and not name.endswith("__len__")
]
WITH_ARGUMENTS = [name for name in FUNCTIONS if parameters(THINGS[name])]


def test_every_kind_of_name_is_found():
    assert {"jaxclf.Fit", "jaxclf.Loss", "jaxclf.sklearn.LogisticRegression"} <= {*CLASSES}
    assert {"jaxclf.plot.roc", "jaxclf.training.Network.from_linen"} <= {*WITH_ARGUMENTS}
    assert "jaxclf.metrics.Confusion.f1" in THINGS


@pytest.mark.parametrize("name", CLASSES + FUNCTIONS)
def test_help_prints_type_aliases_by_name(name):
    thing = THINGS[name]
    if parameters(thing) or inspect.isroutine(thing):
        text = str(inspect.signature(thing.__call__ if is_protocol(thing) else thing))
        assert not re.search(r"SupportsArray|ForwardRef|Union\[", text)


def test_a_signature_reads_as_it_was_written():
    text = str(inspect.signature(THINGS["jaxclf.metrics.roc_auc"]))
    assert text.startswith("(scores: PerExample, labels: PerExample, *, ")
    assert text.endswith("where: PerExample | None = None) -> jaxtyping.Float[Array, '*batch']")


@pytest.mark.parametrize("name", THINGS)
def test_it_opens_with_one_line_and_sends_nobody_elsewhere(name):
    text = docstring(THINGS[name])
    assert re.match(r".+[.?](\n\n|$)", text)
    assert not ELSEWHERE.search(" ".join(text.split()))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_names_its_arguments_in_order_and_says_what_it_returns(name):
    thing = THINGS[name]
    assert entries(thing, "Args") == list(parameters(thing))
    assert section(thing, "Returns")


@pytest.mark.parametrize("name", WITH_ARGUMENTS)
def test_a_function_says_what_bad_input_gets(name):
    assert entries(THINGS[name], "Raises")


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_names_its_fields_or_arguments(name):
    thing = THINGS[name]
    wanted = getattr(thing, "__members__", None) or parameters(thing)
    assert sorted(entries(thing, "Args") + entries(thing, "Attributes")) == sorted(wanted)


@pytest.mark.parametrize("name", CLASSES + FUNCTIONS)
def test_there_is_an_example(name):
    assert "\n\n>>> " in docstring(THINGS[name])


@pytest.mark.parametrize("name", THINGS)
def test_no_colon_turns_a_sentence_into_a_type(name):
    """Napoleon reads `type: text` in the first line of a property and of `Returns:`."""
    thing = THINGS[name]
    text = docstring(thing) if isinstance(thing, property) else section(thing, "Returns")
    assert ":" not in re.sub(r"`[^`]*`", "", text.partition("\n")[0])


@pytest.mark.parametrize("name", CLASSES + FUNCTIONS)
def test_sections_stand_apart_and_hold_only_entries(name):
    thing = THINGS[name]
    assert not re.search(r"[^\n]\n[A-Z]\w+:\n", docstring(thing))
    for title in "Args", "Attributes", "Raises", "Warns":
        assert not re.search(r"^ {4}(?! |\w+(, \w+)*: )", section(thing, title), re.M)
