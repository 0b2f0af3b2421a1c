"""The problems as users get them: a parameter that is left out is chosen from the data."""

from cvx_robust.problems import formulations


class _DefaultThreshold(formulations.ConvexProblem):
    def _default(self) -> float:
        from cvx_robust.solving.thresholds import default_threshold

        return default_threshold(self.rows, penalty=self.penalty)


class Huber(_DefaultThreshold, formulations.Huber):
    """Huber regression: minimise the sum of r²/2 inside the threshold t, and t·|r| − t²/2 outside.

    `threshold` is in the units of y. Left out, it is 1.345 robust scales of the LAD residuals,
    or under a penalty with N < 2p, of the fit's own.
    The other parameters are those of `LAD`.

    Examples
    --------
    >>> Huber([[1.0], [1.0]], [1.0, 10.0], threshold=2.0).objective([0.0])
    18.5
    """


class BPDN(_DefaultThreshold, formulations.BPDN):
    """Basis pursuit denoising: minimise ½‖r − δ‖² + lam·‖δ‖₁ over coef and δ (Schuster, eq. 6).

    The best δ is the soft-thresholded residual, which leaves Huber's loss with threshold `lam`.
    Left out, `lam` is chosen as `Huber` chooses its threshold. The other parameters are those of
    `LAD`.

    Examples
    --------
    >>> import numpy as np
    >>> BPDN([[1.0], [1.0]], [1.0, 10.0], lam=2.0).delta(np.array([1.0, 10.0]))
    array([0., 8.])
    """


class L0(formulations.L0):
    """Least trimmed squares: minimise ‖r − δ‖² with at most k nonzero δ (Schuster, eq. 5).

    The best δ removes the k rows of largest weighted squared residual. Left out, `k` is the number
    of rows that a high-breakdown fit flags. X must be dense and in memory.

    Examples
    --------
    >>> L0([[1.0], [1.0], [1.0]], [1.0, 3.0, 50.0], k=1).objective([2.0])
    2.0
    """

    def _default(self) -> int:
        from cvx_robust.estimators.methods.thresholding import default_k

        return default_k(self.rows)
