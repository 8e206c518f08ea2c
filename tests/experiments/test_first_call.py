from experiments.first_call.calls import RACES, table
from experiments.first_call.timing import contenders
from jaxclf import decisions, factorisation, metrics, scorers, uncertainty


def test_every_fit_metric_and_interval_is_timed():
    fits = scorers.__all__ + decisions.__all__ + factorisation.__all__
    public = {name for name in fits if name.startswith("fit_")}
    public |= {name for name in metrics.__all__ + uncertainty.__all__ if name.islower()}
    assert public - {name.split(",")[0] for name in RACES} == {"compare"}  # It takes no rows.


def test_a_call_and_its_peer_do_the_same_work():
    calls, rows = contenders("fit_knn"), table("mixed", 200)
    assert (calls["estimator"](*rows).round(3) == calls[0](*rows).round(3)).all()
