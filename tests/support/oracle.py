"""The optimum of a small problem in exact rational arithmetic. It shares no code with the package.

A convex problem is a list of rows (x, y, low, high, softness), each costing the maximum of
u·r − softness·u²/2 over low ≤ u ≤ high, with r = y − x·coef. Kinks are softened by 2⁻⁵⁰⁰, and a
ridge of that size is added, so that the dual is strictly concave and has only its box for a
constraint. The active-set method then ends at its exact optimum. Its pivots are found in decimals
of 500 digits, and repeated in fractions.
"""

import decimal
import itertools
from fractions import Fraction

import numpy as np
from scipy.sparse import issparse

import cvx_robust as cr

TINY, HUGE = Fraction(1, 2**500), Fraction(2**600)
INFEASIBLE, UNBOUNDED = "infeasible", "unbounded"


def exact(values):
    return [Fraction(float(value)) for value in values]


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True) if x)


def row(x, y, low, high, softness=0):
    ends = [
        int(np.sign(end)) * HUGE if abs(end) == np.inf else Fraction(end) for end in (low, high)
    ]
    return exact(x), Fraction(float(y)), *ends, Fraction(softness)


def rows_of(problem):
    """The rows of a convex problem, from its formulas in the manual."""
    X = problem.X.toarray() if issparse(problem.X) else problem.X
    n, p = X.shape
    weights, units, rows = exact(problem.rows.whole().row_weights()), np.eye(p), []
    (parameter,) = exact(problem.parameters.values()) or [1]
    for i in (i for i in range(n) if weights[i]):
        w, x, y = weights[i], X[i], problem.y[i]
        if isinstance(problem, cr.Quantile):
            tau = Fraction(str(problem.tau))  # 0.8 means 4/5, at which the optimum may be flat
            rows.append(row(x, y, w * (tau - 1), w * tau))
        else:
            softness = 0 if isinstance(problem, cr.LAD) else 1 / w
            rows.append(row(x, y, -w * parameter, w * parameter, softness))
    for unit, l1, l2, low, high in zip(units, *problem.penalty or [[]] * 4, strict=False):
        rows += [row(unit, 0, -l1, l1)] if l1 else []
        rows += [row(unit, 0, -np.inf, np.inf, 1 / Fraction(l2))] if l2 else []
        rows += [row(unit, low, 0, np.inf)] if np.isfinite(low) else []
        rows += [row(unit, high, -np.inf, 0)] if np.isfinite(high) else []
    return rows


def cost(rows, coef):
    """The sum of the rows' costs, with constraints left out."""
    total = Fraction(0)
    for x, y, low, high, softness in rows:
        r = y - dot(x, coef)
        if softness:
            u = min(max(r / softness, low), high)
            total += u * (r - softness * u / 2)
        elif high - low < HUGE:
            total += max(low * r, high * r)
    return total


def optimum(rows):
    """The least cost, or INFEASIBLE or UNBOUNDED."""
    rows = [(*rest, softness or TINY) for *rest, softness in rows]
    with decimal.localcontext(prec=500):
        rough = [[[*map(_decimal, x)], *map(_decimal, rest)] for x, *rest in rows]
        u = [min(max(0 * low, low), high) for _, _, low, high, _ in rough]
        _, ends = _active_set(rough, u, [None] * len(rows), _decimal(TINY))
    u = [
        Fraction(value) if end is None else r[end]
        for value, r, end in zip(u, rows, ends, strict=True)
    ]
    coef, _ = _active_set(rows, u, ends, TINY)
    if max(map(abs, u)) > 2**350:
        return INFEASIBLE
    if max(map(abs, coef)) > 2**350:
        return UNBOUNDED
    return cost([(*rest, 0 if softness == TINY else softness) for *rest, softness in rows], coef)


def _decimal(fraction):
    return decimal.Decimal(fraction.numerator) / fraction.denominator


