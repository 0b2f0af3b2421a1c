"""The methods of `fit`. To add one, subclass `base.Method` and list an instance here."""

from cvx_robust.estimators.methods.base import Method
from cvx_robust.estimators.methods.convex import (
    BasisPursuit,
    LeastAbsolute,
    LeastSquares,
    RegressionQuantile,
)
from cvx_robust.estimators.methods.high_breakdown import MM, S
from cvx_robust.estimators.methods.m_estimation import M, Mallows, Schweppe
from cvx_robust.estimators.methods.thresholding import HardThreshold, LeastTrimmed, RandomModel

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        LeastSquares(),
        LeastAbsolute(),
        RegressionQuantile(),
        BasisPursuit(),
        LeastTrimmed(),
        HardThreshold(),
        RandomModel(),
        M(),
        Mallows(),
        Schweppe(),
        S(),
        MM(),
    )
}
