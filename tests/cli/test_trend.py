"""`cvx-robust trend`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.trends import SPIKES, spiky, uneven

import cvx_robust as cr
from cvx_robust.cli import main

SPIKE_ROWS = [row + 2 for row in SPIKES]  # the header is the file's row 1


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(frame, flags="", **layout):
        frame.to_csv("log.csv", index=False, **layout)
        with pytest.raises(SystemExit) as stop:
            main(["trend", "log.csv", *flags.split()])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def log():
    return pd.DataFrame({"depth": uneven(), "level": spiky()}).round(4)


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def written():
    return pd.read_csv("r.csv", index_col="row")


def test_the_report_and_the_files_are_those_of_the_function(run, log):
    status, out, _ = run(log, "--json --out r.csv --plot p.png")
    report, rows, found = strict(out), written(), cr.trend(log.level, log.depth)
    assert (status, report["converged"], report["columns"]) == (0, True, ["depth"])
    assert report["lam"] == pytest.approx(found.lam)
    assert report["outlier_rows"] == rows.index[rows.outlier].tolist() == SPIKE_ROWS
    assert report["knot_rows"] == (found.knots + 2).tolist()
    np.testing.assert_allclose(rows.fitted, found.fitted, atol=1e-9)
    np.testing.assert_allclose(rows.fitted + rows.residual, log.level, atol=1e-9)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_the_text_lists_the_spikes_of_a_lone_column(run, log):
    status, out, _ = run(log[["level"]])
    assert status == 0
    assert "4 outliers: 11, 33, 34, 66" in out


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--method Quantile --tau 0.2", {"method": "quantile", "tau": 0.2}),
        ("--degree 2 --norm 2 --lam 50", {"degree": 2, "norm": 2, "lam": 50}),
        ("--sigma 0.5", {"sigma": 0.5}),
        ("--sigma other", {"sigma": 1 + np.arange(80) % 3}),
        ("--weights other", {"weights": 1 + np.arange(80) % 3}),
    ],
)
def test_flags_reach_the_function(run, log, flags, options):
    frame = log.assign(other=1 + np.arange(80) % 3)
    assert run(frame, f"--x depth --target level --out r.csv {flags}")[0] == 0
    expected = cr.trend(log.level, log.depth, **options).fitted
    np.testing.assert_allclose(written().fitted, expected, atol=1e-9)


@pytest.mark.parametrize(
    "shapes", ["rising", "falling", "convex", "concave", "falling --shape convex"]
)
def test_a_shape_holds_along_uneven_and_shuffled_places(run, log, shapes):
    frame = log.sample(frac=1, random_state=0)
    assert run(frame, f"--x depth --lam 1 --out r.csv --shape {shapes}")[0] == 0
    z = written().fitted.to_numpy()[np.argsort(frame.depth.to_numpy())]
    slopes = np.diff(z) / np.diff(log.depth)
    bends = np.diff(slopes)
    signed = {"rising": slopes, "falling": -slopes, "convex": bends, "concave": -bends}
    assert all(signed[shape].min() > -1e-8 for shape in shapes.split()[::2])
    assert shapes == "rising" or np.ptp(z) > 1


def test_a_missing_value_is_filled_and_a_row_without_a_place_is_dropped(run, log):
    log.loc[20, "level"] = log.loc[50, "depth"] = np.nan
    report, rows = strict(run(log, "--json --out r.csv")[1]), written()
    assert (report["dropped_rows"], report["outlier_rows"]) == ([52], SPIKE_ROWS)
    assert rows.fitted[22] == pytest.approx(3 * np.sin(6 * 20 / 79), abs=0.4)
    assert np.isnan(rows.residual[22])
    assert rows.loc[52].isna().all()


def test_times_are_the_axis_before_any_numbers(run, log):
    seconds = np.round(3600 * uneven())
    log.insert(0, "time", pd.Timestamp("2024-05-01") + pd.to_timedelta(seconds, "s"))
    assert strict(run(log, "--json --out r.csv")[1])["columns"] == ["time"]
    np.testing.assert_allclose(written().fitted, cr.trend(log.level, seconds).fitted, atol=1e-8)


def test_semicolons_and_decimal_commas_give_the_clean_files_result(run, log):
    log.loc[20, "level"] = np.nan
    clean, rows = strict(run(log, "--json --out r.csv")[1]), written()
    assert strict(run(log, "--json --out r.csv", sep=";", decimal=",")[1]) == clean
    pd.testing.assert_frame_equal(written(), rows)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--target level", "give --x"),
        ("--x height", "height"),
        ("--x level --target level", "different columns"),
        ("--x depth --target site", "'site' does not hold numbers"),
        ("--x depth --shape wavy", "rising"),
        ("--x depth --degree 4", "--degree must be 0, 1, 2 or 3"),
        ("--x depth --tau 0.1", "--tau is for --method"),
        ("--x depth --plot log.csv", "would overwrite the input"),
    ],
)
def test_a_mistake_gets_a_plain_message_and_no_file(run, log, flags, cause):
    frame = log.assign(site="north", other=np.arange(80))
    status, out, err = run(frame, f"--out r.csv {flags}")
    assert (status, out) == (2, "")
    assert cause in " ".join(err.split())
    assert not Path("r.csv").exists()


def test_an_unsorted_column_is_not_taken_for_the_axis(run, log):
    frame = log.assign(depth=np.sin(log.depth))
    status, _, err = run(frame)
    assert (status, "--x row" in err) == (2, True)
    assert run(frame, "--x row --out r.csv")[0] == 0
    np.testing.assert_allclose(written().fitted, cr.trend(log.level).fitted)


def test_an_empty_row_in_a_file_of_one_column_is_a_gap(run, log):
    level = log.level.mask(log.index == 20)
    assert run(level.to_frame(), "--out r.csv")[0] == 0
    np.testing.assert_allclose(written().fitted, cr.trend(level).fitted)


def test_a_cell_that_is_no_number_is_named(run, log):
    status, _, err = run(log.astype(str).assign(level=lambda f: f.level.mask(f.index == 9, "ERR")))
    assert (status, "'ERR' is not a number" in err) == (2, True)


def test_the_times_may_come_last(run, log):
    days = pd.date_range("2024-01-01", periods=len(log))
    report = strict(run(log[["level"]].assign(day=days), "--json")[1])
    assert (report["target"], report["columns"]) == ("level", ["day"])
