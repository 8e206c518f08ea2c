from collections.abc import Iterator

import pytest
from matplotlib import pyplot


@pytest.fixture(autouse=True)
def close_figures() -> Iterator[None]:
    """The tutorials leave their figures open, and pyplot warns once there are twenty."""
    yield
    pyplot.close("all")
