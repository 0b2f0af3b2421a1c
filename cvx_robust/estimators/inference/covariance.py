"""The covariance of a fit's coefficients, or the reason why there is none."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvx_robust.data.messages import warn
from cvx_robust.data.validation import number_in
from cvx_robust.estimators.cautions import FitWarning
from cvx_robust.estimators.inference.correlated import correlated
from cvx_robust.estimators.inference.sums import Covariance, NoCovariance, Sums, root_of
from cvx_robust.numerics.arrays import MAX_COLUMNS, Floats, Mask, Matrix, dense

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

PENALTIES: tuple[str, ...] = ("l1", "l2", "bounds", "constraints", "penalty")
COVARIANCES = ("sandwich", "classical")


class Uncertainty(NamedTuple):
    """The covariance as root·rootᵀ, and a mask of the coefficients that have one.

    Attributes
    ----------
    dof, residual_dof : t's degrees of freedom for each coefficient, and for predictions.
    note : which covariance it is, or why there is none.
    doubt : why the intervals may not hold their level, or "".
    basis : the change of variables in which the covariance was found.
    hidden : the root of a covariance that clusters cannot show, as that of their own dummies.
    """

    root: Floats
    known: Mask
    dof: Any
    residual_dof: float
    note: str
    doubt: str = ""
    basis: Any = None
    hidden: Floats | None = None

    def errors(self) -> Floats:
        """The root of the covariance's diagonal."""
        return np.where(self.known, np.sqrt(np.einsum("ij,ij->i", self.root, self.root)), np.nan)

    def covariance(self) -> Floats:
        """The covariance, NaN where there is none."""
        if not self.known.any():  # a wide lasso has no room for p×p numbers
            return np.broadcast_to(np.nan, 2 * self.known.shape)
        return np.where(np.outer(self.known, self.known), self.root @ self.root.T, np.nan)

    def whole_root(self) -> Floats:
        """`root` with the `hidden` part, for predictions and joint tests."""
        return self.root if self.hidden is None else np.hstack([self.root, self.hidden])

    def of_predictions(self, design: Matrix) -> Floats:
        """The standard error of design·coef."""
        errors = np.sqrt(((design @ self.whole_root()) ** 2).sum(axis=1))
        return errors if self.known.any() else errors * np.nan

    def interval(self, centre: Floats, error: Floats, level: float, dof: Any) -> Floats:
        """The two ends of Student's interval, as columns."""
        from scipy.special import stdtrit

        half = stdtrit(dof, (1 + number_in(level, "level", 0, 1)) / 2) * error
        return np.stack([centre - half, centre + half], axis=1)

    def pvalues(self, coef: Floats, error: Floats) -> Floats:
        """Two-sided, from Student's t."""
        from scipy.special import stdtr

        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * stdtr(self.dof, -np.abs(coef / error))


def uncertainty(fit: "Fit") -> Uncertainty:
    """The covariance that the fit asked for. It warns of any doubt, and of a collapse."""
    if fit.penalty:
        return _unknown(fit, "the usual ones are invalid under a penalty or constraints")
    try:
        found = _estimated(fit)
    except NoCovariance as cause:
        found = _unknown(fit, str(cause))
        warn(found.note, FitWarning)
    if found.doubt:
        warn(found.doubt, FitWarning)
    return found


def _estimated(fit: "Fit") -> Uncertainty:
    if fit.data.rows.n_observations <= fit.rank:
        raise NoCovariance("there are no more rows than coefficients")
    if fit.data.rows.p > MAX_COLUMNS:
        raise NoCovariance(f"their matrix would be dense, with over {MAX_COLUMNS:,} columns")
    if not fit.scale and not fit.score.is_l1:
        raise NoCovariance("in an exact fit the residuals say nothing of the noise")
    sums = Sums(fit)
    inner, dof, residual_dof, name, doubt, hidden = _covariance(fit, sums)
    T = dense(sums.basis.T)
    root, hidden = T @ root_of(inner), None if hidden is None else T @ hidden
    note, known = f"covariance: {fit.cov_type} ({name})", np.asarray(root.any(axis=1))
    return Uncertainty(root, known, dof, residual_dof, note, doubt, T, hidden)


def dof_of(fit: "Fit", contrasts: Floats) -> Any:
    """The degrees of freedom of combinations of the coefficients, given as rows times `basis`."""
    dof = fit.uncertainty.dof
    return _covariance(fit, Sums(fit, contrasts)).dof if np.ndim(dof) else dof


def _covariance(fit: "Fit", sums: Sums) -> Covariance:
    if fit.dependence is not None:
        return correlated(fit, sums, fit.dependence)
    if fit.cov_type == "classical":
        return fit.estimator.classical_covariance(fit, sums)
    return fit.estimator.covariance(fit, sums)


def _unknown(fit: "Fit", cause: str) -> Uncertainty:
    p, note = fit.data.rows.p, f"no standard errors: {cause}"
    return Uncertainty(np.zeros((p, 0)), np.zeros(p, dtype=bool), math.nan, math.nan, note)
