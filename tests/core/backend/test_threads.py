import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from jaxclf._core.backend import program


def fewest_threads():
    return min(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")


def test_small_work_takes_one_thread_and_gives_the_others_back():
    seen = []

    @program()
    def work(x):
        if x.ndim:
            work(x[0])
        seen.append(fewest_threads())
        if x.size == 3:
            raise KeyboardInterrupt

    with threadpool_limits(2, "blas"):
        work(np.zeros(2**23, bool))
        with pytest.raises(KeyboardInterrupt):
            work(np.zeros(3))
        assert [*seen, fewest_threads()] == [1, 2, 1, 1, 2]