def _active_set(rows, u, ends, ridge):
    """Move u to the optimum. `ends` holds 2 for a u at its low end, 3 at its high end, or None."""
    p = len(rows[0][0])
    for _ in range(100 * len(rows)):
        system = [[ridge * (j == k) for k in range(p)] + [0 * ridge] for j in range(p)]
        for (x, y, _, _, softness), value, end in zip(rows, u, ends, strict=True):
            for j in (j for j in range(p) if x[j]):
                if end is None:
                    factor = x[j] / softness
                    system[j] = [s + factor * v for s, v in zip(system[j], [*x, y], strict=True)]
                else:
                    system[j][p] += value * x[j]
        coef = solve(system)
        wanted = [(y - dot(x, coef)) / softness for x, y, _, _, softness in rows]
        free = [i for i, end in enumerate(ends) if end is None]
        blocks = [
            ((rows[i][end] - u[i]) / (wanted[i] - u[i]), i, end)
            for i in free
            for end in ([2] if wanted[i] < rows[i][2] else [3] if wanted[i] > rows[i][3] else [])
        ]
        length, stopped, end = min(blocks, default=(1, None, None))
        for i in free:
            u[i] = min(max(u[i] + length * (wanted[i] - u[i]), rows[i][2]), rows[i][3])
        if stopped is not None:
            u[stopped], ends[stopped] = rows[stopped][end], end
            continue
        for i, (_, _, low, high, _) in enumerate(rows):
            if low < high and ends[i] == (2 if wanted[i] > u[i] else 3) and wanted[i] != u[i]:
                ends[i] = None
                break
        else:
            break
    else:
        assert isinstance(ridge, decimal.Decimal), "the exact pivots went round in a circle"
    return coef, ends


def solve(system):
    """A solution of a semidefinite system, whose last column is its right side."""
    p = len(system)
    for j in (j for j in range(p) if system[j][j]):
        for i in (i for i in range(p) if i != j and system[i][j]):
            factor = system[i][j] / system[j][j]
            system[i] = [a - factor * b for a, b in zip(system[i], system[j], strict=True)]
    return [system[j][p] / system[j][j] if system[j][j] else 0 for j in range(p)]


def least_squares(X, y, weights):
    """The coefficients, from exact normal equations."""
    columns = [*zip(*X, strict=True), y]
    weighted = [[w * v for w, v in zip(weights, c, strict=True)] for c in columns[:-1]]
    return solve([[dot(a, b) for b in columns] for a in weighted])


def trimmed_cost(problem, coef):
    """L0's objective."""
    weights, rows = exact(problem.rows.whole().row_weights()), map(exact, problem.X)
    squares = (
        w * (y - dot(x, coef)) ** 2 for w, x, y in zip(weights, rows, exact(problem.y), strict=True)
    )
    return sum(sorted(squares)[: len(weights) - problem.k])


def trimmed_optimum(problem, columns):
    """L0's optimum on these columns, by enumeration."""
    X, y = [exact(x[columns]) for x in problem.X], exact(problem.y)
    weights, least = exact(problem.rows.whole().row_weights()), []
    for kept in itertools.combinations(range(len(y)), len(y) - problem.k):
        part = [[values[i] for i in kept] for values in (X, y, weights)]
        coef = least_squares(*part)
        least.append(sum(w * (v - dot(x, coef)) ** 2 for x, v, w in zip(*part, strict=True)))
    return min(least)


def is_redundant(problem, column, others):
    """Whether a column is a combination of others, to 4 units in the last place of its terms."""
    used = problem.X[problem.rows.whole().row_weights() > 0]
    X, target = [exact(x[others]) for x in used], exact(used[:, column])
    factors = least_squares(X, target, [1] * len(X)) if len(others) else []
    left = [float(value - dot(x, factors)) for x, value in zip(X, target, strict=True)]
    terms = np.abs(used[:, others]) @ np.abs(np.array(factors, float)) + np.abs(used[:, column])
    return np.linalg.norm(left) <= 4 * np.finfo(float).eps * np.linalg.norm(terms)
