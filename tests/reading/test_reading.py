import csv
import io
import os
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cvx_robust.frames import encode
from cvx_robust.reading import atomic_path, files, find_column, read_table, write_table

CLEAN = """\
day,site,air flow,loss
2024-01-05,nord,1234.5,42
2024-01-19,süd,-80.25,37
2024-02-03,nord,,28
2024-11-25,süd,0.125,18
"""
DAYS = pd.to_datetime(["2024-01-05", "2024-01-19", "2024-02-03", "2024-11-25"])
TABLE = pd.DataFrame(
    {
        "day": DAYS,
        "site": ["nord", "süd", "nord", "süd"],
        "air flow": [1234.5, -80.25, np.nan, 0.125],
        "loss": [42, 37, 28, 18],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-80", "−80"),
    "gap in words": CLEAN.replace(",,", ",n/a,"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("42\n", "42\n\n  \n") + ",,,\n\n",
    "title": "Plant log, spring\n\n" + CLEAN,
    "title with quote": 'Pipe of 5" bore\n' + CLEAN,
    "padded title": "Plant log;;;\n;;;\n" + EUROPEAN,
    "details": "Exported,2024-12-01\nRows,4\n\n" + CLEAN,
    "group names": "Where,,Measured,\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "split accent": CLEAN.replace("ü", "u\u0308", 1),
    "row counter": TABLE.to_csv(),
    **{e: CLEAN.encode(e) for e in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")},
    **{
        layout: TABLE.to_csv(index=False, date_format=layout)
        for layout in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y")
    },
    "american time": TABLE.to_csv(index=False, date_format="%m/%d/%Y %I:%M:%S %p"),
    "time zone": TABLE.to_csv(index=False, date_format="%Y-%m-%dT01:00:00+01:00"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def assert_is_table(frame):
    assert list(frame) == list(TABLE)
    assert list(frame["day"]) == list(DAYS)
    assert list(frame["site"]) == list(TABLE["site"])
    assert_allclose(frame[["air flow", "loss"]], TABLE[["air flow", "loss"]], rtol=0)


def workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return content.getvalue()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_forms(read, form):
    assert_is_table(read(FORMS[form]))


@pytest.mark.parametrize(
    "content",
    [CLEAN.encode("utf-16"), TABLE.set_index("day").to_parquet()],
    ids=["text", "parquet"],
)
def test_standard_input(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert_is_table(read_table("-"))


def test_parquet_and_workbooks(read):
    assert_is_table(read(TABLE.to_parquet()))
    frame = read(workbook(notes=pd.DataFrame({"Read me": ["x"]}), data=TABLE))
    assert_is_table(frame)
    assert list(frame.index) == [4, 5, 6, 7]
    both = workbook(old=TABLE[:2], new=TABLE)
    assert_is_table(read(both, sheet="new"))
    with pytest.raises(ValueError, match=r"\['old', 'new'\]"):
        read(both)


def test_stray_word_is_named_by_its_row_in_the_file(read):
    frame = read("Log\n\n" + EUROPEAN.replace("42\n", "42\n\n").replace("0,125", "broken"))
    assert encode("loss ~ site", data=frame).n_dropped == 0
    with pytest.raises(ValueError, match="column 'air flow', row 8: 'broken'"):
        encode(frame, "loss", missing="drop")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "cp1252"])
def test_surprises_far_below_the_head(read, encoding):
    frame = read(("x;site\n" + "1;north\n" * 70_000 + "2,5;süd\n1.000;süd\n").encode(encoding))
    assert frame.loc[70_002:].to_numpy().tolist() == [[2.5, "süd"], [1000, "süd"]]


@pytest.mark.parametrize("text", ["1,2.5\n3,4\n5,6\n", " 1  2.5\n 3  4\n5 6\n", "1;2,5\n3;4\n5;6"])
def test_no_header(read, text):
    with pytest.warns(UserWarning, match="no header"):
        frame = read(text)
    assert frame.to_dict("list") == {"column1": [1, 3, 5], "column2": [2.5, 4, 6]}


def test_no_header_and_a_stray_word(read):
    with pytest.warns(UserWarning, match="no header"):
        assert len(read("7,2,3\n4,oops,6\n" + "7,8,9\n" * 3)) == 5


@pytest.mark.parametrize(
    "text", ["Site,north\nRun,3\n\nx,y\n1,2\n3,4\n5,6\n", "# x y\n1 2\n3 4\n5 6\n"]
)
def test_header_of_a_narrow_table(read, text):
    assert read(text).to_dict("list") == {"x": [1, 3, 5], "y": [2, 4, 6]}


@pytest.mark.parametrize(
    "layout", ["%d/%m/%Y %H:%M:%S,%f%z", "%m-%d-%y %I:%M:%S.%f %p %z", "%b %d, %Y %H:%M:%S.%f %z"]
)
def test_random_times_read_back(read, layout):
    micros = np.random.default_rng(0).integers(10**15, 2 * 10**15, 200)
    times = pd.to_datetime(micros, unit="us", utc=True)
    text = pd.DataFrame({"t": times.tz_convert("America/St_Johns").strftime(layout), "y": 1})
    assert list(read(text.to_csv(index=False))["t"]) == list(times.tz_localize(None))


def test_totals(read):
    with pytest.warns(UserWarning, match="row 6 holds totals"):
        assert_is_table(read(CLEAN + "Total,,1154.375,125\n"))
    with pytest.warns(UserWarning, match="row 4.*kept as data"):
        assert len(read("brand,x\nShell,1\nEsso,2\nTotal,7\n")) == 3


def test_words_that_only_look_missing(read):
    frame = read("region,cover,site,on,y\nNA,None,NA,TRUE,1\nEU,Full,east,false,2\n")
    assert frame.iloc[0].isna().tolist() == [False, False, True, False, False]
    assert frame["on"].tolist() == [True, False]


def test_times_of_day_and_mixed_layouts(read):
    frame = read("at,when\n9:30,13/01/2024\n10:00:01.5,02/03/2024 10:30\n")
    assert frame["at"].dt.total_seconds().tolist() == [34200, 36001.5]
    assert frame["when"].tolist() == [pd.Timestamp("2024-01-13"), pd.Timestamp("2024-03-02 10:30")]


@pytest.mark.parametrize(
    ("text", "message", "options", "value"),
    [
        ("a,b\n01/02/2024,1\n", "row 2.*dayfirst", {"dayfirst": True}, pd.Timestamp("2024-02-01")),
        ("a,b\n01/02/2024,1\n", "dayfirst", {"dayfirst": False}, pd.Timestamp("2024-01-02")),
        ("a;b\n1.234;1\n", "row 2.*decimal", {"decimal": ","}, 1234),
        ("a\tb\n1,234\t1\n", "row 2.*decimal", {"decimal": ","}, 1.234),
        ("a\tb\n1.250 €\t1\n950 €\t2\n", "row 2.*decimal", {"decimal": ","}, 1250),
        ("a,b\nR$ 1.250,1\n", "row 2.*decimal", {"decimal": "."}, 1.25),
        ("0,1\n5,6\n7,8\n", "header", {"header": 1}, 5),
        ("id,400,410\n5,6,7\n7,8,9\n", "header", {"header": 1}, 5),
    ],
)
@pytest.mark.filterwarnings("ignore:the sign")
def test_ambiguity_asks_for_an_option(read, text, message, options, value):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, **options).iloc[0, 0] == value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "more than one column is called 'a'"),
        ("a,b\n1,2\n1,5,2\n3,4\n", "row 3 has more cells"),
        ("a,b\n" + "1,2\n" * 500 + "1,5,2\n", "row 502 has more cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', "row 3 opens a quote"),
        ('site,x,y\nA,1,2\n",2,4\n",3,5\nB,4,9\n', "row 3 opens a quote"),
        ('site,x,y\rA,1,2\r",2,4\r",3,5', "row 3 opens a quote"),
        ('x;y;size\n1;2;"a\n\n3;4;5"\n6;7;b\n', "row 2 opens a quote"),
        ('site,x\n"A,1\n' + "B,2\n" * 12 + '"C",3\nD,4\n', "row 2 opens a quote"),
        ("a,b\nuv\0,2\n", "NUL bytes"),
        (b"PK\x03\x04broken", "cannot read"),
        (TABLE.to_parquet()[:-20], "cannot read"),
        (bytes(range(256)), "cannot read"),
        (b"a,b\n1,\x81\x8d\n", "name its encoding"),
        (b"\x1f\x8b\x08\x00cut", "cannot read"),
    ],
    ids=range(16),
)
def test_bad_files(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_absent_and_oversized_files(tmp_path, read, monkeypatch):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(ValueError, match="cannot read"):
            read_table(path)
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="limit of 10 bytes"):
        read(CLEAN)


def test_find_column():
    frame = pd.DataFrame(columns=["Air Flow", "t", "T"])
    assert [find_column(frame, name) for name in (" AIRFLOW", "T")] == ["Air Flow", "T"]
    with pytest.raises(ValueError, match="could be any"):
        find_column(frame, "t ")
    with pytest.raises(ValueError, match="Air Flow"):
        find_column(frame, "air")


@pytest.mark.parametrize("seed", range(5))
def test_what_is_written_reads_back(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=40) * 10.0 ** rng.integers(-20, 20, 40),
            "time": pd.to_datetime(rng.integers(10**18, 2 * 10**18, 40)),
            "note": rng.choice(["a,b", 'say "c"', "d;e", "f\ng", "é"], 40),
            "flag": rng.random(40) < 0.5,
        }
    )
    write_table(frame, tmp_path / "out.csv")
    back = read_table(tmp_path / "out.csv")
    assert_allclose(back.pop("x"), frame.pop("x"), rtol=1e-12)
    assert back.to_dict("list") == frame.to_dict("list")


def test_written_text_stays_text(tmp_path):
    texts = ["=1+1", "+A1", "-A1", "@A1", " =A1", "\tx"]
    frame = pd.DataFrame({"=name": texts, "kind": pd.Categorical(texts), "x": -1.5})
    write_table(frame.set_axis(pd.Index(texts, name="row")), tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["row", "'=name", "kind", "x"]
    assert rows == [["'" + text] * 3 + ["-1.5"] for text in texts]


def test_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "plot.png"
    path.write_text("old")

    def fail():
        with atomic_path(path) as scratch:
            scratch.write_text(scratch.suffix)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert (os.listdir(tmp_path), path.read_text()) == (["plot.png"], "old")
    for bad in (tmp_path, tmp_path / "absent" / "out.csv"):
        with pytest.raises(ValueError, match="cannot write"):
            write_table(TABLE, bad)


def test_a_clock_that_passes_midnight_gets_a_warning(tmp_path):
    path = tmp_path / "night.csv"
    path.write_text("time,volts\n22:00,1\n23:00,2\n0:00,3\n1:00,4\n")
    with pytest.warns(UserWarning, match="'time', row 4: the clock starts again"):
        read_table(path)
