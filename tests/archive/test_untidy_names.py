"""Encoders and ids that commit ebbb403 learnt from untidy text keep their columns and numbers."""

import pandas as pd
import pytest

import jaxclf
from tests.archive.second_release import FOLDER
from tests.support import assert_close

PATH = FOLDER / "untidy.safetensors"
SAVED, RECORD = jaxclf.load(PATH), jaxclf.load_metadata(PATH)
FRAME = pd.DataFrame(RECORD["frame"])


@pytest.mark.parametrize("name", ["plain", "pooling", "scaled"])
def test_a_model_gives_its_recorded_scores_and_reads_tidy_levels(name):
    model = SAVED[name]
    assert_close(model(FRAME).tolist(), RECORD["scores"][name], 1e-5)
    assert_close(model(FRAME.assign(job=FRAME.job.str.strip())), model(FRAME))


def test_a_new_level_gets_the_mean_if_the_file_can_tell_it_and_is_else_refused():
    new = FRAME.assign(job="pilot")
    assert_close(sum(SAVED["scaled"](new).tolist()), sum(RECORD["scores"]["scaled"]), 1e-4)
    with pytest.raises(ValueError, match=r"fit again with `encoder=Encoder\(frame, min_count=2\)`"):
        SAVED["pooling"](new)


def test_ids_that_now_would_be_one_keep_their_numbers():
    ids = ["", " al", " bo", "Al", "al"]
    assert SAVED["ids"].ids.tolist() == ids
    assert SAVED["ids"].encode([*ids, "bo"]).tolist() == [0, 1, 2, 3, 4, 2]
