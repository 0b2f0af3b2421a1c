"""Clusters, lags, absorbed effects and tests on the command line."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.clustered import panel

import cvx_robust as cr
from cvx_robust.cli import main

PANEL = panel()[["a", "b", "firm", "year", "y"]]


@pytest.fixture
def run(capsys, tmp_path):
    PANEL.to_csv(tmp_path / "panel.csv", index=False)
    (tmp_path / "folder").mkdir()
    PANEL.to_parquet(tmp_path / "folder" / "part.parquet")

    def run(flags, *more, file="panel.csv"):
        with pytest.raises(SystemExit) as stop:
            main(["fit", str(tmp_path / file), "--method", "ols", *flags.split(), *more])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("flags", "formula", "given"),
    [
        ("--cluster FIRM,year", "y ~ a + b", {"cluster": ["firm", "year"]}),
        (
            "--absorb firm --absorb year --cluster firm",
            "y ~ a + b | firm + year",
            {"cluster": "firm"},
        ),
        ("--formula y~a|Firm --cluster year", "y ~ a | firm", {"cluster": "year"}),
        ("--formula y~. --absorb firm --cluster year", "y ~ a + b | firm", {"cluster": "year"}),
        ("--columns a,year --cluster year", "y ~ a + year", {"cluster": "year"}),
        ("--formula y~a+year --cluster year", "y ~ a + year", {"cluster": "year"}),
        ("--columns a --hac 0", "y ~ a", {"hac": 0}),
        ("--columns a --hac auto", "y ~ a", {"hac": True}),
    ],
)
def test_json_is_the_librarys_fit(run, flags, formula, given):
    status, out, _ = run(flags, "--json", "--test", "a = 1")
    report, fit = json.loads(out), cr.fit(formula, data=PANEL, method="ols", **given)
    assert status == 0
    assert report["stderr"] == pytest.approx(fit.coef_table().stderr.to_dict())
    assert (report["clusters"], report["hac"]) == (fit.dependence.n_clusters, fit.dependence.lags)
    assert report["tests"] == [pytest.approx({"hypothesis": "a = 1", **fit.test("a=1")._asdict()})]
    for found, expected in zip(report["effects"].values(), fit.effects.values(), strict=True):
        assert found == pytest.approx(expected.rename(index=str).to_dict())


def test_text(run):
    _, out, _ = run("--category year --cluster firm --test year")
    assert "clustered by firm (60)" in out
    assert "test of year: Wald statistic" in out
    assert "df 20" in out


def test_the_summary_names_the_flag(capsys):
    with pytest.raises(SystemExit):
        main(["fit", f"{cr.__path__[0]}/../examples/data/nile.csv", "--method", "ols"])
    assert "use --hac auto" in capsys.readouterr().out


def test_a_folder_takes_one_way(run):
    _, out, _ = run("--ignore year --cluster firm --json", file="folder")
    fit = cr.fit("y ~ a + b", data=PANEL, method="ols", cluster="firm")
    assert json.loads(out)["stderr"] == pytest.approx(fit.coef_table().stderr.to_dict())
    assert "--absorb is not supported on Dask" in run("--absorb firm", file="folder")[2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--hac many", "--hac must be"),
        ("--hac 2 --cluster firm", "--hac is not supported with clusters"),
        ("--cluster a,firm,year", "--cluster takes one or two"),
        ("--target y --cluster y", "is the target"),
        ("--test c=0", "no coefficient 'c'"),
    ],
)
def test_refusals(run, flags, cause):
    status, out, err = run(flags)
    assert (status, out) == (2, "")
    assert cause in err


@pytest.mark.parametrize(
    "flags", ["--cluster Firm", "--absorb firm,year", "--formula y~a|firm", "--formula y~a+C(firm)"]
)
@pytest.mark.parametrize("kind", ["codes.csv", "long.csv", "long.parquet"])
def test_labels_that_are_equal_as_floats_stay_apart(run, tmp_path, flags, kind):
    codes = [f"{i // 2}.1{'0' * (i % 2)}" for i in PANEL.firm]
    labels = pd.Series(codes) if kind == "codes.csv" else (PANEL.firm + 10**17).astype("Int64")
    frame = PANEL.assign(firm=labels.mask(PANEL.index == 0))
    PANEL[1:].to_csv(tmp_path / "plain.csv", index=False)
    if kind.endswith("csv"):
        frame.to_csv(tmp_path / kind, index=False)
    else:  # as other programs write it, without pandas' record of the type
        pq.write_table(pa.table(frame).replace_schema_metadata(), tmp_path / kind)
    found, plain = (json.loads(run(f"{flags} --json", file=f)[1]) for f in (kind, "plain.csv"))
    assert found["stderr"]["a"] == pytest.approx(plain["stderr"]["a"])
