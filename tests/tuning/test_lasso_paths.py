import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support.wide_problems import correlated, quantile_optimum

import cvx_robust as cr

X, Y, TRUTH = correlated(60, 150)


@pytest.mark.parametrize("p", [6, 150])
@pytest.mark.parametrize("kind", [cr.LAD, cr.Quantile, cr.Huber, cr.BPDN])
def test_it_begins_at_the_least_l1_that_gives_zeros(kind, p):
    problem = kind(X[:, :p], Y, l1=1.0)
    path = cr.path(problem, over="l1")
    assert (len(path), path.parameter) == (100, "l1")
    assert path.converged.all()
    assert not path.coef[-1].any()
    assert cr.path(problem, [0.9999 * path.values[-1]], over="l1").coef.any()


def test_with_tied_responses_too():
    y = np.random.default_rng(1).poisson(0.8, 60) * 1.0
    design, l1 = np.c_[np.ones(60), X], np.r_[0.0, np.ones(150)]
    top = cr.path(cr.Quantile(design, y, 0.5, l1=l1), over="l1").values[-1]
    flat = np.abs(y - np.median(y)).sum() / 2
    assert quantile_optimum(design, y, 0.5, top * l1) == pytest.approx(flat, rel=1e-9)
    assert quantile_optimum(design, y, 0.5, 0.999 * top * l1) < flat * (1 - 1e-8)


def test_each_value_is_the_optimum_of_highs_and_keeps_the_columns_ratios():
    ratios = np.r_[0.0, np.linspace(0.5, 1, 149)]
    path = cr.path(cr.Quantile(X, Y, 0.7, l1=30 * ratios), [9.0, 2.0, 5.0], over="l1")
    expected = [quantile_optimum(X, Y, 0.7, value * ratios) for value in (2, 5, 9)]
    np.testing.assert_allclose(path.objective, expected, rtol=1e-10)
    assert path[1].objective == path.objective[1]


def test_warm_starts_save_most_steps():
    path = cr.path(cr.LAD(X, Y, l1=1.0), over="l1")
    assert path.n_iter[::10].sum() < sum(cr.solve(p).n_iter for p in path.problems[::10]) / 5


def test_a_cvxpy_solver_gives_the_same_path():
    problem = cr.Huber(X[:, :8], Y, 1.0)
    ours, theirs = (cr.path(problem, [0, 3, 9], name, over="l1") for name in (None, "CLARABEL"))
    np.testing.assert_allclose(ours.coef, theirs.coef, atol=1e-7)


def test_the_plot_and_the_table_name_the_columns_that_enter_first():
    frame = pd.DataFrame(X, columns=[f"_gene ${j}$" for j in range(150)])
    path = cr.path(cr.Huber(frame, Y, 1.0, l1=1.0), over="l1")
    first = np.abs(Y.clip(-1, 1) @ X).argmax()
    legend = path.plot(Figure().add_subplot()).get_legend()
    assert legend.get_texts()[0].get_text() == rf"_gene \${first}\$"
    assert path.report().header[2:4] == ["nonzero", f"_gene ${first}$"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cr.path(cr.LAD(X, Y, l1=1.0), [0, 1], over="l1"), "too few rows.*l1 of 0"),
        (lambda: cr.path(cr.LAD(X, Y, l1=1.0), [-1, 1], over="l1"), "not negative"),
        (lambda: cr.path(cr.LAD(X, Y, l1=1.0), [20], over="l1").best, "l1='cv'"),
        (lambda: cr.path(cr.LAD(X, Y, l1=1.0), over="l2"), "unknown over 'l2'"),
        (lambda: cr.path(cr.L0(X[:, :3], Y, 2), over="l1"), "choose from 'k'"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
