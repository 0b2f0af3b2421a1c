"""The branch and bound against enumeration in exact arithmetic."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from cvx_robust.certificates import branch_and_bound
from cvx_robust.certificates.branch_and_bound import search
from cvx_robust.certificates.trees.blocks import Blocks
from cvx_robust.certificates.trees.incumbent import Incumbent


def enumerated(X, y, k):
    """The least residual sum of squares over all subsets, by elimination on whole numbers."""
    data = [[Fraction(value) for value in row] for row in np.column_stack([X, y]).tolist()]
    unit = max(value.denominator for row in data for value in row)
    rows = np.array([[int(value * unit) for value in row] for row in data], dtype=object)
    whole, best = rows.T @ rows, math.inf
    for dropped in itertools.combinations(range(len(y)), k):
        gram, previous = whole - rows[list(dropped)].T @ rows[list(dropped)], 1
        while len(gram) > 1:
            pivot, edge, gram = gram[0, 0], gram[0, 1:], gram[1:, 1:]
            if pivot:
                gram, previous = (pivot * gram - np.outer(edge, edge)) // previous, pivot
        best = min(best, gram[0, 0] / (previous * unit**2))
    return best


def best_line(x, y, k):
    """Least trimmed squares on one regressor: the rows are adjacent in order of y − slope·x."""
    i, j = np.triu_indices(len(x), 1)
    crossings = np.sort((y[i] - y[j]) / (x[i] - x[j]))
    slopes = np.r_[crossings[0] - 1, (crossings[1:] + crossings[:-1]) / 2, crossings[-1] + 1]
    order, keep = np.argsort(y - slopes[:, None] * x), len(x) - k
    sums = np.cumsum(np.array([x, y, x * x, x * y, y * y])[:, order], axis=2)
    sums = np.pad(sums, [(0, 0), (0, 0), (1, 0)])
    sx, sy, sxx, sxy, syy = sums[..., keep:] - sums[..., :-keep]
    return (syy - sy**2 / keep - (sxy - sx * sy / keep) ** 2 / (sxx - sx**2 / keep)).min()


def trimmed(X, y, k, coef):
    return np.sort((y - X @ coef) ** 2)[: len(y) - k].sum()


def contaminated(rng, n, p, outliers):
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    y = X @ rng.normal(size=p) + rng.normal(size=n)
    y[:outliers] += 10 * rng.choice([-1, 1], outliers)
    return X, y


KINDS = [
    *("plain", "huge responses", "precise", "leverage", "fill values", "ties", "copies"),
    *("exact", "dummies", "mixed dummies", "zero rows", "uneven weights"),
]


def hard_problem(kind, seed, sizes=(6, 11)):
    rng = np.random.default_rng([KINDS.index(kind), seed])
    n, p = rng.integers(*sizes), rng.integers(1, 5)
    k = rng.integers(0, n - p + 1)
    bad = rng.integers(0, n // 2)
    X, y = contaminated(rng, n, p, bad)
    if kind == "huge responses":
        y[: min(bad, k)] = 1e30
    elif kind == "precise":
        y = X @ rng.normal(size=p) + 1e-3 * rng.normal(size=n) + 1e6 * (np.arange(n) < bad)
    elif kind == "leverage":
        X[:bad, -1] *= 10.0 ** rng.integers(2, 31, bad)
    elif kind == "fill values":
        X[:bad, rng.integers(p)] = 1e30
    elif kind == "ties":
        X, y = X.round(), (y / 2).round()
    elif kind == "copies":
        rows = rng.integers(n // 2 + 1, size=n)
        X, y = X[rows], y[rows]
    elif kind == "exact":
        y[bad:] = X[bad:] @ (rng.normal(size=p) * rng.integers(2, size=p))
    elif "dummies" in kind:
        X[:, 1:3] = (rng.integers(4, size=(n, 1)) == [0, 1])[:, : p - 1]
        if kind == "mixed dummies":
            X = (64 * X).round() @ rng.integers(-3, 4, (p, p))  # whole, so that ranks are exact
    elif kind == "zero rows":
        X[:bad], y[1:bad] = 0, 0
    elif kind == "uneven weights":
        roots = 10 ** rng.uniform(-3, 3, n)
        X, y = X * roots[:, None], y * roots
    start = rng.normal(size=p) * rng.choice([0, 1, 1e3, 1e30])
    rows = rng.permutation(n)
    return X[rows], y[rows], k, start


def assert_same(value, optimum, y):
    rounding = 1e-12 * np.abs(y[np.abs(y) < 1e29]).max(initial=1)
    assert math.sqrt(value) == pytest.approx(math.sqrt(optimum), rel=1e-9, abs=rounding)


def one_tree(X, y, k, start, use_boxes):
    """One kind of tree alone, from the start as it is."""
    best = Incumbent(X, y, len(y) - k, start, deadline=-math.inf)
    best.deadline = math.inf
    tree = branch_and_bound._Tree(best, use_boxes)
    tree.advance(10**12, 50_000 if use_boxes else 10**7)
    return tree


@pytest.mark.parametrize("kind", KINDS)
def test_equals_enumeration(kind):
    for seed in range(40):
        X, y, k, start = hard_problem(kind, seed)
        found, optimum = search(X, y, k, start, time_limit=math.inf), enumerated(X, y, k)
        assert found.proved
        for value in (found.objective, found.lower_bound, trimmed(X, y, k, found.coef)):
            assert_same(value, optimum, y)


@pytest.mark.parametrize("kind", KINDS)
def test_boxes_equal_rows(kind):
    finished = 0
    for seed in range(12):
        X, y, k, start = hard_problem(kind, seed, sizes=(18, 28))
        X, k, start = X[:, -3:].copy(), min(k, len(y) // 2), np.clip(start[-3:], -10, 10)
        by_rows, by_boxes = (one_tree(X, y, k, start, use_boxes) for use_boxes in (False, True))
        optimum = by_rows.best.objective
        assert by_rows.done
        assert by_boxes.lower_bound <= optimum
        if by_boxes.done:  # boxes alone cannot resolve the thin slab in which fill values fit
            finished += 1
            assert_same(by_boxes.best.objective, optimum, y)
            assert_same(by_boxes.lower_bound, optimum, y)
    assert finished >= 9


@pytest.mark.parametrize("kind", ["dummies", "copies", "ties"])
def test_whitening_does_not_change_the_optimum(kind):
    for seed in range(40):
        X, y, k, start = hard_problem(kind, seed)
        if np.linalg.matrix_rank(X) == X.shape[1]:
            found = search(np.linalg.qr(X).Q, y, k, start, time_limit=math.inf)
            assert found.proved
            assert_same(found.objective, enumerated(X, y, k), y)


def test_a_rare_category_does_not_stall_the_boxes():
    X, y = contaminated(np.random.default_rng(0), 300, 3, 60)
    X[:, 1] = np.arange(300) % 60 == 0
    assert search(X, y, 60, np.zeros(3), time_limit=math.inf, max_nodes=100_000).proved


@pytest.mark.parametrize("seed", range(12))
def test_many_rows_equal_a_sweep_over_slopes(seed):
    rng = np.random.default_rng(seed)
    X, y = contaminated(rng, 90, 2, rng.integers(40))
    X[: rng.integers(30), 1] += 8
    k = rng.integers(5, 60)
    found = search(X, y, k, 100 * rng.normal(size=2), time_limit=math.inf)
    assert found.proved
    assert found.objective == pytest.approx(best_line(X[:, 1], y, k), rel=1e-9)


@pytest.mark.parametrize("p", [2, 4, 9])
def test_lower_bound_holds_under_a_node_limit(p):
    X, y = contaminated(np.random.default_rng(p), 26, p, 3)
    whole = search(X, y, 7, np.zeros(p), time_limit=math.inf)
    for limit in np.linspace(0, whole.nodes - 1, 12).astype(int):
        found = search(X, y, 7, np.zeros(p), time_limit=math.inf, max_nodes=limit)
        assert found.nodes <= limit
        assert 0 <= found.lower_bound <= whole.objective <= found.objective * (1 + 1e-9)
        assert not found.proved or found.lower_bound == pytest.approx(found.objective)


@pytest.mark.parametrize("kind", KINDS)
def test_blocks_bound_the_optimum(kind):
    for seed in range(10):
        X, y, k, start = hard_problem(kind, seed, sizes=(14, 24))
        optimum = search(X, y, k // 2, start, time_limit=math.inf).objective
        blocks = Blocks(X, y, len(y) - k // 2)
        while not blocks.exhausted:
            blocks.advance(10**7)
        assert_same(max(blocks.lower_bound, optimum), optimum, y)


def test_an_unfinished_search_still_gives_a_bound():
    X, y = contaminated(np.random.default_rng(0), 200, 7, 40)
    found = search(X, y, 40, np.zeros(7), time_limit=math.inf, max_nodes=40_000)
    assert not found.proved
    assert 0 < found.lower_bound < found.objective


def test_no_time_claims_nothing():
    X, y = contaminated(np.random.default_rng(0), 50_000, 7, 5_000)
    found = search(X, y, 10_000, np.ones(7), time_limit=0)
    assert found.objective == pytest.approx(trimmed(X, y, 10_000, found.coef))
    assert found.objective <= trimmed(X, y, 10_000, np.ones(7))
    assert (found.lower_bound, found.proved, found.nodes) == (0, False, 0)


@pytest.mark.parametrize(("n", "nodes"), [(30, 1_000), (200, 5_000), (2_000, 5_000)])
def test_clear_outliers_are_proved_in_few_nodes(n, nodes):
    X, y = contaminated(np.random.default_rng(n), n, 3, n // 5)
    found = search(X, y, n // 5, np.zeros(3), time_limit=math.inf, max_nodes=nodes)
    assert found.proved
    assert found.coef == pytest.approx(np.linalg.lstsq(X[n // 5 :], y[n // 5 :])[0])


def test_an_exact_fit_needs_no_search():
    X, _ = contaminated(np.random.default_rng(0), 5_000, 12, 0)
    coef = np.arange(12) / 7
    y = X @ coef + 1e6 * (np.arange(5_000) < 500)
    found = search(X, y, 1_000, coef * 1.001, time_limit=math.inf, max_nodes=0)
    assert found.proved
    assert found.coef == pytest.approx(coef, abs=1e-13)


def test_an_optimum_beyond_float64_is_not_claimed():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(10), rng.normal(size=(10, 2))])
    y = X @ [0, 3, -1] + 0.1 * rng.normal(size=10)
    X[0, 1:], y[0], y[1] = [1e30, 3e30], 5, 100
    found = search(X, y, 1, np.zeros(3), time_limit=math.inf)
    assert found.lower_bound == pytest.approx(enumerated(X, y, 1))
    assert found.proved == (found.objective == pytest.approx(found.lower_bound))


def test_inputs_are_left_alone():
    X, y = contaminated(np.random.default_rng(0), 80, 3, 16)
    X, start = np.asfortranarray(X), np.zeros(3)
    for array in (X, y, start):
        array.flags.writeable = False
    assert search(X, y, 16, start, time_limit=math.inf).proved
