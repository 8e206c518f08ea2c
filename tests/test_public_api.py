"""The public names change only on purpose. Run as a module, this rewrites their record."""

import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from typing import Protocol

import jaxclf

SNAPSHOT = Path(__file__).with_name("public_api.txt")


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


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in public_api()))
