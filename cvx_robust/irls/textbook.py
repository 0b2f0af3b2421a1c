"""The iterations as Schuster gives them, with their history, for teaching."""

from typing import Any

import numpy as np

from cvx_robust.data.validation import seed_from, whole_number
from cvx_robust.irls.batch import design_of
from cvx_robust.irls.linear_model import rounding_error
from cvx_robust.irls.loop import reweight
from cvx_robust.irls.starts import elemental_starts
from cvx_robust.irls.step import cholesky_step
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.linear import weighted_gram
from cvx_robust.numerics.whitening import whiten
from cvx_robust.problems.formulations import BPDN, L0, ConvexProblem, Problem
from cvx_robust.problems.results import Answer, Iterate
from cvx_robust.problems.scales import residual_scale
from cvx_robust.problems.status import Status


class Textbook:
    """A model for `reweight` that records each iterate."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rows = problem, problem.rows.whole()
        self.basis, self.Qt = whiten(problem.X, problem.weights)
        self.step = cholesky_step(self.Qt)
        self.history: list[Iterate] = []
        self.delta = np.full(len(problem.y), getattr(problem, "lam", 0.0))

    def weights(self, r: Floats, floor: float) -> Floats:
        """The weights for the next least-squares fit."""
        problem = self.problem
        if isinstance(problem, L0):
            return problem.kept(r) * 1.0
        if isinstance(problem, BPDN):
            # Eqs. 8, 9 and 11, with λ for the printed 2λ, which solves eq. 6 at twice the λ.
            self.delta = r * np.abs(self.delta) / (np.abs(self.delta) + problem.lam)
            self.delta[np.abs(self.delta) < floor] = floor
            return problem.lam / (np.abs(self.delta) + problem.lam)
        assert isinstance(problem, ConvexProblem)
        # Eq. 2 for LAD, and ψ(r)/r in general. `floor` is the paper's ε.
        side = np.where(r < 0, -problem.term.low, problem.term.high)
        return side / np.maximum(np.abs(r), np.maximum(problem.term.softness * side, floor))

    def measure(
        self, b: Floats, scale: float, refresh: bool, step: Floats
    ) -> tuple[float, float, float]:
        """Eqs. 3 and 14, written as a correction to b."""
        r, coef = self.rows.y - b @ self.Qt, self.basis.T @ b
        self.history.append(Iterate(coef, self.problem.objective_from(r, coef)))
        rounding = rounding_error(b, 1e-150)
        scale = residual_scale(self.problem.rows, r)
        weights = self.weights(r, max(1e-9 * scale, 100 * rounding)) * self.rows.row_weights()
        self.step.factorise(weights, True, np.empty((0, 0)), np.inf)
        self.step.solve(self.Qt @ (weights * r), step)
        return scale, 0.0, rounding

    def run(self, b: Floats, max_iter: int) -> Answer:
        """Iterate from b."""
        self.history = []
        converged, n_iter, _, _ = reweight(self, b, 0.0, max_iter, 1e-12, False)
        status = Status.CONVERGED if converged else Status.ITERATION_LIMIT
        history = tuple(self.history)
        return Answer(history[-1].coef, status, n_iter, self.basis.collinear(), history=history)


def solve_textbook(
    problem: Problem,
    max_iter: int | None = None,
    start: Floats | None = None,
    n_starts: int = 100,
    rng: Any = None,
) -> Answer:
    """Plain IRLS from `start` or least squares. L0 reports the best of `n_starts` random starts."""
    if problem.penalty is not None or problem.rows.is_dask:
        raise ValueError("the textbook iteration takes no penalties, bounds or Dask arrays")
    model, max_iter = Textbook(problem), max_iter or 20_000
    if start is not None:
        return model.run(model.basis.coordinates(start), max_iter)
    weights = model.rows.row_weights()
    starts = [np.linalg.solve(weighted_gram(model.Qt.T, weights), model.Qt @ (weights * problem.y))]
    if isinstance(problem, L0):
        design, count = design_of(model.Qt, weights), whole_number(n_starts, "n_starts")
        starts.extend(elemental_starts(design, problem.y, count, seed_from(rng)))
    answers = (model.run(b, max_iter) for b in starts)
    return min(answers, key=lambda answer: answer.history[-1].objective)
