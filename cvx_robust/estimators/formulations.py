"""What `tuning` takes from the estimators."""

from cvx_robust.estimators.methods.convex import least_squares_problem
from cvx_robust.estimators.methods.thresholding import default_k
from cvx_robust.estimators.thresholding import SKIP

__all__ = ["SKIP", "default_k", "least_squares_problem"]
