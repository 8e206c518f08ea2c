"""Programs written against a release keep working.

`public_api.txt` records today's names. `released_api.txt` is that record at the first release,
f035375, and no command rewrites it.
"""

import ast
import enum
import hashlib
import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from typing import Protocol

import pytest

import jaxclf

SNAPSHOT = Path(__file__).with_name("public_api.txt")
RELEASED = Path(__file__).with_name("released_api.txt")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(bare))


def describe(name, thing):
    if inspect.isfunction(thing):
        yield name + signature(thing)
    elif inspect.isclass(thing):
        is_protocol = Protocol in thing.__bases__
        yield name + (
            "" if issubclass(thing, Warning | enum.Enum) or is_protocol else signature(thing)
        )
        fields = getattr(thing, "__dataclass_fields__", ())
        ours = [base for base in thing.__mro__ if base.__module__.startswith("jaxclf")]
        for member in sorted({member for base in ours for member in vars(base)} - set(fields)):
            if not member.startswith("_") or member in ("__call__", "__add__", "__len__"):
                yield from describe(f"{name}.{member}", getattr(thing, member))
    else:
        yield f"{name} = {thing.value}" if isinstance(thing, enum.Enum) else name


def public_api():
    spaces = [each.name for each in pkgutil.iter_modules(jaxclf.__path__, "jaxclf.")]
    for space in ["jaxclf", *(name for name in spaces if "._" not in name)]:
        module = importlib.import_module(space)
        for name in sorted(module.__all__):
            yield from describe(f"{space}.{name}", getattr(module, name))


def test_names_signatures_defaults_and_fields_are_as_recorded():
    assert list(public_api()) == SNAPSHOT.read_text().splitlines()


def test_the_released_record_is_untouched():
    lines = "\n".join(RELEASED.read_text().splitlines())
    assert hashlib.sha256(lines.encode()).hexdigest().startswith("8a5d9e658ed9c44b")


def defaults(parameters):
    """The text of each parameter's default, or None; and which parameters go by position."""
    found = ast.parse(f"def f{parameters}: pass").body[0].args
    texts = [None] * (len(found.args) - len(found.defaults)) + found.defaults + found.kw_defaults
    names = [each.arg for each in found.args + found.kwonlyargs]
    pairs = zip(names, texts, strict=True)
    return {name: text and ast.unparse(text) for name, text in pairs}, names[: len(found.args)]


@pytest.mark.parametrize("line", RELEASED.read_text().splitlines())
def test_each_released_call_still_binds(line):
    name, bracket, rest = line.partition("(")
    thing = pkgutil.resolve_name(name)
    if not bracket:
        return
    (then, in_order), (now, _) = defaults(bracket + rest), defaults(signature(thing))
    assert all(now[name] == text for name, text in then.items() if text is not None)
    bind = inspect.signature(thing).bind
    bind(**{name: name for name, text in then.items() if text is None})
    bind(**then)
    by_name = {name: name for name in then if name not in in_order}
    assert bind(*in_order, **by_name).arguments == {name: name for name in then}


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in public_api()))
