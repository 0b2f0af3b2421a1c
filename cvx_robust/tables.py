"""Reports that print as a table, in a terminal and in a notebook."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class Table:
    """A title, cells of text under a header, and notes. The first column is aligned left."""

    title: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        grid = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in grid
        ]
        rule = "-" * (sum(widths) + 2 * len(widths) - 2)
        return "\n".join([*self.title, "", lines[0], rule, *lines[1:], rule, *self.notes])

    __repr__ = __str__

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def _repr_html_(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            sides = ["left", *["right"] * (len(cells) - 1)]
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
                    for cell, side in zip(cells, sides, strict=True)
                )
            )

        title, notes = ("<br>".join(map(html.escape, part)) for part in (self.title, self.notes))
        body = "".join(line(row, "td") for row in self.rows)
        head = line(self.header, "th")
        return (
            f"<p><b>{title}</b></p><table><thead>{head}</thead><tbody>{body}</tbody></table>"
            f"<p>{notes}</p>"
        )


class Tabular:
    """Something that shows itself as the `Table` from its `report` method."""

    def report(self) -> Table:
        """The report."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.report())

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


def number_text(value: float, form: str) -> str:
    """A cell for a number, which is a dash if that is not finite."""
    return format(value + 0.0, form) if math.isfinite(value) else "-"


def pvalue_text(value: float) -> str:
    """A cell for a p-value."""
    return "<1e-16" if value < 1e-16 else number_text(value, ".2g")


def setting_text(name: str, value: Any) -> str:
    """A few words for an option of a fit."""
    if isinstance(value, list) and len(set(value[1:])) == 1:  # one penalty, but for the intercept
        value = float(value[1])
    if (
        isinstance(value, list | tuple)
        or getattr(value, "ndim", 0) > 0
        or name in ("constraints", "penalty")
    ):
        return f"with {name}"
    return f"{name} {value:.6g}" if isinstance(value, float) else f"{name} {value}"


def plain_types(value: Any) -> Any:
    """A report in the types of strict JSON, with None for a number that is not finite."""
    if hasattr(value, "tolist"):  # from NumPy
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_types(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
