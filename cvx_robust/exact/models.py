"""A user's own CVXPY model, solved in its conic form. A referee checks each claim of the solver."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.sparse import diags_array

from cvx_robust.exact.conic import ConicModel, Translation, violation
from cvx_robust.exact.rays import cleaned, refuse_impossible
from cvx_robust.exact.solvers import STEADY_OSQP, Runner
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.cones import ConicForm, Referee
from cvx_robust.problems.status import Status

# Each round's scale over that of x. Zooming in sharpens a corner, but flattens a curved cone.
_ZOOMS = (1.0, 1.0, 1e-4, 1e-8, 1e-12, 1.0, 1e-1, 1e-2, 10.0, 1e-6)
_BURSTS = (2000, 10_000, 50_000)
_ROUNDS_TO_DOUBT = 3  # after which a ray is sought, even if the solver claims an optimum


class ModelAnswer(NamedTuple):
    """How a solve ended."""

    status: Status
    detail: str
    n_iter: int
    has_point: bool  # the model's variables and dual values have been set
    bound: float | None  # from the checked dual point: an upper one for Maximize
    size: float  # of the objective's terms, against which the gap was judged


def solve_model(
    model: cp.Problem,
    solver: str,
    referee: Referee,
    max_iter: int | None = None,
    time_limit: float | None = None,
    **solver_options: Any,
) -> ModelAnswer:
    """Solve a convex model, in rounds that are centred on the last point, until one is accepted.

    Raises an `InfeasibleError` or an `UnboundedError` if the referee accepts a ray.
    """
    runner = Runner(solver, max_iter, time_limit, **solver_options)
    translation = Translation(model, cp.Variable(), model.constraints)
    sense = -1.0 if isinstance(model.objective, cp.Maximize) else 1.0
    given, last = translation.form, None
    x, given_units = np.zeros(len(given.c)), given.balance()[1]
    limits = given.reach(x, given.cones.zero + given.cones.nonneg)

    def unpack(x: Floats, z: Floats, status: str = cp.USER_LIMIT) -> float:
        solution = translation.solution(x, z)
        solution.status = status
        with np.errstate(all="ignore"):  # x may lie outside an atom's domain
            model.unpack(solution)
        solution.opt_val = model.value
        return sense * np.asarray(model.value).real.item()

    for turn, zoom in enumerate(_ZOOMS):
        guesses = (x, limits, x, given_units)  # at the size of a point, until there is one
        form, _, back = given.evened(x if last else guesses[turn % len(guesses)])
        row_units, units = form.balance()
        if found := _solve_near(form, x, units, zoom if last else 1.0, runner):
            x, z = found
            last = x, back @ z
            for point in _with_zeros(x, units):
                cost = unpack(point, last[1])
                for dual in _with_zeros(z, 1 / row_units):
                    if proof := referee.proof(form, point, dual, cost):
                        unpack(point, back @ dual, cp.OPTIMAL)
                        bound, n_iter = sense * proof.bound, runner.n_iter
                        return ModelAnswer(Status.CONVERGED, "", n_iter, True, bound, proof.size)
        if turn == _ROUNDS_TO_DOUBT or (turn < _ROUNDS_TO_DOUBT and not found):
            form = given.evened(limits).form if last else form  # a false point is no guide
            nearest = refuse_impossible(None, form, form.balance()[1], translation, referee)
            x = x if last else nearest
        if runner.limit_reached():
            break
    size = abs(unpack(*last)) if last else 0.0
    return ModelAnswer(*runner.failure(), runner.n_iter, last is not None, None, size)


def points_as_written(
    model: cp.Problem,
    solver: str,
    max_iter: int | None = None,
    time_limit: float | None = None,
    **solver_options: Any,
) -> Iterator[int]:
    """Leave the solver's points in the very model, after ever longer runs. Nothing is checked.

    Gives the number of iterations so far, each time.
    """
    runner = Runner(solver, max_iter, time_limit, **solver_options)
    for burst in _BURSTS:
        runner.n_stalled = STEADY_OSQP
        run = runner.run(model, burst)
        if run.has_point:
            yield runner.n_iter
        if run.solved or not run.has_point or runner.limit_reached():
            return


def _solve_near(
    form: ConicForm, x: Floats, units: Floats, zoom: float, runner: Runner
) -> tuple[Floats, Floats] | None:
    """The solver's x and z. SCIP's z is wrong or absent, and as a hint Clarabel's will do."""
    T, b = diags_array(units).tocsr(), cp.Variable(len(x))
    slopes, curvatures = np.abs(form.P @ x + form.c) * units, form.P.diagonal() * units**2
    scale = max(zoom * float(np.mean(np.abs(x) / units)), violation(form, T, x))
    scale = scale or float(slopes.max() / (curvatures.max() or np.inf)) or zoom
    near = ConicModel(form, T, b, x, scale)
    gain = 1 / (max(slopes.max(), scale * curvatures.max()) or 1.0)
    spare = [] if len(form.h) else [cp.Variable() == 0]  # SCS needs a constraint
    program = near.added_to(cp.Problem(cp.Minimize(0), spare), gain)
    if not runner.run(program).has_point:
        return None
    x = near.point()
    if runner.solver == "SCIP" or near.multipliers() is None:
        Runner("CLARABEL").run(program)
    z = near.multipliers()
    return x, near.factors * (0.0 if z is None else z) / gain


def _with_zeros(values: Floats, units: Floats) -> Iterator[Floats]:
    """The values, and guesses at which of them stand for zeros, whose noise no check can excuse."""
    yield values
    yield units * cleaned(values / units)
    yield 0 * values
