import json
import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cvx_robust as cr
from cvx_robust.cli import main, methods, select
from cvx_robust.estimators import fitting, m_estimation
from cvx_robust.estimators.selection import ranking, terms

STACKLOSS = Path(__file__).parents[2] / "examples" / "data" / "stackloss.csv"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, args)))
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def log(tmp_path):
    """Its row 6 in the file is a spike, and row 9 has a gap."""
    random = np.random.default_rng(0)
    flow = random.uniform(0, 10, 40)
    site = np.tile(["north", "south"], 20)
    level = 1 + 2 * flow + 3 * (site == "south") + random.uniform(-0.01, 0.01, 40)
    level[4], flow[7] = 500, np.nan
    ids = [f"run {i}" for i in range(40)]
    frame = pd.DataFrame({"id": ids, "Air Flow": flow, "site": site, "level": level})
    frame.to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_fit_reports_rows_as_the_file_numbers_them(run, log):
    status, out, _ = run(
        "fit", log, "--ignore", "ID", "--json", "--out", "r.csv", "--plot", "p.png"
    )
    report, rows = strict(out), pd.read_csv("r.csv", index_col="row")
    assert status == 0
    truth = {"Intercept": 1, "Air Flow": 2, "site[T.south]": 3}
    assert report["coef"] == pytest.approx(truth, abs=0.02)
    assert (report["outlier_rows"], report["dropped_rows"]) == ([6], [9])
    assert rows.index.tolist() == list(range(2, 42))
    assert rows.loc[9].isna().all()
    assert rows.loc[6, "fitted"] + rows.loc[6, "residual"] == pytest.approx(500)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_formula_ignores_spaces_and_letter_case(run, log):
    _, out, _ = run("fit", log, "--formula", "Level ~ airflow + C(site)")
    assert "columns used: airflow, site" in out
    assert "1 dropped for missing values: row 9" in out


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--method quantile --tau 0.8", {"method": "quantile", "tau": 0.8}),
        ("--method m --c 2 --scale 1.5", {"method": "m", "c": 2, "scale": 1.5}),
        ("--method l0 --k 0 --seed 0", {"method": "ols"}),
        ("--method lad --l1 30", {"method": "lad", "l1": 30}),
        (
            "--method lad --l1 CV --n-folds 3 --seed 4",
            {"method": "lad", "l1": "cv", "n_folds": 3, "rng": 4},
        ),
    ],
)
def test_options_reach_the_method(run, flags, options):
    report = strict(run("fit", STACKLOSS, "--json", *flags.split())[1])
    expected = cr.fit(pd.read_csv(STACKLOSS), "stack_loss", **options)
    assert list(report["coef"].values()) == pytest.approx(expected.coef)


