"""Seeded random CVXPY models whose status is known by construction.

Every constraint holds at a planted point, and every cost is bounded below where they hold. So a
model has an optimum, unless a contradiction or a ray is added on purpose. Each model is built twice
from the same draws: once in awkward units, and once as a well-scaled twin for reference solvers.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

KINDS = ("tall", "wide", "banded", "sparse", "slack", "dense row")
HAZARDS = {
    "large": 1 / 15,
    "parameters": 0.25,
    "maximize": 0.2,
    "no objective": 0.06,
    "integers": 0.25,
    "exact fit": 0.12,
    "tight": 0.25,
    "split equality": 0.15,
    "repeated": 0.15,
    "collinear": 0.12,
    "unused direction": 0.1,
    "infeasible": 0.1,
    "unbounded": 0.08,
    "variable units": 0.15,
    "row units": 0.15,
    "objective units": 0.15,
    "outliers": 0.1,
    "far limits": 0.1,
    "offsets": 0.1,
}


@dataclass
class Unknown:
    """A variable that equals unit * (its twin) + offset, with its own bounds and planted value."""

    variable: cp.Variable
    unit: np.ndarray
    offset: np.ndarray
    low: np.ndarray
    high: np.ndarray
    planted: np.ndarray


@dataclass
class Version:
    """A model in one set of units. A point is a list of arrays, always in the twin's units."""

    model: cp.Problem
    unknowns: list[Unknown]
    row_units: list[np.ndarray]
    objective_unit: float

    def point(self):
        return [(each.variable.value - each.offset) / each.unit for each in self.unknowns]

    def move_to(self, point):
        """Give the variables this point, clipped to their own bounds."""
        for each, value in zip(self.unknowns, point, strict=True):
            each.variable.value = each.unit * np.clip(value, each.low, each.high) + each.offset


@dataclass
class RandomModel:
    """The versions list their variables and constraints in the same order.

    They are the same problem, but that the twin has milder outliers and nearer limits. So a point
    that is feasible in the twin is feasible in the given version.
    """

    kind: str
    hazards: list[str]
    truth: str  # "optimal", "infeasible" or "unbounded"
    given: Version
    twin: Version

    @property
    def model(self):
        return self.given.model


def random_model(seed):
    rng = np.random.default_rng([seed, 0])
    kind = str(rng.choice(KINDS))
    hazards = [name for name, chance in HAZARDS.items() if rng.random() < chance]
    if "unbounded" in hazards and {"infeasible", "no objective"} & set(hazards):
        hazards.remove("unbounded")
    truth = next((name for name in ("infeasible", "unbounded") if name in hazards), "optimal")
    given, twin = (Builder(seed, kind, hazards, awkward).build() for awkward in (True, False))
    return RandomModel(kind, hazards, truth, given, twin)


def flat(expression):
    return expression if expression.ndim == 1 else cp.vec(expression, order="F")


