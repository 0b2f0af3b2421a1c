"""From a CVXPY model to its conic form, and from that to a well-scaled model near one point."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import block_diag, csr_array, diags_array

from cvx_robust.exact.local import RADIUS
from cvx_robust.exact.solvers import Runner
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.problems.cones import Cones, ConicForm, triangle
from cvx_robust.problems.impossible import InfeasibleError, UnboundedError, name_of

_ROUNDING = 1e-15  # of its terms: a violation that no float64 x could mend
_SOLVED = {"status": "solved", "status_val": 1, "solve_time": 0, "setup_time": 0, "iter": 0}


class Translation:
    """The `form` that CVXPY gives SCS, with the variable `first` in front, and the way back.

    SCS takes no bounds on variables, so those that CVXPY infers, at times wrongly, stay out.
    `written` are the user's own constraints, for which the model's first ones stand.
    """

    def __init__(self, model: cp.Problem, first: cp.Variable, written: Sequence[Any]) -> None:
        self.model, self.written, p = model, written, first.size
        always = 0 * cp.sum(first) <= 1  # SCS needs a constraint, and we need all of `first`
        whole = cp.Problem(model.objective, [*model.constraints, always])
        data, self._chain, self._inverse = Runner("SCS").compile(whole)
        G, dims = csr_array(data["A"]), data["dims"]
        start = data[cp.settings.PARAM_PROB].var_id_to_col[first.id]
        self._order = order = np.r_[start : start + p, :start, start + p : G.shape[1]]
        P = csr_array(data["P"] if "P" in data else (len(order), len(order)))
        h, row = data["b"], np.arange(G.shape[0])
        is_equation, is_linear = row < dims.zero, row < dims.zero + dims.nonneg
        is_constant = is_linear & (abs(G).sum(axis=1) == 0)
        if np.isnan(h).any() or not all(np.isfinite(a).all() for a in (G.data, P.data, data["c"])):
            raise ValueError("the constraints or the objective hold a NaN, or an infinite factor")
        is_fixed = is_constant | np.isinf(h)  # true or false, whatever the variables
        is_false = is_fixed & is_linear & ((h < 0) | (is_equation & (h != 0)))
        if is_false.any():
            self._kept = is_false
            raise self.infeasible(np.ones(is_false.sum()))
        if (is_fixed & ~is_linear).any():
            raise ValueError("only a linear constraint may have an infinite limit")
        self._kept = kept = ~is_fixed
        zero, linear = int((kept & is_equation).sum()), int((kept & is_linear).sum())
        cones = Cones(zero, linear - zero, dims.soc, dims.psd, dims.exp, dims.p3d)
        cost = P[order][:, order], data["c"][order], float(self._inverse[-1][cp.settings.OFFSET])
        self.form = ConicForm(*cost, G[np.flatnonzero(kept)][:, order], h[kept], cones)

    def solution(self, x: Floats | float = 0.0, z: Floats | float = 0.0) -> Any:
        """A point and multipliers of the form as those of the model, for `Problem.unpack`."""
        point, multipliers = np.zeros(len(self._order)), np.zeros(len(self._kept))
        point[self._order], multipliers[self._kept] = x, z
        raw = {"x": point, "y": multipliers, "info": _SOLVED | {"pobj": np.nan}}
        return self._chain.invert(raw, self._inverse)

    def infeasible(self, z: Floats) -> InfeasibleError:
        """The error for a checked ray, with the constraints that it combines."""
        duals, conflict, involved = self.solution(z=z).dual_vars, [], set()
        for position, each in enumerate(self.model.constraints):
            if flattened(duals.get(each.id, 0.0)).any():
                own = self.written[position] if position < len(self.written) else None
                conflict.append(("the bounds" if own is None else name_of(position, own), own))
                involved |= {variable.name() for variable in each.variables()}
        parts = [self.model.objective.expr, *self.model.variables()]
        limited = {v.name() for part in parts for each in part.domain for v in each.variables()}
        domains = [(f"the domain of {name}", None) for name in sorted(involved & limited)]
        return InfeasibleError(conflict + domains)

    def unbounded(self, ray: Floats) -> UnboundedError:
        """The error for a checked ray, with the variables that it moves."""
        moved, still = self.solution(ray).primal_vars, self.solution().primal_vars
        moving = [v for v in self.model.variables() if abs(moved[v.id] - still[v.id]).sum()]
        return UnboundedError([variable.name() for variable in moving])


def flattened(dual: Any) -> Floats:
    """A dual value as one array: that of a cone comes in parts, which are laid end to end."""
    return np.hstack([np.ravel(p) for p in dual]) if isinstance(dual, list) else np.asarray(dual)


class ConicModel:
    """x = centre + scale·S·v, where v is b and then the helpers, and S starts with T.

    `slack` is h − G·x, with each cone's rows times a factor that keeps them near 1.
    """

    def __init__(self, form: ConicForm, T: Matrix, b: Any, centre: Floats, scale: float) -> None:
        self.form, self.centre, self.scale = form, centre, scale
        row_units, units = form.units(T)
        self.S = csr_array(block_diag([csr_array(T), diags_array(units)]))
        self.v: Any = cp.hstack([b, cp.Variable(len(units), name="helpers")]) if len(units) else b
        s = form.slack(centre) / scale
        sizes = np.maximum(row_units, form.cones.largest(np.abs(s)) / RADIUS)
        self.factors = 1 / np.where(sizes > 0, sizes, 1.0)
        self.A = diags_array(self.factors) @ form.G @ self.S
        self.slack = self.factors * s - self.A @ self.v if len(s) else None
        self._duals: list[tuple[Any, cp.Constraint, float]] = []

    def added_to(self, model: cp.Problem, gain: float) -> cp.Problem:
        """A model in b, with these constraints and this cost."""
        objective = cp.Minimize(model.objective.expr + self._cost(gain))
        return cp.Problem(objective, model.constraints + self.constraints())

    def _cost(self, gain: float) -> Any:
        """The cost above that at the centre, times gain/scale."""
        form, S = self.form, self.S
        linear = gain * ((form.P @ self.centre + form.c) @ S) @ self.v
        if not form.P.count_nonzero():
            return linear
        curvature = (gain * self.scale / 2) * (S.T @ form.P @ S)
        return linear + cp.quad_form(self.v, (curvature + curvature.T) / 2, assume_PSD=True)

    def constraints(self, slack: Any = None) -> list[cp.Constraint]:
        """That the slack, or this one in its place, lies in the cones."""
        slack, constraints, self._duals = self.slack if slack is None else slack, [], []
        for kind, entries in self.form.cones.blocks():
            part = slack[entries[0, 0] : entries[-1, -1] + 1]
            if kind == "nonneg":
                link, sign = part >= 0, 1.0
            elif kind == "zero":
                link, sign = part == 0, -1.0
            else:
                inside, cone = _member(self.form.cones, kind, *entries.shape)
                link, sign = part - inside == 0, -1.0
                constraints += cone
            constraints.append(link)
            self._duals.append((entries.ravel(), link, sign))
        return constraints

    def point(self) -> Floats:
        """The solver's x."""
        return self.centre + self.scale * (self.S @ self.v.value)

    def multipliers(self) -> Floats | None:
        """The solver's multipliers of the scaled rows, if it gives any."""
        z = np.zeros(len(self.factors))
        for entries, link, sign in self._duals:
            if link.dual_value is None:
                return None
            z[entries] = sign * link.dual_value
        return z


