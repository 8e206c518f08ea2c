"""Log-odds for a share of a few rows."""

from jaxclf._core.base._faces import to_log_odds
from jaxclf._core.base._types import Array


def share_to_log_odds(share: Array, rows: Array | int) -> Array:
    """A pure group counts as if it held half a row more of each class, since few rows prove little.

    Shares within one row of 0 or 1 move part of that way, which keeps their order.
    """
    xp, one_row = share.__array_namespace__(), 1 / (rows + 1)
    return to_log_odds(xp.clip(share, (share + one_row) / 2, (share + 1 - one_row) / 2))
