"""Fast regression with outliers that proves its answers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cvx_robust import bounds, losses
    from cvx_robust.estimators.cautions import FitWarning
    from cvx_robust.estimators.fit import Fit
    from cvx_robust.estimators.fits import Fits
    from cvx_robust.estimators.fitting import fit, fit_many
    from cvx_robust.estimators.nonlinear.fitting import CurveFit, curve_fit
    from cvx_robust.estimators.quantiles.result import Quantiles
    from cvx_robust.estimators.selection.ranking import Selection, select
    from cvx_robust.estimators.trends.trend import Trend, trend
    from cvx_robust.problems.formulations import LAD, Quantile
    from cvx_robust.problems.impossible import InfeasibleError, UnboundedError
    from cvx_robust.problems.results import (
        Certificate,
        CollinearityWarning,
        ConvergenceWarning,
        Solution,
    )
    from cvx_robust.solving.certification import certify
    from cvx_robust.solving.solve import solve, to_cvxpy
    from cvx_robust.solving.verification import Verification, verify
    from cvx_robust.tuning.defaults import BPDN, L0, Huber
    from cvx_robust.tuning.paths import Path, path

__version__ = "0.1.0"

# Each module loads at its first use, which keeps start-up short.
_HOMES = {
    "estimators.cautions": ("FitWarning",),
    "estimators.fit": ("Fit",),
    "estimators.fits": ("Fits",),
    "estimators.fitting": ("fit", "fit_many"),
    "estimators.nonlinear.fitting": ("CurveFit", "curve_fit"),
    "estimators.quantiles.result": ("Quantiles",),
    "estimators.selection.ranking": ("Selection", "select"),
    "estimators.trends.trend": ("Trend", "trend"),
    "problems.formulations": ("LAD", "Quantile"),
    "problems.impossible": ("InfeasibleError", "UnboundedError"),
    "problems.results": ("Certificate", "CollinearityWarning", "ConvergenceWarning", "Solution"),
    "solving.certification": ("certify",),
    "solving.solve": ("solve", "to_cvxpy"),
    "solving.verification": ("Verification", "verify"),
    "tuning.defaults": ("BPDN", "L0", "Huber"),
    "tuning.paths": ("Path", "path"),
}
__all__ = sorted(["bounds", "losses", *(name for names in _HOMES.values() for name in names)])


def __getattr__(name: str) -> Any:
    if name in ("bounds", "losses", "plots", "studies"):
        return import_module(f"{__name__}.{name}")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