def violation(form: ConicForm, T: Matrix, x: Floats) -> float:
    """Roughly how far in b, within a factor of 4, the feasible set lies from x."""
    s = form.slack(x)
    rounding, units = _ROUNDING * form.slack_terms(x), form.units(T)[0]
    if form.cones.contain(s, rounding):
        return 0.0
    units = np.where(units > 0, units, np.inf)  # a row without variables cannot be mended
    near, far = 1e-150, float(np.max(4 * np.sqrt(len(s)) * np.abs(s) / units))
    while far > 4 * near:
        middle = np.sqrt(near) * np.sqrt(far)
        reached = form.cones.contain(s, rounding + middle * np.nan_to_num(units, posinf=1e150))
        near, far = (near, middle) if reached else (middle, far)
    return far


def _member(cones: Cones, kind: str, count: int, size: int) -> tuple[Any, list[cp.Constraint]]:
    """A vector that ranges over `count` cones of this kind, and the constraints that say so."""
    if kind == "psd":
        rows, columns, factors = triangle(size)
        matrix = cp.Variable((rows[-1] + 1, rows[-1] + 1), symmetric=True)
        return cp.multiply(factors, matrix[rows, columns]), [matrix >> 0]
    lines = cp.Variable((size, count))
    cone: cp.Constraint
    if kind == "soc":
        cone = cp.SOC(lines[0], lines[1:], axis=0)
    elif kind == "exp":
        cone = cp.ExpCone(lines[0], lines[1], lines[2])
    elif count == 1:  # CVXPY 1.7 takes one exponent only with scalars
        cone = cp.PowCone3D(lines[0, 0], lines[1, 0], lines[2, 0], cones.power[0])
    else:
        cone = cp.PowCone3D(lines[0], lines[1], lines[2], np.array(cones.power))
    return cp.vec(lines, order="F"), [cone]
