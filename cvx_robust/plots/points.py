"""Scatter plots in which neither a million rows nor a value of 1e30 hides anything."""

from typing import Any

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices, Mask
from cvx_robust.plots.style import BLUE, VERMILION

Range = tuple[float, float]

_DRAWN_IN_FULL = 10_000
_CELLS = 300  # along each axis: finer than a marker, so thinning leaves the outline as it was
_REACH = 5.0  # how far a flagged row may stretch an axis, in ranges of the other rows


def scatter(
    ax: Any, x: Floats, y: Floats, flagged: Mask, shown: tuple[float, ...] = ()
) -> tuple[Range, Range]:
    """Draw the rows, and return the ranges of x and y that they take up.

    A flagged row that would flatten the rest becomes an arrowhead at the edge. The range of y
    includes the values `shown`.
    """
    ranges = _range(x, flagged, ()), _range(y, flagged, shown)
    ax.update_datalim(np.transpose(ranges))
    near_x, near_y = x.clip(*ranges[0]), y.clip(*ranges[1])
    is_many = len(x) > _DRAWN_IN_FULL

    def draw(rows: Mask, marker: str, colour: str, size: float, label: str | None) -> None:
        across, up = near_x[rows], near_y[rows]
        if len(across) > _DRAWN_IN_FULL:
            kept = one_of_each(cell_of(across, ranges[0]) * (_CELLS + 1) + cell_of(up, ranges[1]))
            across, up = across[kept], up[kept]
        style = {"marker": marker, "markersize": size, "color": colour, "linestyle": "none"}
        ax.plot(across, up, label=label, rasterized=is_many, **style)

    def counted(rows: Mask, what: str) -> str:
        return f"{np.count_nonzero(rows):,} {what}"

    size = 4.0 if len(x) <= 300 else 1.2 if is_many else 2.0
    draw(~flagged, "o", BLUE, size, counted(~flagged, "not flagged"))
    is_off = (near_x != x) | (near_y != y)
    if flagged.any():
        draw(flagged & ~is_off, "x", VERMILION, size + 2.5, counted(flagged, "flagged"))
    label: str | None = counted(is_off, "of them off the scale")
    for marker, rows in zip("^v><", (y > near_y, y < near_y, x > near_x, x < near_x), strict=True):
        if (rows := rows & is_off).any():
            draw(rows, marker, VERMILION, 6.0, label)
            is_off, label = is_off & ~rows, None
    return ranges


def cell_of(values: Floats, span: Range, n_cells: int = _CELLS) -> Indices:
    """The position of each value among equal parts of a range that holds them all."""
    return ((values - span[0]) / (span[1] - span[0] or 1.0) * n_cells).astype(np.intp)


def one_of_each(cells: Indices) -> Indices:
    """The position of one row from each occupied cell, in the order of the cells."""
    rows = np.full(cells.max(initial=0) + 1, -1)
    rows[cells] = np.arange(len(cells))
    return rows[rows >= 0]


def _range(values: Floats, flagged: Mask, shown: tuple[float, ...]) -> Range:
    usual = np.append(values if flagged.all() else values[~flagged], shown)
    low, high = usual.min(), usual.max()
    reach = _REACH * (high - low or abs(high) or 1.0)
    near = _within(values, low, high, reach)
    # Rows little farther than those shown cost little room, and a cluster stays whole.
    near = _within(values, near.min(), near.max(), np.ptp(near))
    margin = 0.15 * (np.ptp(near) or reach)  # parts the arrowheads from the rows within reach
    return (
        float(near.min() - margin * (values.min() < near.min())),
        float(near.max() + margin * (values.max() > near.max())),
    )


def _within(values: Floats, low: float, high: float, reach: float) -> Floats:
    return np.append(values[(low - reach <= values) & (values <= high + reach)], [low, high])