class Builder:
    """Draws one version. No draw may depend on `awkward`, or the versions would part ways."""

    def __init__(self, seed, kind, hazards, awkward):
        self.rng = np.random.default_rng([seed, 1])
        self.kind, self.hazards, self.awkward = kind, hazards, awkward
        self.unknowns, self.costs, self.constraints, self.row_units = [], [], [], []
        self.drift = None

    def build(self):
        if {"unbounded", "unused direction"} & set(self.hazards):
            self.drift = self.variable((), "free", np.zeros(()))
        rows, columns = self.sizes()
        x = self.variable((columns,))
        self.main_part(x, rows)
        views = [x]
        for _ in range(self.pick(0, 0, 1, 1, 2)):
            shape = tuple(map(int, self.rng.integers(2, 5, size=self.pick(0, 1, 2, 2))))
            views.append(self.variable(shape))
            self.add_cost(self.coupled(self.affine(views[-1]), x))
        if self.chance(0.6):
            self.add_cost(self.affine(x))
        for _ in range(self.pick(0, 1, 1, 2, 3) + ("no objective" in self.hazards)):
            self.add_constraint(self.affine(self.pick(*views)))
        if "far limits" in self.hazards:
            far = 10 ** self.rng.uniform(4, 9)
            self.require(self.pick(x, -x, cp.abs(x)), "<=", far if self.awkward else 1e3)
        if "infeasible" in self.hazards:
            self.add_contradiction(x)
        if "unbounded" in self.hazards:
            self.costs.append(-(10 ** self.rng.uniform(-3, 0)) * self.drift)
            if self.chance(0.5):
                self.require(self.drift, ">=", -1)
        return self.version()

    def version(self):
        unit = float(self.units("objective units"))
        cost = sum(self.costs[1:], self.costs[0])
        cost = cost if unit == 1 else unit * cost
        if "no objective" in self.hazards:
            objective = cp.Minimize(0)
        else:
            objective = cp.Maximize(-cost) if "maximize" in self.hazards else cp.Minimize(cost)
        model = cp.Problem(objective, self.constraints)
        used = {variable.id for variable in model.variables()}
        unknowns = [each for each in self.unknowns if each.variable.id in used]
        for each in unknowns:
            each.variable.value = None
        return Version(model, unknowns, self.row_units, unit)

    # Numbers

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def numbers(self, shape=()):
        values = self.rng.normal(size=shape)
        return np.round(1.5 * values) if "integers" in self.hazards else values

    def positive(self, shape=()):
        values = self.rng.uniform(0.2, 3, size=shape)
        return np.ceil(values) if "integers" in self.hazards else values

    def slack(self, shape):
        """Room at the planted point."""
        return self.positive(shape) * (self.rng.random(shape) > 0.8 * ("tight" in self.hazards))

    def units(self, hazard, shape=()):
        """One unit for all entries, or one for each."""
        units = 10 ** self.rng.uniform(-6, 6, size=self.pick((), shape))
        return units if self.awkward and hazard in self.hazards else np.float64(1)

    def data(self, value, **attributes):
        """A constant, or at times a parameter that holds it."""
        if "parameters" in self.hazards and self.chance(0.5) and np.size(value) <= 500:
            return cp.Parameter(np.shape(value), value=value, **attributes)
        return value

    def sizes(self):
        if "large" not in self.hazards:
            columns = int(2 * 25 ** self.rng.random())
            rows = int(columns * self.rng.uniform(1.2, 4)) + 1
        elif self.kind in ("tall", "slack"):
            rows = int(self.rng.integers(300, 800))
            columns = int(self.rng.integers(5, 20))
        else:
            columns = int(300 * (2000 / 300) ** (self.rng.random() ** 3))
            rows = int(columns * self.rng.uniform(0.6, 1.3))
        return (min(columns // 2, 15) if self.kind == "wide" else rows), columns

    def matrix(self, rows, columns):
        """A matrix with the model's structure."""
        if self.kind in ("tall", "wide", "slack"):
            A = self.numbers((rows, columns))
            if "collinear" in self.hazards:
                A[:, -1] = 2 * A[:, 0]
            return self.data(A)
        i = np.repeat(np.arange(rows), 3)
        j = self.rng.integers(columns, size=len(i))
        if self.kind == "banded":
            j = np.minimum(i * columns // rows + j % 4, columns - 1)
        A = sp.csc_array((self.numbers(len(i)), (i, j)), shape=(rows, columns))
        if "collinear" in self.hazards:
            A = sp.hstack([A[:, :-1], 2 * A[:, [-2]]])
        return self.pick(sp.csr_array, sp.csc_array, sp.csr_matrix, sp.coo_array)(A)

    # Affine expressions

    def variable(self, shape, limits=None, planted=None):
        """A new variable, seen in the twin's units."""
        planted = self.numbers(shape) if planted is None else planted
        limits = limits or self.pick(*["free"] * 4, "nonneg", "nonpos", "box", "floor")
        unit, offset = self.units("variable units", shape), 10 ** self.rng.uniform(1, 4)
        signed = limits in ("nonneg", "nonpos")
        offset = unit * offset * (self.awkward and "offsets" in self.hazards and not signed)
        low, high, attributes = np.full(shape, -np.inf), np.full(shape, np.inf), {}
        if limits == "nonneg":
            planted, low, attributes = np.abs(planted), np.zeros(shape), {"nonneg": True}
        elif limits == "nonpos":
            planted, high, attributes = -np.abs(planted), np.zeros(shape), {"nonpos": True}
        elif limits != "free":
            low = planted - self.slack(shape)
            high = planted + self.slack(shape) if limits == "box" else high
            attributes = {"bounds": [unit * low + offset, unit * high + offset]}
        variable = cp.Variable(shape, **attributes)
        variable.value = unit * planted + offset
        self.unknowns.append(Unknown(variable, unit, offset, low, high, planted))
        view = variable - offset if np.any(offset) else variable
        view = view if np.all(unit == 1) else cp.multiply(1 / unit, view)
        if self.drift is None:
            return view
        # The view stays as it is while the drift grows and the variable follows, within its bounds.
        direction = self.positive(shape) * (self.rng.random(shape) < 0.5) * np.isinf(high)
        return view - direction * self.drift

    def affine(self, view):
        """A vector made from a variable by affine atoms."""
        if view.ndim == 2:
            view = self.matrix_atom(view)
        view = flat(view)
        for _ in range(self.pick(0, 1, 1, 2)):
            view = flat(self.vector_atom(view))
        return view

    def vector_atom(self, v):
        n, rng = v.size, self.rng
        local = [
            lambda: v[::-1],
            lambda: v[int(rng.integers(n)) :: self.pick(1, 2)],
            lambda: v[int(rng.integers(-n, n))],
            lambda: cp.diff(v, self.pick(1, 1, 2)) if n > 2 else -v,
            lambda: cp.multiply(self.data(self.numbers(n)), v),
            lambda: v / self.positive(self.pick((), n)),
            lambda: cp.convolve(self.positive(2), v),
            lambda: cp.hstack([v, -v[:1]]),
        ]
        spread = [
            lambda: v[rng.integers(n, size=min(n, 8))],
            lambda: v[np.arange(n) % 3 == 0],
            lambda: self.matrix(int(rng.integers(1, 8)), n) @ v if n > 1 else v,
            lambda: v @ self.numbers((n, 2)),
            lambda: v - v[0],
            lambda: cp.sum(v),
        ]
        small = [
            lambda: cp.cumsum(v),
            lambda: self.matrix_atom(cp.vstack([v, v[::-1]])),
            lambda: cp.diag(v) @ self.numbers(n) if n > 1 else v,
        ]
        options = local if self.kind == "banded" else local + spread + small * (n <= 30)
        return self.pick(*options)()

    def matrix_atom(self, M):
        rows, columns = M.shape
        side, axis = min(M.shape), self.pick(0, 1)
        return self.pick(
            lambda: M.T,
            lambda: M[:, -1],
            lambda: M[1:, ::-1],
            lambda: M[self.rng.integers(rows, size=3), self.rng.integers(columns, size=3)],
            lambda: cp.reshape(M, (columns, rows), order=self.pick("C", "F")),
            lambda: cp.sum(M, axis=axis, keepdims=self.chance(0.5)),
            lambda: cp.cumsum(M, axis=axis),
            lambda: cp.diff(M, axis=0),
            lambda: cp.trace(M[:side, :side]),
            lambda: cp.diag(M[:side, :side]) if side > 1 else M,
            lambda: cp.kron(self.numbers((2, 1)), M),
            lambda: cp.kron(M, self.numbers((1, 2))),
            lambda: cp.hstack([M, M[:, :1]]),
            lambda: cp.multiply(self.numbers((1, columns)), M),
            lambda: M - M[:1, :],
            lambda: self.data(self.numbers((2, rows))) @ M,
            lambda: M @ sp.csr_array(self.numbers((columns, 2))),
        )()

    def coupled(self, v, x):
        return v + x[self.rng.integers(x.size, size=v.size)] if self.chance(0.7) else v

    def residual(self, v, outliers=False):
        target = v.value + self.numbers(v.shape) * ("exact fit" not in self.hazards)
        if outliers:
            gross = 10 ** self.rng.uniform(3, 9, size=v.shape)
            signs = self.rng.choice([-1, 0, 1], size=v.shape, p=[0.04, 0.88, 0.08])
            target = target + signs * (gross if self.awkward else 100)
        return v - self.data(target)

    # Convex expressions that are never negative

    def piecewise_entries(self, r):
        width = self.positive() / 4
        return self.pick(
            lambda: cp.abs(r),
            lambda: cp.pos(r),
            lambda: cp.neg(r),
            lambda: cp.pos(cp.abs(r) - width),
            lambda: cp.maximum(r, -width * r),
            lambda: cp.maximum(r, 2 * r - width, 0),
            lambda: -cp.minimum(r, 0),
            lambda: cp.abs(r) + width * cp.pos(r - 1),
            lambda: cp.maximum(cp.abs(r), width * cp.abs(r - 1)),
        )()

    def piecewise_total(self, r):
        return self.pick(
            lambda: cp.norm1(r),
            lambda: cp.norm_inf(r),
            lambda: cp.tv(r) if r.size > 1 else cp.norm(r, 1),
            lambda: cp.sum(self.piecewise_entries(r)),
            lambda: self.positive(r.size) @ self.piecewise_entries(r),
            lambda: cp.max(self.piecewise_entries(r)),
            lambda: cp.max(r) - cp.min(r),
            lambda: cp.pos(cp.norm1(r) - 1),
            lambda: cp.maximum(cp.norm1(r[::2]), 2 * cp.norm_inf(r)),
            lambda: cp.max(cp.sum(cp.abs(cp.vstack([r, r[::-1] - 1])), axis=self.pick(0, 1))),
            lambda: cp.sum(cp.max(cp.vstack([r, -2 * r]), axis=0)),
        )()

    def quadratic_total(self, r):
        return self.pick(
            lambda: cp.sum_squares(r),
            lambda: self.positive(r.size) @ cp.square(r),
            lambda: cp.sum(cp.huber(r, self.positive())),
            lambda: cp.sum(cp.square(self.pick(cp.pos, cp.neg, cp.abs)(r))),
            lambda: cp.sum(cp.huber(cp.pos(r), self.positive())),
            lambda: cp.sum_squares(cp.pos(self.piecewise_entries(r) - 0.25)),
            lambda: cp.square(cp.norm_inf(r)),
            lambda: self.quadratic_form(r),
        )()

    def quadratic_form(self, r):
        if r.size > 20 or (r.size > 1 and self.chance(0.3)):
            D = sp.eye_array(r.size - 1, r.size) - sp.eye_array(r.size - 1, r.size, k=1)
            return cp.quad_form(r, sp.csc_array(D.T @ D), assume_PSD=True)
        B = self.rng.integers(-2, 3, size=(self.pick(r.size // 2, r.size) + 1, r.size))
        B[0, 0] = 1
        return cp.quad_form(r, B.T @ B / 4)

    def robust_total(self, r):
        """A loss that grows linearly, with its residuals in their own units."""
        unit = float(self.units("row units"))
        r = r if unit == 1 else unit * r
        return self.pick(
            lambda: cp.norm1(r) / unit,
            lambda: cp.sum(cp.huber(r, unit * self.positive())) / unit**2,
            lambda: cp.sum(0.3 * cp.pos(r) + 0.7 * cp.neg(r)) / unit,
            lambda: cp.sum(cp.pos(cp.abs(r) - unit / 2)) / unit,
        )()

    # Costs and constraints

    def main_part(self, x, rows):
        fitted = self.matrix(rows, x.size) @ x
        if self.kind == "slack":
            self.add_slacks(fitted)
        elif self.kind == "wide" and self.chance(0.6):
            self.require(fitted, "==", fitted.value)
            self.costs.append(self.pick(cp.norm1, self.piecewise_total, self.quadratic_total)(x))
        elif self.chance(0.25):
            self.add_constraint(fitted)
            self.add_cost(x)
        else:
            self.add_cost(fitted, outliers="outliers" in self.hazards)
        if self.kind == "dense row":
            total = self.pick(cp.sum(x), self.positive(x.size) @ x)
            self.require(total, self.pick("==", "<=", ">="), total.value)

    def add_slacks(self, fitted):
        r = self.residual(fitted)
        slacks = self.variable(r.shape, "nonneg", np.abs(r.value) + self.slack(r.shape))
        if self.chance(0.3):
            self.require(r + slacks, "==", (r + slacks).value)
        else:
            self.require(r, "<=", slacks)
            if self.chance(0.5):
                self.require(r, ">=", -slacks)
        if self.drift is not None:  # the variable's own bound does not hold its view
            self.require(slacks, ">=", 0)
        self.costs.append(self.pick(cp.sum, cp.sum, cp.sum_squares, cp.max)(slacks))

    def add_cost(self, v, outliers=False):
        r = self.residual(v, outliers)
        losses = self.robust_total, self.piecewise_total, self.quadratic_total
        if outliers:
            cost = self.robust_total(r)
        elif self.chance(0.1):  # either cost is bounded below once the sum is held
            self.require(cp.sum(r), "==", r.value.sum())
            cost = self.pick(cp.max(r), -cp.min(r))
        else:
            cost = self.pick(*losses)(r)
        if self.chance(0.5):
            cost = self.data(self.positive(), nonneg=True) * cost
        self.costs.append(cost)

    def add_constraint(self, v):
        form = self.pick("equal", "affine", "affine", "entries", "total", "both sides")
        if form == "equal":
            v = v[: max(1, min(v.size // 2, 20))] if self.chance(0.8) else v
            self.require(v, "==", self.data(v.value))
        elif form == "affine":
            limit = v.value + self.slack(v.shape)
            self.require(v, "<=", self.data(limit))
            if self.chance(0.5):  # a linear cost that these multipliers, some zero, bound below
                multipliers = self.positive(v.size) * (self.rng.random(v.size) < 0.6)
                self.costs.append(multipliers @ (limit - v))
        else:
            convex = self.piecewise_total if form == "total" else self.piecewise_entries
            left = convex(self.residual(v))
            right = cp.minimum(v, 1 - v) if form == "both sides" else cp.Constant(0)
            limit = left.value - right.value + self.slack(left.shape)
            self.require(left, "<=", right + limit if form == "both sides" else limit)

    def add_contradiction(self, x):
        """Constraints that can each be met, but that together miss by a margin."""
        margin = 10 ** self.rng.uniform(-4, 0)
        v = self.matrix(int(self.rng.integers(2, 6)), x.size) @ x
        r, weights = v - v.value, self.positive(v.size)
        form = self.pick("inequalities", "equalities", "norm", "chain", "bounds")
        if form in ("inequalities", "equalities"):
            self.require(r[:1], "<=" if form == "inequalities" else "==", 0)
            self.require(r[1:], "<=" if form == "inequalities" else "==", 0)
            self.require(weights @ r, self.pick(">=", "=="), margin * weights.sum())
        elif form == "norm":
            self.require(self.pick(cp.norm1(r), cp.sum(cp.pos(r)), r.size * cp.max(r)), "<=", 1)
            self.require(cp.sum(r), ">=", 1 + margin * r.size)
        elif form == "chain":
            self.require(cp.diff(r), ">=", 0)
            self.require(r[0], ">=", r[-1] + margin * r.size)
        else:
            self.require(r[0], "==", 0)
            self.drift = None  # which would let the new variable's view be negative
            shares = self.variable((3,), "nonneg", np.ones(3))
            self.require(cp.sum(shares) + r[0], "<=", -margin)

    def require(self, left, relation, right):
        """Add a constraint, in any of the ways to write it."""
        relations = [relation]
        if relation == "==" and "split equality" in self.hazards:
            relations = ["<=", ">="]
        if "repeated" in self.hazards and self.chance(0.6):
            relations *= 2
        for each in relations:
            unit = self.units("row units", left.shape)
            a, b = left, right
            if np.any(unit != 1):
                a, b = cp.multiply(unit, a), cp.multiply(unit, b)
            if self.chance(0.3):
                a, b, each = -a, -b, {"<=": ">=", ">=": "<=", "==": "=="}[each]
            self.constraints.append(a == b if each == "==" else a <= b if each == "<=" else a >= b)
            self.row_units.append(unit)
