"""Writing a safetensors file atomically, and reading it back checked."""

import contextlib
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from jaxclf._archive._migrations import with_generators_as_saved
from jaxclf._archive._nodes import Tensors, check_size, decode, encode

FORMAT = 1
_VERSION = "jaxclf_format"


def save(path: str | os.PathLike, tree: Any, *, metadata: Any = None) -> None:
    """Write a model, a result, or any pytree of them to one safetensors file.

    The file appears whole or not at all: if writing fails, an older one at `path` is untouched.
    A kill may leave a hidden `.jaxclf-*.tmp` beside it. Saving holds a copy of the arrays in
    memory.

    Args:
        path: the file to write. By custom it ends in `.safetensors`.
        tree: what to save. Its leaves may be arrays, random keys, numbers, strings, None and
            `IdMap`.
        metadata: anything that `json` can write, for `load_metadata` to read. None stores nothing
            more.

    Returns:
        None.

    Raises:
        ValueError: if a leaf is traced or of another type, `metadata` is not JSON, or all but the
            arrays takes more than 100 MB as text, as two million strings do.
        OSError: if the file cannot be written.

    >>> import tempfile, jaxclf
    >>> model = jaxclf.scorers.fit_logistic([-1.0, 1.0], [0, 1]).model
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jaxclf.save(f"{folder}/model.safetensors", model)
    ...     print(jaxclf.load(f"{folder}/model.safetensors").predict([2.0]))
    [ True]
    """
    tensors: Tensors = {}
    try:
        header = {_VERSION: str(FORMAT), "metadata": _to_json(metadata)}
        header["tree"] = json.dumps(encode(tree, tensors))
    except RecursionError:
        raise ValueError("`tree` or `metadata` holds itself, or is nested too deeply.") from None
    check_size(len(json.dumps(header)) + sum(len(json.dumps(name)) + 150 for name in tensors))
    contents = safetensors.numpy.save(tensors, header | {"sha256": _digest(header, tensors)})

    path = Path(path).resolve()
    draft = path.with_name(f".jaxclf-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _to_json(metadata: Any) -> str:
    try:
        return json.dumps(metadata)
    except TypeError as error:
        raise ValueError(
            f"`metadata` must be JSON: {error}. Use `float(number)`, or put arrays in `tree`."
        ) from None


def load(path: str | os.PathLike, *, like: Any = None) -> Any:
    """Read what `save` wrote. A file cannot cause any code to be run or imported.

    Every dtype comes back intact, bfloat16 and random keys included. A 64-bit JAX array comes back
    as a NumPy array while x64 is off. The file's digest detects damage, but is no signature.

    Args:
        path: the file.
        like: a pytree of the same structure, whose values are ignored. None is enough unless the
            file holds types that are not jaxclf's, such as a `Partial` or a training state. An
            untrained `Network` will do for a trained one, whose calibration and column names come
            from the file.

    Returns:
        The pytree that was saved.

    Raises:
        ValueError: if the file is cut short, altered, foreign or newer, or `like` does not fit it.
        OSError: if the file cannot be opened.

    >>> import tempfile, jaxclf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jaxclf.save(f"{folder}/cut.safetensors", {"threshold": 0.25})
    ...     print(jaxclf.load(f"{folder}/cut.safetensors"))
    {'threshold': 0.25}
    """
    header, tensors = _read(path)
    with _blaming(path):
        node = json.loads(header["tree"])
        return decode(node, tensors, with_generators_as_saved(node, like))


def load_metadata(path: str | os.PathLike) -> Any:
    """Read the `metadata` that was given to `save`. The whole file is read and checked.

    Args:
        path: the file.

    Returns:
        The metadata as `json` reads it, or None if there was none.

    Raises:
        ValueError: if the file is cut short, altered, foreign or newer.
        OSError: if the file cannot be opened.

    >>> import tempfile, jaxclf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jaxclf.save(f"{folder}/cut.safetensors", 0.25, metadata={"data": "March"})
    ...     print(jaxclf.load_metadata(f"{folder}/cut.safetensors"))
    {'data': 'March'}
    """
    header, _ = _read(path)
    with _blaming(path):
        return json.loads(header["metadata"])


def _read(path: str | os.PathLike) -> tuple[dict[str, str], Tensors]:
    Path(path).open("rb").close()  # Python names a missing file or a folder better.
    safe_open: Any = safetensors.safe_open  # Older stubs have no `__enter__`.
    with _blaming(path), safe_open(path, framework="numpy") as file:
        header = file.metadata() or {}
        if _VERSION not in header:
            raise ValueError(f"{path} is a safetensors file, but `jaxclf.save` did not write it.")
        if header[_VERSION] != str(FORMAT):
            raise ValueError(
                f"{path} has format {header[_VERSION]}, and this jaxclf reads up to {FORMAT}. "
                "Upgrade jaxclf."
            )
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != _digest(header, tensors):
            raise ValueError(f"{path} was altered or damaged: its digest does not match.")
    return header, tensors


@contextlib.contextmanager
def _blaming(path: str | os.PathLike) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:  # What a file describes goes to many constructors.
        if type(error) is ValueError:
            raise
        raise ValueError(f"{path} is cut short, damaged or not a jaxclf file: {error}") from None


def _digest(header: dict[str, str], tensors: Tensors) -> str:
    names = sorted(tensors)
    layout = [[name, tensors[name].dtype.name, tensors[name].shape] for name in names]
    digest = hashlib.sha256(json.dumps([header["tree"], header["metadata"], layout]).encode())
    for name in names:
        digest.update(tensors[name].reshape(-1).view("u1").data)
    return digest.hexdigest()
