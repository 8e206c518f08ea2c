import sys

import pytest

from experiments.benchmarks import harness
from experiments.benchmarks.harness import Job, Peer, measure
from experiments.gpu import census, report

PROGRAM = """
%fused (a: f64[2]) -> f64[2] {
  ROOT %s = f64[2]{0} sort(%a), dimensions={0}
}
%body (a: f32[2]) -> f32[2] {
  %b = f32[2]{0} fusion(%a), kind=kLoop, calls=%fused
  ROOT %c = (f32[2]{0}) copy(%b)
}
%short (a: f32[2]) -> f32[2] {
  ROOT %p = f32[2]{0} parameter(0)
}
ENTRY %main (a: f32[2]) -> f32[2] {
  %w = f32[2]{0} while(%a), condition=%short, body=%body, {"known_trip_count":{"n":"7"}}
  %v = f32[2]{0} while(%w), condition=%short, body=%body
  ROOT %r = f32[2]{0} conditional(%v), branch_computations={%short, %body}
}
"""


def test_the_census_counts_known_trips_and_the_longest_branch():
    assert census.count_kernels(PROGRAM) == {"launches": 18, "slow sorts": 3, "float64": 3}


@pytest.mark.ci
def test_the_report_names_the_device_and_keeps_what_a_stopped_part_wrote(tmp_path, monkeypatch):
    slow = "timeit", "-s", "import time; print('first row')", "time.sleep(60)"
    parts = {"good": ["platform"], "bad": ["no_such_module"], "slow": slow}
    monkeypatch.setattr(report, "PARTS", list(parts))
    monkeypatch.setattr(report, "SECONDS", 1.5)
    monkeypatch.setattr(report, "command_of", lambda part, rehearse: parts[part])
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setenv("TQDM_DISABLE", "1")
    monkeypatch.setattr(sys, "argv", ["report", "--folder", str(tmp_path), "--rehearse"])
    with pytest.raises(SystemExit, match="did not pass: bad, slow"):
        report.main()
    text = (tmp_path / "rehearsal-on-cpu" / "report.md").read_text()
    assert text.startswith("# Rehearsal on cpu\n\njax 0.")
    for expected in "good: Passed.", "bad: FAILED.", "first row\n\nslow: STOPPED":
        assert expected in text


def test_a_peer_that_fails_takes_no_other_with_it():
    peers = Peer("broken", "sys", lambda: 1 / 0), Peer("absent", "no_such_module", int)
    found = measure(Job(lambda: 1, (*peers, Peer("good", "sys", lambda: 1))), once=True)["peers"]
    assert found["broken"].startswith("FAILED with ZeroDivisionError")
    assert (found["absent"], found["good"]["agrees"]) == ("missing", True)


def test_rounds_count_from_a_late_compilation(monkeypatch):
    seconds, compilations = iter([0.5, 0.5, 0.5, 2.25, *[0.25] * 40]), []

    def timed(run):
        took = next(seconds)
        compilations.extend(["compiled"] * (took > 2))
        return took, run()

    monkeypatch.setattr(harness, "timed", timed)
    monkeypatch.setattr(harness, "compilations_from_now", lambda: compilations)
    result = measure(Job(lambda: 1))
    assert (result["seconds"], result["compile_seconds"]) == (0.25, 2.75)
