"""Files with more in them than a table, and random tables in random dialects."""

import csv
import gzip
import io
import warnings
import zipfile
from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cvx_robust.frames import encode
from cvx_robust.reading import read_table

ROWS = [[i, 2 * i + 0.5] for i in range(1, 13)]
BODY = "".join(f"{x},{y}\n" for x, y in ROWS)
EUROPEAN = BODY.replace(",", ";").replace(".", ",")
SITES = "".join(f"{'NS'[x % 2]},{y}\n" for x, y in ROWS)


@pytest.fixture
def read(tmp_path):
    """The table, and what the warnings say."""

    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            frame = read_table(path, **options)
        return frame, "\n".join(str(each.message) for each in caught)

    return read


def workbook(rows, merge=(), hidden=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merge:
        book.active.merge_cells(cells)
    for name in hidden:
        sheet = book.create_sheet(name, 0)
        sheet.sheet_state = "hidden"
        for row in [["a", "b"], [1, "=A2"], [3, 4]]:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


CLUTTER = {
    "mac title": (("Title\n\nx,y\n" + BODY).replace("\n", "\r"), ""),
    "wrapped title": ('"Bench\ntest"\n\nx,y\n' + BODY, ""),
    "long title": ("Bench test, north, 2nd floor, spring\n\nx,y\n" + BODY, ""),
    "quotes after spaces": ('"x", "y"\n' + BODY.replace(",", ", "), ""),
    "aligned": ("   x    y \r\n" + BODY.replace(",", "   ").replace("\n", " \r\n  "), ""),
    "commas in titles": (
        "Test, spring\nSite, north\nx;y\n" + EUROPEAN,
        "",
    ),
    "long preamble": ("".join(f"Key {i},{i}\n" for i in range(20)) + "\nx,y\n" + BODY, ""),
    "preamble and a gap": ("Site,north\n\nx,y\n" + BODY, ""),
    "gzip": (gzip.compress(("x,y\n" + BODY).encode("utf-16")), ""),
    "units": ("x,y\nm,W/m^2\n" + BODY, "row 2 holds units"),
    "one unit": ("x,y\n,°C\n" + BODY, "row 2 holds units"),
    "a known unit and another": ("x,y\nmg/L,NTU\n" + BODY, "row 2 holds units"),
    "spaces and tabs": ("x y\n" + BODY.replace(",", " ").replace(" ", "\t", 3), ""),
    "same units": ("Log\nx,y\n[furlong],[furlong]\n" + BODY, "row 3 holds units"),
    "two rows of units": ("x,y\n(s),(kg)\n-,%\n" + BODY, "row 3 holds units"),
    "units and a gap": ("x,y\nmm,kg/ha\n\n" + BODY, "row 2 holds units"),
    "footer": ("x,y\n" + BODY + "***END OF FILE***\n", "row 14 is a footer"),
    "footers": ("x,y\n" + BODY + "\nSource: us, them, others\nRows,12\n\n", "row 15 is a footer"),
    "dated footer": ("x,y\n" + BODY + "Exported on March 3, 2024", "row 14 is a footer"),
    "total and footer": ("x,y\n" + BODY + "Total,162\nEnd\n", "row 14 holds totals"),
    "ruled footer": ("x,y\n" + BODY + "-----\nEnd\n-----\n", "row 14 is a footer"),
    "title again": ("Draft\nx,y\n" + BODY + "Draft\n", "row 15 is a footer"),
    "qualified total": ("x,y\n" + BODY + "Total (all sites),162\n", "row 14 holds totals"),
    "a ratio's unit": ("x,y\nmg/L,1\n" + BODY, "row 2 holds units"),
    "one-letter units": ("x,y\ns,m\n" + BODY, "row 2 holds units"),
    "underlined names": ("x,y\n---,---\n" + BODY, "row 2 holds units"),
    **{s: ("x,y\n" + BODY.replace(",", f",{s} "), f"sign {s}") for s in ("R$", "US$", "CHF")},
    "crowns": ("x,y\n" + BODY.replace("\n", " kr\n"), "the sign kr"),
    "sheet: tall names": (workbook([["x", "y"], [], *ROWS], ["A1:A2", "B1:B2"]), ""),
    "sheet: tall row": (workbook([["x", "y"], ROWS[0], [], *ROWS[1:]], ["A2:A3", "B2:B3"]), ""),
    "dollars": ("x,y\n" + BODY.replace(",", ",$"), "the sign $"),
    "percent": ("x,y\n" + BODY.replace("\n", "%\n"), "the sign %"),
    "euros": ("x;y\n" + BODY.replace(",", ";").replace(".5", ",50\xa0€"), "the sign €"),
    "sheet: wrapped": (workbook([[None, "x\n", "y"], *([None, *row] for row in ROWS)]), ""),
    "sheet: units": (workbook([["x", "y"], ["m", "kg"], *ROWS]), "row 2 holds units"),
    "sheet: merged name": (workbook([["x", "y"], [None, "kg"], *ROWS], ["A1:A2"]), "holds units"),
    "sheet: footer": (workbook([["x", "y"], *ROWS, [], ["Checked by QA"]]), "row 15 is a footer"),
    "sheet: hidden": (workbook([["x", "y"], *ROWS], hidden=["old"]), "sheet 'old' is hidden"),
    "sheet: typed in": (workbook([["x", "y"], [" 1", "2,5"], *ROWS[1:]]), ""),
}


@pytest.mark.parametrize("form", CLUTTER)
def test_clutter_is_left_out_and_reported(read, form):
    content, report = CLUTTER[form]
    frame, said = read(content)
    assert (list(frame), frame.to_numpy().tolist()) == (["x", "y"], ROWS)
    assert report in said
    assert bool(report) == bool(said)


@pytest.mark.parametrize(
    ("content", "header"),
    [
        ("Operator,Smith\nx,y\n" + BODY, 2),
        ("Site,north\nRun,3\nx,y\n" + BODY, 3),
        ("x,y\nfurlongs,bushels\n" + BODY, 1),
        ("7,8\n\nx,y\n" + BODY, 3),
        (workbook([["Operator", "Smith"], ["x", "y"], *ROWS]), 2),
        ("x,y\n\nm,kg\n" + BODY, 1),
        ("x,y\n,NTU\n" + BODY, 1),
    ],
    ids=range(7),
)
def test_a_preamble_that_could_be_the_header(read, content, header):
    with pytest.raises(ValueError, match="header option"):
        read(content)
    assert read(content, header=header)[0].to_dict("list") == dict(
        zip("xy", map(list, zip(*ROWS, strict=True)), strict=True)
    )


def test_rows_of_data_are_not_taken_for_clutter(read):
    for last, n_rows in [("N,", 13), ("N,oops", 13), ("E,<0.1", 13), ("End of report", 12)]:
        assert len(read(f"site,y\n{SITES}{last}\n")[0]) == n_rows
    assert len(read(f"site,y\n{SITES}Source: the agency, 2024")[0]) == 12
    assert read('x,y\n0x1F,"a\nb"\n0x20,""""', header=1)[0].iloc[1].tolist() == ["0x20", '"']
    with pytest.raises(ValueError, match="header option"):
        read(f"site,y\n{SITES}\nsite,y\n{SITES}")


@pytest.mark.parametrize("names", ["year,ppm", "day,count", "m,g"])
def test_names_that_look_like_units_under_a_preamble(read, names):
    content = f"Station,Oslo\n{names}\n{BODY}"
    with pytest.raises(ValueError, match="header option"):
        read(content)
    assert list(read(content, header=2)[0]) == names.split(",")


def test_units_that_look_like_names(read):
    content = ",x,turb\nid,furlong,NTU\n" + "".join(f"s{x},{x},{y}\n" for x, y in ROWS)
    with pytest.raises(ValueError, match="header option"):
        read(content)
    assert read(content, header=1)[0][["x", "turb"]].to_numpy().tolist() == ROWS
    assert list(read(f"Station,Oslo\n\nday,count\n{BODY}")[0]) == ["day", "count"]


@pytest.mark.parametrize(
    ("last", "n_rows", "report"),
    [
        ("Run 2: D,4,9", 4, ""),
        ("Run 2: D,4,", 4, ""),
        ("\nRun 2: D,4,9", 4, ""),
        ("New York, 4, 9", 4, ""),
        ("Data from NOAA, all rights reserved", 3, "row 5 is a footer"),
        ("Copyright Acme, 2024", 3, "row 5 is a footer"),
        ("Exported:,2024", 3, "row 5 is a footer"),
        ("Total,6,11\nMean,2,3.7", 5, "row 5, ['Total', '6', '11'], may sum up"),
    ],
)
def test_last_rows(read, last, n_rows, report):
    frame, said = read(f"sample,x,y\nA,1,2\nB,2,4\nC,3,5\n{last}\n")
    assert (len(frame), bool(said)) == (n_rows, bool(report))
    assert report in said


def test_stray_words_stay_in_the_first_and_last_rows(read):
    assert read(f"x,y\n{BODY}about 13 or so,26.5\n")[0].at[14, "x"] == "about 13 or so"
    assert read("site,x,y\na,-,-\nb,2,4\na,3,5\n")[0].loc[2].tolist() == ["a", "-", "-"]


def test_cells_may_hold_lines_with_separators(read):
    notes = ["12 Main St, Apt 4\nSpringfield, IL", "a\nb, c", "a,b\nc,d\ne"]
    table = pd.DataFrame({"y": [1, 2, 3], "note": notes})
    for ordered in (table, table.iloc[:, ::-1]):
        assert read(ordered.to_csv(index=False))[0]["note"].tolist() == notes


@pytest.mark.parametrize(
    ("first", "is_told"),
    [((0, 1, 2), False), ((1, 2, 3), False), ((1990, 1991, 1992), True), ((0, 5, 2), True)],
)
def test_an_unnamed_first_column_goes_in_silence_only_if_it_counts(read, first, is_told):
    frame, said = read(",y\n" + "".join(f"{each},1.5\n" for each in first))
    assert (list(frame), "column 1 has no name" in said) == (["y"], is_told)


@pytest.mark.parametrize("doses", [["<0.01", "ND"], ["<0.01 mg/L", "0.2 mg/L"]])
def test_a_laboratory_s_column_is_no_category(read, doses):
    frame, _ = read("dose,y\n" + "".join(f"{dose},{i}\n" for i, dose in enumerate(doses * 5)))
    with pytest.raises(ValueError, match=f"'{doses[0]}' is not a number"):
        encode(frame, "y")


def test_a_sign_on_part_of_a_column_is_a_stray_word(read):
    frame, _ = read("x,y\n1,5%\n2,0.07\n3,0.02\n")
    with pytest.raises(ValueError, match="row 2: '5%' is not a number"):
        encode(frame, "y")
    assert read('x,y\n1,"$1,250"\n2,-$30\n')[0]["y"].tolist() == [1250, -30]


@pytest.mark.parametrize("limit", ["<0.01", "< 0,5", ">=100", "<LOD", "ND"])
@pytest.mark.parametrize("count", [1, 20, 2000])
def test_a_detection_limit_in_any_share_is_named(read, limit, count):
    doses = ["0.02", *[limit] * count, "0.05", "0.02", "0.5"]
    frame, _ = read("dose;y\n" + "".join(f"{dose};{i}\n" for i, dose in enumerate(doses)))
    for table in (frame, pd.DataFrame({"dose": doses, "y": 1.0})):
        with pytest.raises(ValueError, match=f"'{limit}' is not a number"):
            encode(table, "y")


def test_classes_with_open_ends_stay_categories(read):
    frame, _ = read("age,y\n" + "<18,1\n18-65,2\n>65,3\n" * 3)
    assert len(encode(frame, "y").names) == 3


def test_two_digit_years(read):
    births = "born,y\n3/15/55,1\n4/20/68,2\n5/25/69,3\n6/30/85,4\n"
    with pytest.raises(ValueError, match=r"row 3.*1968 or 2068.*first_year option"):
        read(births)
    assert read(births, first_year=1930)[0]["born"].dt.year.tolist() == [1955, 1968, 1969, 1985]
    assert read("day,y\n31 Dec 99,1\n1 Jan 00,2\n")[0]["day"].dt.year.tolist() == [1999, 2000]


def test_a_workbook_s_cells_are_taken_as_they_are(read):
    rows = [
        ["x", "note", "day", "at", "took", "on"],
        [1.234, 'a\t"b', date(1955, 3, 4), time(9, 30), timedelta(hours=30), True],
        [1e-300, "c\nd", datetime(2024, 1, 2, 3, 4, 5), time(10), timedelta(seconds=1), False],
        ["1.000,5", "NA x", "2024-02-01", "11:00", "0:01", "true"],
    ]
    frame, _ = read(workbook(rows))
    assert frame["x"].tolist() == [1.234, 1e-300, 1000.5]
    assert frame["note"].tolist() == ['a\t"b', "c\nd", "NA x"]
    assert list(frame["day"]) == [pd.Timestamp(row[2]) for row in rows[1:]]
    assert frame["at"].dt.total_seconds().tolist() == [34200, 36000, 39600]
    assert frame["took"].dt.total_seconds().tolist() == [108000, 1, 60]
    assert frame["on"].tolist() == [True, False, True]


def test_merged_cells_fill_their_rows(read):
    rows = [["site", "x", "y"], *(["NS"[x > 6], x, y] for x, y in ROWS)]
    assert "".join(read(workbook(rows, ["A2:A7", "A8:A13"]))[0]["site"]) == "NNNNNNSSSSSS"


def test_an_ambiguous_number_typed_into_a_workbook(read):
    content = workbook([["x", "y"], *ROWS, [13, "1,250"]])
    with pytest.raises(ValueError, match=r"row 14: '1,250'.*decimal option"):
        read(content)
    assert [read(content, decimal=mark)[0].at[14, "y"] for mark in ".,"] == [1250, 1.25]


@pytest.mark.parametrize(("saved", "is_refused"), [(None, True), (b"0", True), (b"26", False)])
def test_formulas_need_saved_values(read, saved, is_refused):
    content = io.BytesIO()
    book = zipfile.ZipFile(io.BytesIO(workbook([["x", "y"], *ROWS, [13, "=2*A14"]])))
    with zipfile.ZipFile(content, "w") as edited:
        for name in book.namelist():
            part = book.read(name)
            for blank in (b"<v></v>", b"<v/>", b"<v />") if saved else ():
                part = part.replace(blank, b"<v>%b</v>" % saved)
            edited.writestr(name, part)
    if is_refused:
        with pytest.raises(ValueError, match="B14 holds a formula without a saved value"):
            read(content.getvalue())
    else:
        assert read(content.getvalue())[0].at[14, "y"] == 26


def random_table(rng):
    n = int(rng.integers(3, 30))
    words = ["north", "süd", "a,b", 'say "c"', "d;e", "f\ng", "h|i", "j\tk", "l  m", '5" bore']
    makers = [
        lambda: (rng.normal(size=n) * 10.0 ** rng.integers(-30, 30, n)).tolist(),
        lambda: rng.integers(-(10**15), 10**15, n).tolist(),
        lambda: [None if rng.random() < 0.2 and i > 1 else i + 0.25 for i in range(n)],
        lambda: rng.choice(words, n).tolist(),
        lambda: (rng.random(n) < 0.5).tolist(),
        lambda: list(pd.to_datetime(rng.integers(10**9, 2 * 10**9, n), unit="s")),
    ]
    kinds = rng.permutation([0, *rng.integers(len(makers), size=rng.integers(1, 6))])
    names = rng.permutation(["flow", "Air Flow", "cost ($)", "a,b", "Größe", 'the "x"', "y;z"])
    return {str(name): makers[kind]() for name, kind in zip(names, kinds, strict=False)}


@pytest.mark.parametrize("seed", range(150))
def test_random_tables_in_random_dialects_read_back_exactly(read, seed):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    separator, mark = rng.choice(list(",;\t|")), rng.choice(list(".,"))
    line_end, quoting = rng.choice(["\n", "\r\n", "\r"]), int(rng.integers(2))
    titles = [[], [["Bench test"], []], [["Two\nlines"]], [[], []]][rng.integers(4)]
    records, numbers = [*titles, list(table)], []
    for row in zip(*table.values(), strict=True):
        records += [[]] * (rng.random() < 0.1)
        records.append([repr(c).replace(".", mark) if type(c) is float else c for c in row])
        numbers.append(len(records))
    records += [[], ["End of the report"]] * int(rng.integers(2))
    lines = []
    for record in records:
        csv.writer(line := io.StringIO(), delimiter=separator, quoting=quoting).writerow(record)
        lines.append(line.getvalue().removesuffix("\r\n"))
    text = line_end.join(lines) + line_end * int(rng.integers(3))
    content = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]))

    frame, _ = read(gzip.compress(content) if rng.random() < 0.2 else content)
    assert frame.index.tolist() == numbers
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == table


def test_an_exponent_shows_that_the_mark_is_the_decimal_one(read):
    assert read("x,y\n1,3.161E+02\n2,3.173E+02\n")[0].y.tolist() == [316.1, 317.3]
