import contextlib
import json

import numpy as np
import pytest
import safetensors.numpy

import jaxclf
from jaxclf._archive import _file
from tests.archive.examples import SAVED

JUNK = None, -1, 1e99, "", "f4,(", "O", "Fit", "key", [], [[]], [[0, 0]], {}, {"type": "tuple"}


def places(node):
    for key in (
        range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    ):
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize("name", ["linear", "tree", "mlp", "results"])
def test_a_damaged_description_under_a_right_digest_gets_no_raw_error(name, tmp_path):
    header, tensors = _file._read(SAVED / f"{name}.safetensors")
    rng, path, refused = np.random.default_rng(0), tmp_path / "file", 0
    for _ in range(100):
        tree = json.loads(header["tree"])
        node, key = (spots := list(places(tree)))[rng.integers(len(spots))]
        node[key] = JUNK[rng.integers(len(JUNK))]
        changed = header | {"tree": json.dumps(tree)}
        safetensors.numpy.save_file(
            tensors, path, changed | {"sha256": _file._digest(changed, tensors)}
        )
        refused += 1
        with contextlib.suppress(ValueError):
            jaxclf.load(path)
            refused -= 1  # Such as a changed value, which is still a description.
    assert refused > 60


def test_random_damage_is_refused(tmp_path):
    whole, rng = (SAVED / "mlp.safetensors").read_bytes(), np.random.default_rng(0)
    for _ in range(200):
        start, junk = rng.integers(len(whole) - 40), rng.bytes(rng.integers(4, 40))
        (tmp_path / "file").write_bytes(
            whole[:start] + junk + whole[start + rng.choice([0, len(junk)]) :]
        )
        with pytest.raises(ValueError, match="file"):
            jaxclf.load(tmp_path / "file")


def test_a_refused_save_names_the_limit_and_leaves_the_old_file(tmp_path):
    jaxclf.save(path := tmp_path / "file", "old")
    for tree, metadata in (["a customer's long name"] * 1_500_000, None), (0, "x" * 101_000_000):
        with pytest.raises(ValueError, match=r"100 MB.*IdMap"):
            jaxclf.save(path, tree, metadata=metadata)
    (endless := []).append(endless)
    with pytest.raises(ValueError, match="holds itself"):
        jaxclf.save(path, endless)
    assert jaxclf.load(path) == "old"
    assert list(tmp_path.iterdir()) == [path]
