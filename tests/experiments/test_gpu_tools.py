import sys

import pytest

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
def test_the_report_names_the_device_and_tells_of_failures(tmp_path, monkeypatch):
    parts = {"good": ("platform",), "bad": ("no_such_module",)}
    monkeypatch.setattr(report, "PARTS", parts)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setattr(sys, "argv", ["report", "--folder", str(tmp_path), "--allow-cpu"])
    with pytest.raises(SystemExit, match="did not pass: bad"):
        report.main()
    text = (tmp_path / "gpu-cpu" / "report.md").read_text()
    assert text.startswith("# jaxclf on cpu\n\n## good\n\nPassed.")
    assert "## bad\n\nFAILED." in text