def test_a_list_of_quantiles_reaches_the_json_the_rows_and_the_plot(run):
    flags = "--method quantile --tau 0.25,0.75 --noncrossing --json --out r.csv --plot p.png"
    status, out, _ = run("fit", STACKLOSS, *flags.split())
    frame, options = pd.read_csv(STACKLOSS), {"tau": [0.25, 0.75], "noncrossing": True}
    expected = cr.fit(frame, "stack_loss", "quantile", **options)
    coef = [list(each["coef"].values()) for each in strict(out)["quantiles"]]
    assert status == 0
    np.testing.assert_allclose(coef, expected.coef)
    np.testing.assert_allclose(
        pd.read_csv("r.csv")[["fitted_0.25", "fitted_0.75"]], expected.fitted
    )
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_weights_are_neither_target_nor_regressor(run):
    Path("w.csv").write_text("y,n\n1,3\n5,1\n")
    report = strict(run("fit", "w.csv", "--weights", "n", "--method", "ols", "--json")[1])
    assert report["coef"] == pytest.approx({"Intercept": 2})


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("fit absent.csv", "cannot read absent.csv"),
        ("fit log.csv", "Leave it out with --ignore"),
        ("fit log.csv --target levl", "'level'"),
        ("fit log.csv --ignore id --target site", "--target"),
        ("fit log.csv --method quantile --tau 0.3,high", "--tau must be a number, not 'high'"),
        ("fit log.csv --method lad --l1 2 --n-folds 3", "--n-folds is for --l1 cv"),
        ("fit log.csv --tau 0.3", "--tau is not for --method mm, but for quantile"),
        ("fit log.csv --ignore id --method quantile --tau 3", "--tau must be"),
        ("fit log.csv --method best", "'schweppe'"),
        ("fit log.csv --formula level~ --target level", "leave out --target"),
        ("fit log.csv --out log.csv", "would overwrite the input"),
        ("fit log.csv --out hard.csv", "would overwrite the input"),
        ("fit log.csv --plot soft.png", "would overwrite the input"),
        ("fit log.csv --out a.csv --plot ./a.csv", "would overwrite the file of --out"),
        ("fit log.csv --out absent/a.csv", "cannot write"),
        ("fit log.csv --out a.xlsx", ".parquet"),
        ("verify log.csv --ignore id --k 99", "--k 99 leaves too few rows"),
        ("reproduce unknown", "'schuster'"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(run, log, args, words):
    os.link(log, "hard.csv")
    Path("soft.png").symlink_to(log)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run(*args.split())
    assert (status, out) == (2, "")
    assert words in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_no_convergence_is_status_one(run):
    status, out, err = run("fit", STACKLOSS, "--max-iter", 1, "--json")
    assert (status, strict(out)["converged"]) == (1, False)
    assert "raise --max-iter" in err


def test_an_interrupted_run_leaves_earlier_files(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("cvx_robust.cli.outputs._panel", interrupt)
    Path("r.csv").write_text("earlier")
    assert run("fit", STACKLOSS, "--out", "r.csv", "--plot", "p.png")[0] == 130
    assert (os.listdir(), Path("r.csv").read_text()) == (["r.csv"], "earlier")


def test_verify_agrees_on_stackloss_and_sees_a_wrong_side(run):
    status, out, _ = run("verify", STACKLOSS, "--json")
    report = strict(out)
    assert (status, report["verdict"]) == (0, "agree")
    assert report["problems"]["LAD"]["solvers"]["SCS"]["objective"] == pytest.approx(42.08115942)
    assert list(report["problems"]["L0"]["solvers"]) == ["irls", "SCIP"]
    status, out, _ = run("verify", STACKLOSS, "--max-iter", 1)
    assert status == 1
    assert "LAD: disagree" in out


def test_verify_goes_on_past_the_exact_solvers_sizes(run, monkeypatch):
    monkeypatch.setattr("cvx_robust.cli.comparison._MAX_EXACT_ROWS", 100)
    values = np.random.default_rng(1).normal(size=(300, 7))
    values[:60, -1] += 50
    pd.DataFrame(values, columns=list("abcdefy")).to_csv("wide.csv", index=False)
    status, out, _ = run("verify", "wide.csv", "--k", 60, "--time-limit", 0.05)
    assert status == 0
    for words in ("too large for SCIP", "LAD(300×7)", "LAD(50×7)", "BPDN: agree, L0: inconclusive"):
        assert words in out


def test_select_gives_the_library_s_choice(run, log):
    status, out, _ = run("select", log, "--ignore", "id", "--json", "--plot", "p.svg")
    report = strict(out)
    best = cr.select(pd.read_csv(log).drop(columns="id"), "level", missing="drop").best
    assert status == 0
    assert report["best"]["coef"] == pytest.approx(best.params.to_dict())
    assert (report["best"]["outlier_rows"], report["dropped_rows"]) == ([6], [9])
    _, out, _ = run("select", STACKLOSS, "--candidates", "air_flow", "--candidates", "acid_conc")
    assert "M1: air_flow" in out


def test_reproduce_keeps_a_different_file_of_the_same_name(run, monkeypatch):
    def reproduce(out, *, trials, progress):
        (out / "table.csv").write_text(f"{trials} trials")
        return [out / "table.csv"]

    study = types.SimpleNamespace(reproduce=reproduce)
    monkeypatch.setitem(sys.modules, "cvx_robust.studies.schuster", study)
    for trials in (5, 7, 7):
        assert run("reproduce", "schuster", "--trials", trials)[0] == 0
    found = {path.name: path.read_text() for path in Path("results/schuster").iterdir()}
    assert found == {"table.csv": "7 trials", "table.old1.csv": "5 trials"}


def test_large_numeric_files_keep_their_row_numbers(run):
    x = np.random.default_rng(2).uniform(size=12_000)
    lines = [f"{a:.12f};{1 + 2 * a:.12f}".replace(".", ",") for a in x]
    lines[100], lines[11_000], lines[11_500] = "", "0,5;NA", "0,5;99"
    Path("big.csv").write_text("\n".join(["Bench test", "", "x;y", *lines]))
    report = strict(run("fit", "big.csv", "--method", "lad", "--json")[1])
    assert report["coef"] == pytest.approx({"Intercept": 1, "x": 2})
    assert (report["n_rows"], report["dropped_rows"]) == (11_998, [11_004])
    assert 11_504 in report["outlier_rows"]
    Path("big.csv").write_text("\n".join(["x;y", *lines, "0,5;oops"]))
    assert "row 12002: 'oops'" in run("fit", "big.csv")[2]


def test_a_process_is_safe_in_ascii_and_with_a_closed_pipe():
    code = """if True:
        import os, sys
        from cvx_robust.cli import main
        try:
            main(["fit", "-", "--method", "lad"])
        except SystemExit:
            assert not {"cvxpy", "matplotlib"} & set(sys.modules)
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, 1)
        main(["fit", sys.argv[1], "--method", "lad"])
    """
    done = subprocess.run(
        [sys.executable, "-c", code, STACKLOSS],
        input=STACKLOSS.read_bytes().replace(b"air_flow", "Größe".encode()),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert rb"Gr\xf6\xdfe" in done.stdout
    assert b"Error" not in done.stderr


def test_help_loads_no_numerical_code():
    code = """if True:
        import contextlib, sys
        from cvx_robust.cli import main
        for args in (["--version"], ["--help"], ["fit", "--help"]):
            with contextlib.suppress(SystemExit):
                main(args)
        assert "numpy" not in sys.modules
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"--tau" in done.stdout


@pytest.mark.parametrize(
    ("listed", "names"),
    [
        (methods._METHODS, fitting.METHODS),
        (methods._LOSSES, cr.losses.NAMES),
        (methods._SCALES, m_estimation.SCALES),
        (methods._SCHEMES, m_estimation.SCHEMES),
        (select._FAMILIES, terms.FAMILIES),
        (select._CRITERIA, ranking.CRITERIA),
        (select._METHODS, ranking.METHODS),
    ],
)
def test_help_lists_the_library_s_choices(listed, names):
    assert set(listed.split(", ")) == set(names)


def test_the_report_says_what_was_left_out(run):
    rows = "".join(f"{x},,${1 + 2 * x + (-1) ** x / 100},\n" for x in range(12))
    Path("export.csv").write_text(f"x,notes,price,checked\nm,,USD,\n{rows}END\n")
    report = strict(run("fit", "export.csv", "--method", "ols", "--json")[1])
    assert report["coef"] == pytest.approx({"Intercept": 1, "x": 2}, abs=0.01)
    parts = ["row 15 is a footer", "row 2 holds units", "sign $", "'notes' is", "'checked' is"]
    assert all(part in line for part, line in zip(parts, report["left_out"], strict=True))
    text = run("fit", "export.csv", "--formula", "price ~ .", "--ignore", "notes")[1]
    assert all(part in text for part in parts)
    for asked in (["--columns", "x,notes"], ["--target", "notes"], ["--formula", "price ~ Notes"]):
        assert "error: column 'notes' is empty" in run("fit", "export.csv", *asked)[2]


def test_two_digit_years_ask_for_their_option(run):
    Path("born.csv").write_text("born,y\n3/15/55,1\n4/20/68,2\n5/25/69,3\n6/30/85,5\n")
    assert "--first-year" in run("fit", "born.csv")[2]
    assert "from 1955-03-15" in run("fit", "born.csv", "--first-year", 1930, "--method", "ols")[1]


@pytest.mark.parametrize("model", [[], ["--formula", "y ~ ."], ["--columns", "x"]])
def test_counts_sigma_and_cov(run, model):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.lognormal(size=(30, 3)), columns=["x", "y", "Error Bar"])
    frame.assign(n=np.arange(30) % 3 + 1).to_csv("rows.csv", index=False)
    options = ["--counts", "N", "--sigma", "error bar", "--cov", "classical", "--json"]
    status, out, _ = run("fit", "rows.csv", "--method", "m", *model, *options)
    given = {"counts": np.arange(30) % 3 + 1, "sigma": frame["Error Bar"], "cov": "classical"}
    report, expected = strict(out), cr.fit(frame["x"], frame["y"], "m", **given)
    assert (status, report["cov"], report["columns"]) == (0, "classical", ["x"])
    assert list(report["stderr"].values()) == pytest.approx(expected.stderr)
    assert run("select", "rows.csv", "--counts", "n", "--target", "y")[0] == 0
    assert "--sigma is not for --method mm" in run("fit", "rows.csv", "--sigma", "2")[2]
