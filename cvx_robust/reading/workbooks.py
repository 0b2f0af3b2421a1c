"""The cells of a worksheet, as they are stored."""

import inspect
import io
import re
import zipfile
from typing import Any
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from cvx_robust.data.cells import leave_out
from cvx_robust.data.messages import Message, Wording


def sheet_cells(content: bytes, name: str | None) -> pd.DataFrame:
    """The named sheet, or the only visible one with a table. A merged cell fills its rows."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    if name is not None and name not in book.sheet_names:
        raise ValueError(f"it has no sheet {name!r}; its sheets are {book.sheet_names}")
    shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    for each in book.sheet_names:
        if not name and each not in shown:
            leave_out(f"sheet {each!r} is hidden")
    keywords = inspect.signature(book.get_sheet_by_name).parameters  # older ones always load them
    options: Any = {"load_merged_cells": True} if "load_merged_cells" in keywords else {}
    sheets = [book.get_sheet_by_name(each, **options) for each in ([name] if name else shown)]
    tables = [each for each in sheets if min(each.height, each.width) > 1]
    if len(tables) > 1:
        problem = f"it has tables on the sheets {[each.name for each in tables]}; choose one with "
        raise ValueError(Message(problem, Wording("the sheet option", "--sheet")))
    sheet = max(tables or sheets, key=lambda each: each.height)
    rows: Any = sheet.to_python(skip_empty_area=False)
    grid = pd.DataFrame([list(map(_tidy, row)) for row in rows], dtype=object)
    if b"opendocument" not in content[:100]:  # whose merged cells calamine does not know
        is_used = grid.notna().any(axis=1).to_numpy()  # other rows only make their cells taller
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
            if top < len(grid) and left < grid.shape[1]:
                grid.iloc[top + is_used[top : bottom + 1].nonzero()[0], left] = grid.iat[top, left]
    if content.startswith(b"PK"):
        _require_values(zipfile.ZipFile(io.BytesIO(content)), sheet.name)
    return grid


def _tidy(cell: Any) -> Any:
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
    return int(cell) if is_whole else None if cell == "" else cell


def _require_values(book: zipfile.ZipFile, name: str) -> None:
    """A program that writes formulas leaves their values empty or 0, which would pass for data."""
    if "xl/workbook.xml" not in book.namelist():
        return
    index = book.read("xl/workbook.xml")
    entries = ElementTree.fromstring(index).iterfind("{*}sheets/{*}sheet")
    entry = next(each for each in entries if each.get("name") == name)
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    key = next(value for attribute, value in entry.items() if attribute.endswith("}id"))
    part = next(link.attrib["Target"] for link in links if link.get("Id") == key)
    zero = b"0?" if b'fullCalcOnLoad="1"' in index else b""
    unsaved = rb'<c (?![^>]*t="str")[^>]*?r="(\w+)"[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v>%b</v>)?</c>'
    if found := re.search(unsaved % zero, book.read(part[1:] if part[0] == "/" else f"xl/{part}")):
        raise ValueError(
            f"cell {found[1].decode()} holds a formula without a saved value; open the workbook "
            "in a spreadsheet program, let it calculate, and save it"
        )
