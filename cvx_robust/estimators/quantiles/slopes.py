"""The test that slopes are equal across quantiles (Koenker and Bassett).

The error of quantile k is about Hₖ⁻¹·Σ weight·(τₖ − [r < 0])·x, where the bread Hₖ sums the rows'
densities times xxᵀ. So for independent rows, and with J = Σ weight²·xxᵀ,

    cov(bⱼ, bₖ) = (min(τⱼ, τₖ) − τⱼτₖ)·Hⱼ⁻¹·J·Hₖ⁻¹.

Under `cluster` or `hac`, the middle part is the variance found in the scores of all quantiles.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cvx_robust.data.rows import Block
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.inference.hypotheses import Wald, wald
from cvx_robust.estimators.inference.sums import Sums, inverse_of
from cvx_robust.numerics.arrays import Floats, dense


def columns_of(fit: Fit, names: str | Sequence[str] | None) -> list[int]:
    """Those of these coefficients or terms; by default, of the slopes that the data determine."""
    if names is None:
        if not (fit.data.intercept or fit.data.absorbed):
            raise ValueError("without an intercept, name the coefficients that should be equal")
        redundant = {group[-1] for group in fit.estimates.collinear}
        return [j for j in range(fit.data.intercept, len(fit.coef)) if j not in redundant]
    known = (fit.data.terms or {}) | {name: [j] for j, name in enumerate(fit.names)}
    names = list(names) if np.iterable(names) and not isinstance(names, str) else [str(names)]
    if unknown := [name for name in map(str, names) if name not in known]:
        raise ValueError(f"no coefficient is called {unknown[0]!r}: choose from {', '.join(known)}")
    return list(dict.fromkeys(j for name in names for j in known[str(name)]))


class Slopes:
    """The joint covariance of several quantiles of the same rows, in the basis of their `Sums`."""

    def __init__(self, fits: list[Fit]) -> None:
        fits = sorted(fits, key=lambda fit: fit.score.tau)
        first, taus = fits[0], np.array([fit.score.tau for fit in fits])
        if len(fits) < 2:
            raise ValueError("a test of equal slopes needs two quantiles or more")
        if first.data.absorbed:
            raise ValueError("slopes cannot be compared across quantiles with absorbed effects")
        if bare := [fit for fit in fits if not fit.uncertainty.known.any()]:
            raise ValueError(f"at tau {bare[0].score.tau:g} there are {bare[0].uncertainty.note}")
        sums = Sums(first)
        equations = [fit.estimator.linearised(fit, sums) for fit in fits]
        if first.dependence is None:
            meat = np.kron(np.minimum.outer(taus, taus) - np.outer(taus, taus), sums.meat(1.0))
        else:
            scores = (each.scores for each in equations)
            meat, _ = first.dependence.meat(partial(_scores, sums), *scores)
        inverses = np.array([inverse_of(each.bread) for each in equations])
        count, p, _ = inverses.shape
        blocks = meat.reshape(count, p, count, p).swapaxes(1, 2)
        self.blocks = inverses[:, None] @ blocks @ inverses
        for k, each in enumerate(equations):
            self.blocks[k, k] += each.unseen
        self.coef, self.T = np.array([fit.coef for fit in fits]), dense(sums.basis.T)
        self.dof, self.is_dependent = first.uncertainty.residual_dof, first.dependence is not None
        self.names = first.names

    def test(self, columns: list[int]) -> Wald:
        """That each of these coefficients is the same at all quantiles."""
        if not columns:
            raise ValueError("there is no slope to test")
        if free := [self.names[j] for j in columns if not self.T[j].any()]:
            raise ValueError(f"{free[0]} cannot be tested: the data do not determine it")
        # Nearly collinear columns are made orthogonal before anything is squared.
        axes, triangle = np.linalg.qr(self.T[columns].T)
        gaps = np.linalg.solve(triangle.T, np.diff(self.coef[:, columns], axis=0).T).T.ravel()
        blocks = np.diff(np.diff(axes.T @ self.blocks @ axes, axis=0), axis=1)
        share = 1 - (len(gaps) - 1) / self.dof if self.is_dependent else 1.0  # Hotelling's
        return wald(gaps, blocks.swapaxes(1, 2).reshape(len(gaps), -1), self.dof, share)


def _scores(sums: Sums, block: Block, *scores: Floats) -> Floats:
    Q = dense(sums.basis.transposed(block.X)).T * (block.row_weights() / sums.row_weight)[:, None]
    return np.hstack([Q * each[:, None] for each in scores])
