"""The size of a response, for when the residuals have none."""

import numpy as np

from cvx_robust.arrays import Floats


def response_spread(y: Floats) -> float:
    """The least nonzero width that holds a quarter of the values; if all are equal, their size.

    It ignores an offset, and fill values in all but a quarter of the rows.
    """
    ranked, count = np.sort(y), len(y) // 4 + 1
    widths = ranked[count:] - ranked[:-count]
    return float(widths[widths > 0].min() if widths.any() else np.abs(y).max(initial=0.0))
