import pytest

from jaxclf.factorisation._responses import _layout


@pytest.fixture(scope="module", params=["dense if nearly full", "grouped"])
def layout(request):
    """The reference tables have a response for each cell, so left alone they would all be dense."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "grouped":
            patch.setattr(_layout, "_CELLS_PER_RESPONSE", 0)
        yield
