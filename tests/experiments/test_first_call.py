import re

from experiments import timings
from experiments.first_call.calls import RACES, table
from experiments.first_call.survey import Result
from experiments.first_call.timing import Waits, contenders
from jaxclf import decisions, factorisation, metrics, scorers, uncertainty


def test_every_fit_metric_and_interval_is_timed():
    fits = scorers.__all__ + decisions.__all__ + factorisation.__all__
    public = {name for name in fits if name.startswith("fit_")}
    public |= {name for name in metrics.__all__ + uncertainty.__all__ if name.islower()}
    assert public - {name.split(",")[0] for name in RACES} == {"compare"}  # It takes no rows.


def test_a_call_and_its_peer_do_the_same_work():
    calls, rows = contenders("fit_knn"), table("mixed", 200)
    assert (calls["estimator"](*rows).round(3) == calls[0](*rows).round(3)).all()


def test_the_page_has_a_place_for_each_table_and_keeps_its_prose():
    page = before = timings.PAGE.read_text()
    for name in "machine", *timings.TABLES:
        page = timings.filled(timings.filled(page, name, ["old"]), name, ["| a |", "|---|"])
        assert f"<!-- {name} -->\n\n| a |\n|---|\n\n<!-- /{name} -->" in page
    prose = [re.sub(r"<!-- (\w+) -->.*?<!-- /\1 -->", "", p, flags=re.S) for p in (page, before)]
    assert prose[0] == prose[1]


def test_a_result_is_set_beside_the_fastest_peer_of_each_call():
    peers = [("a", Waits(6.0, False, 1.0)), ("b", Waits(3.0, False, 2.0))]
    result = Result("fit", 10, "eager", Waits(2.0, True, 4.0), peers)
    assert [result.versus(call) for call in ("first", "repeated")] == ["1.5x b", "0.25x a"]
    assert result._replace(peers=[]).versus("first") == ""
