"""Wald tests, and the tables of coefficients."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.clustered import panel

import cvx_robust as cr

PANEL = panel()


@pytest.fixture(scope="module")
def fit():
    frame = PANEL.assign(site=np.array(["n, e", "s=1", "w"])[PANEL.firm % 3])
    frame = frame.assign(**{"air flow": frame.w, "2020": frame.year})
    formula = "y ~ a * b + I(a**2) + C(site) + `air flow` + `2020`"
    return cr.fit(formula, data=frame, method="m", cluster="firm")


@pytest.mark.parametrize(
    ("text", "rows", "values"),
    [
        ("a = b", [{"a": 1, "b": -1}], [0]),
        ("a == 1, -b = 1e-3", [{"a": 1}, {"b": -1}], [1, 1e-3]),
        (["a = 1", "b"], [{"a": 1}, {"b": 1}], [1, 0]),
        ("a = -b = 1", [{"a": 1}, {"b": -1}], [1, 1]),
        ("2 * (a - 1) = b / 4 + a:b * 3", [{"a": 2, "b": -0.25, "a:b": -3}], [2]),
        ("I(a**2) + air flow", [{"I(a ** 2)": 1, "air flow": 1}], [0]),
        ("b:a", [{"a:b": 1}], [0]),
        ("`2020` = 2020", [{"2020": 1}], [2020]),
        ("site", [{"C(site)[T.s=1]": 1}, {"C(site)[T.w]": 1}], [0, 0]),
        ("C(site) = 1", [{"C(site)[T.s=1]": 1}, {"C(site)[T.w]": 1}], [1, 1]),
        ("C(site)[T.s=1] = C(site)[T.w]", [{"C(site)[T.s=1]": 1, "C(site)[T.w]": -1}], [0]),
        ("a = b, b = a, 2*a = 2*b", [{"a": 1, "b": -1}], [0]),
    ],
)
def test_statistic_is_that_of_the_matrix(fit, text, rows, values):
    R = pd.DataFrame(rows, columns=fit.names).fillna(0).to_numpy(float)
    gaps, found = R @ fit.coef - values, fit.test(text)
    assert found.statistic == pytest.approx(gaps @ np.linalg.solve(R @ fit.cov @ R.T, gaps))
    assert found.df == len(R)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("c = 0", "no coefficient 'c'"),
        ("C(site)[T.x]", r"no coefficient 'C\(site\)\[T.x\]'"),
        ("a = 1, a = 2", "contradict"),
        ("a = 1, a = 1.0001, b = 1e15", "contradict"),
        ("a = b, b = 1, a = 1.0001, a:b = 1e6", "contradict"),
        ("1 = 1", "restricts no coefficient"),
        (3, "is text"),
        *((text, "cannot read") for text in ("", "a =", "a * b", "a > 0", "a / 0", "a b", "()")),
    ],
)
def test_bad_hypotheses(fit, text, cause):
    with pytest.raises(ValueError, match=cause):
        fit.test(text)


@pytest.mark.parametrize("given", [{}, {"cluster": "firm"}, {"hac": 3}, {"cov": "classical"}])
def test_one_coefficient_has_its_own_pvalue(given):
    fit = cr.fit("y ~ a + b + w", data=PANEL, method="lad", **given)
    assert fit.test("w").pvalue == pytest.approx(fit.pvalues[-1])


def test_classical_category_is_the_f_test_of_nested_models():
    small, large = (
        cr.fit(formula, data=PANEL, method="ols", cov="classical")
        for formula in ("y ~ a", "y ~ a + C(year)")
    )
    ratio = (small.residuals @ small.residuals / (large.residuals @ large.residuals) - 1) * 578 / 20
    expected = (20 * ratio, 20, stats.f.sf(ratio, 20, 578))
    assert large.test("year") == pytest.approx(expected, rel=1e-8, abs=0)


def test_equal_clusters_give_hotellings_test():
    rng = np.random.default_rng(1)
    means = rng.normal(0.3, 1, (25, 4))
    X, cluster = np.tile(np.eye(4), (25, 1)), np.repeat(np.arange(25), 4)
    found = cr.fit(X, means.ravel(), "ols", False, cluster=cluster).test("x1, x2, x3, x4")
    t2 = 25 * means.mean(axis=0) @ np.linalg.solve(np.cov(means.T), means.mean(axis=0)) * 96 / 99
    assert found == pytest.approx((t2, 4, stats.f.sf(t2 * 21 / (4 * 24), 4, 21)))


def test_an_offset_does_not_spoil_a_joint_test():
    def statistic(t):
        X = np.column_stack([t, t**2, t**3])
        return cr.fit(X, PANEL.y, "ols", cluster=PANEL.firm).test("x1, x2, x3").statistic

    assert statistic(PANEL.year + 2000.0) == pytest.approx(statistic(PANEL.year * 1.0), rel=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_what_cannot_be_tested():
    for cov in ("sandwich", "classical"):
        with pytest.raises(ValueError, match="too few clusters"):
            cr.fit("y ~ a + C(firm)", data=PANEL, method="ols", cluster="year", cov=cov).test(
                "firm"
            )
    with pytest.raises(ValueError, match="singular"):
        cr.fit("y ~ a + C(year)", data=PANEL, method="ols", cluster="year").test("year")
    with pytest.raises(ValueError, match="penalty"):
        cr.fit("y ~ a + b", data=PANEL, method="m", l1=1.0).test("a")
    with pytest.raises(ValueError, match="absorbed"):
        cr.fit("y ~ a | firm", data=PANEL, method="ols").test("firm")
    repeated = cr.fit("y ~ a + I(2 * a)", data=PANEL, method="ols")
    with pytest.raises(ValueError, match="do not determine"):
        repeated.test("a = I(2 * a)")


def test_coef_table(fit):
    table = fit.coef_table(0.9)
    assert table.index.tolist() == fit.names
    assert table.columns.tolist() == ["coef", "stderr", "t", "p", "lower", "upper"]
    expected = [fit.coef, fit.stderr, fit.coef / fit.stderr, fit.pvalues, *fit.conf_int(0.9).T]
    np.testing.assert_array_equal(table.T, expected)


def test_maketables_sets_models_side_by_side():
    maketables = pytest.importorskip("maketables")
    plain = cr.fit("y ~ a", data=PANEL, method="quantile", tau=0.75)
    within = cr.fit("y ~ a + b | firm", data=PANEL, method="m", cluster="firm")
    table = maketables.ETable([plain, within], coef_fmt="b:.3f se:.3f").df.droplevel(0)
    assert table.loc["a"].tolist() == [
        f"{each.params['a']:.3f} {each.coef_table().stderr['a']:.3f}" for each in (plain, within)
    ]
    assert table.loc["firm"].tolist() == ["-", "x"]
    assert table.loc["Method"].tolist() == ["quantile 0.75", "m"]
    assert table.loc["S.E. type"].tolist() == ["sandwich", "by: firm"]
    assert table.loc["Observations"].tolist() == ["600", "600"]


def test_long_summaries_fold_their_dummies():
    fit = cr.fit("y ~ a + C(year) + C(firm < 30)", data=PANEL, method="m", cluster="firm")
    summary = fit.summary()
    assert [row[0] for row in summary.rows] == ["Intercept", "a", "C(firm < 30)[T.True]"]
    assert f"20 coefficients of C(year) (all 0? p: {fit.test('year').pvalue:.2g})" in summary
    assert len(cr.fit("y ~ a + C(year % 8)", data=PANEL, method="m").summary().rows) == 9


def test_penalised_summaries_fold_their_zeros():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(50, 80))
    fit = cr.fit(X, 9 * X[:, 4] + rng.normal(size=50), "ols", l1=100.0)
    assert [row[0] for row in fit.summary().rows] == ["Intercept", "x5"]
    assert "79 coefficients that are 0" in fit.summary()


def test_a_summary_does_not_fold_its_only_term():
    assert len(cr.fit("y ~ C(firm) - 1", data=PANEL, method="ols").summary().rows) == 60


def test_a_name_that_reads_as_arithmetic_needs_backticks():
    fit = cr.fit(PANEL[["y", "a", "b"]].assign(**{"a-b": PANEL.w, "x-ray": PANEL.year}), "y", "ols")
    with pytest.raises(ValueError, match="backticks"):
        fit.test("a - b = 0")
    assert fit.test("`a` - `b` = 0") == fit.test("a = b")
    assert [fit.test(name).pvalue for name in ("`a-b`", "x-ray")] == pytest.approx(fit.pvalues[-2:])


@pytest.mark.filterwarnings("ignore:the intervals of")
@pytest.mark.parametrize("given", [{"cluster": "firm"}, {}, {"hac": 2}])
def test_a_rare_level_does_not_decide_a_category(given):
    frame = PANEL.assign(g=np.resize(list("ABCDEF"), 600))
    frame["y"] += 5 * (frame.g == "B")
    frame.loc[5, "g"] = "Z"
    assert cr.fit("y ~ a + b + g", data=frame, method="ols", **given).test("g").pvalue < 1e-9


def test_the_spelling_of_a_hypothesis_does_not_matter(fit):
    assert fit.test("a = 1, b = -1") == pytest.approx(fit.test("a + b, a - 3 * b = 4"))


@pytest.mark.filterwarnings("ignore:the intervals of")
@pytest.mark.parametrize("design", ["regions", "rare level", "seasons"])
def test_joint_tests_hold_their_size(design):
    rng, row, rejected = np.random.default_rng(3), np.arange(300), []
    firm = row // 10
    level = {"regions": firm % 6, "rare level": np.append(6, row[1:] % 6), "seasons": row % 12}
    X = np.eye(level[design].max() + 1)[level[design]][:, 1:]
    for _ in range(200):
        shared, given = (0, {"hac": 30}) if design == "seasons" else (1, {"cluster": firm})
        y = shared * rng.normal(size=30)[firm] + rng.normal(size=300)
        fit = cr.fit(X, y, "ols", **given)
        rejected.append(fit.test(fit.names[1:]).pvalue < 0.05)
    assert 0.01 <= np.mean(rejected) <= 0.07
