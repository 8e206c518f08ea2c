"""A pytest plugin that lists the tests by the programs that they compile.

make test TEST_OPTIONS="-p tests.programs"
"""

from collections import Counter

import jax
import pytest

LISTED = 40
_since_last_report, _programs, _compiling, _running = [], Counter(), Counter(), Counter()


def _note(event, seconds, **_):
    if event.endswith("backend_compile_duration"):
        _since_last_report.append(seconds)


def pytest_configure():
    jax.monitoring.register_event_duration_secs_listener(_note)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.compilations = _since_last_report.copy()  # A worker sends a report's attributes on.
    _since_last_report.clear()
    return report


def pytest_runtest_logreport(report):
    for name in "all", report.nodeid.partition("[")[0]:
        _programs[name] += len(report.compilations)
        _compiling[name] += sum(report.compilations)
        _running[name] += report.duration


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("programs, seconds compiling, seconds in all")
    for name, seconds in _compiling.most_common(LISTED):
        terminalreporter.line(f"{_programs[name]:5} {seconds:6.1f} {_running[name]:6.1f}  {name}")
