import json
import os
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from jax.tree_util import Partial

import jaxclf
from jaxclf import load, load_metadata, save
from jaxclf.factorisation import IdMap
from jaxclf.scorers import Linear

MODEL = Linear(coef=np.float32([1, 2]), intercept=np.float64(1e9 + 0.25))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def again(path, tree, **options):
    save(path, tree)
    return load(path, **options)


def rewrite(path, change):
    with safetensors.safe_open(path, framework="numpy") as file:
        header = file.metadata()
    safetensors.numpy.save_file(safetensors.numpy.load(path.read_bytes()), path, change(header))


def test_things_that_belong_together_travel_together(path):
    plain = {"threshold": -np.inf, 3: (None, [True, "é", 2**80, 0.1]), ("a", 1): {}, "3": ()}
    save(str(path), {"model": MODEL, "ids": IdMap([2**62, 5]), "plain": plain}, metadata={"a": [1]})
    found = load(path)
    assert list(found) == ["model", "ids", "plain"]
    assert found["plain"] == plain
    assert found["model"].intercept == 1e9 + 0.25
    assert found["ids"].decode([1]) == [2**62]
    assert load_metadata(path) == {"a": [1]}


@pytest.mark.parametrize(
    "dtype",
    [
        *(bool, np.uint8, np.int64, np.uint64, np.float16, np.float64, np.complex128, "U3"),
        *(jnp.bfloat16, jnp.float8_e4m3fn, jnp.int4, "datetime64[s]"),
    ],
)
def test_every_dtype_and_layout_comes_back(path, dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    tree = [array, array.T, array[::-1, ::2], array[:0], array[0, 1], array[1, 1, ...]]
    for found, given in zip(again(path, tree), tree, strict=True):
        assert (type(found), found.dtype, found.shape) == (type(given), given.dtype, given.shape)
        assert found.tobytes() == given.tobytes()


def test_jax_arrays_and_keys_come_back_as_they_were(path):
    keys = jax.random.split(jax.random.key(7, impl="rbg"))
    with jax.enable_x64(True):
        wide = jnp.array(1 + 2.0**-40)
    half, found_keys, found_wide = again(path, [jnp.bfloat16([1.5]), keys, wide])
    assert isinstance(half, jax.Array)
    assert (half.dtype, half.tolist()) == (jnp.bfloat16, [1.5])
    assert (found_keys == keys).all()
    assert found_wide == 1 + 2.0**-40


def test_names_that_collide_stay_apart(path):
    found = again(path, {"a/b": np.ones(1), "a": {"b": np.zeros(1)}})
    assert (found["a/b"], found["a"]["b"]) == (1, 0)


def test_a_users_own_types_need_like(path):
    def tree(value, size=2):
        params = {"w": np.full(size, value, np.float32)}
        return {"net": Partial(lambda p, x: p["w"] @ x, params), "opt": optax.adam(1).init(params)}

    found = again(path, tree(3), like=tree(0))
    assert found["net"](np.ones(2)) == 6
    assert jax.tree.structure(found["opt"]) == jax.tree.structure(tree(0)["opt"])
    with pytest.raises(ValueError, match=r"Partial.*`like=`"):
        load(path)
    with pytest.raises(ValueError, match=r"`like` has shape \(5,\)"):
        load(path, like=tree(0, size=5))
    with pytest.raises(ValueError, match="`like` has 'other'"):
        load(path, like=tree(0) | {"other": 1})
    with pytest.raises(ValueError, match="`like` has a ScaleByAdamState"):
        load(path, like={"net": tree(0)["opt"][0]})


@pytest.mark.parametrize(
    ("tree", "options", "message"),
    [
        ({"f": len}, {}, "tree/f is a builtin"),
        (np.array([{}]), {}, "holds objects"),
        (MODEL, {"metadata": {"a": np.ones(1)}}, "must be JSON"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, tree, options, message):
    save(path, 1)
    with pytest.raises(ValueError, match=message):
        save(path, tree, **options)
    assert (load(path), os.listdir(path.parent)) == (1, [path.name])


@pytest.mark.ci
def test_a_full_disk_and_a_kill_leave_the_old_file(path):
    save(path, "old")
    program = f"""
import os, resource, signal, numpy, jaxclf
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try:
    jaxclf.save({str(path)!r}, numpy.ones(10_000))
except OSError as error:
    print(error.filename, os.listdir({str(path.parent)!r}), flush=True)
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
jaxclf.save({str(path)!r}, "new")
"""
    done = subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, f"{path} {[path.name]}\n")
    assert load(path) == "old"


def test_no_cut_or_changed_byte_goes_unnoticed(path):
    save(path, MODEL, metadata="note")
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=path.name):
                load(path)


def test_foreign_and_newer_files_are_named_as_such(path):
    for contents in b"x,y\n1,2\n", (2**62).to_bytes(8, "little") + b"{}":
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="not a jaxclf file"):
            load(path)
    safetensors.numpy.save_file({"w": np.ones(1)}, path)
    with pytest.raises(ValueError, match="did not write it"):
        load(path)
    save(path, MODEL)
    rewrite(path, lambda header: header | {"jaxclf_format": "2"})
    with pytest.raises(ValueError, match="Upgrade jaxclf"):
        load(path)
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))


def test_a_file_cannot_name_a_type_to_import(path):
    def change(header):
        header["tree"] = json.dumps({"type": "collections.OrderedDict", "children": []})
        return header | {"sha256": jaxclf._archive._file._digest(header, {})}

    save(path, None)
    rewrite(path, change)
    with pytest.raises(ValueError, match="does not know"):
        load(path)
