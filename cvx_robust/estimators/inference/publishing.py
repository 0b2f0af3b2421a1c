"""A fit's coefficients as a frame, and the attributes by which maketables reads a model."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit


class Publishable:
    """The part of `Fit` that goes into tables for papers."""

    __maketables_stat_labels__: ClassVar[dict[str, str]] = {"method": "Method", "scale": "Scale"}

    def coef_table(self: Any, level: float = 0.95) -> Any:
        """A frame with `coef`, `stderr`, `t`, `p`, `lower` and `upper` for each coefficient."""
        import pandas as pd

        return pd.DataFrame(coef_columns(self, level), index=self.names)

    @property
    def __maketables_coef_table__(self) -> Any:
        theirs = {"coef": "b", "stderr": "se", "lower": "ci95l", "upper": "ci95u"}
        table = self.coef_table().rename(columns=theirs)
        table[["ci90l", "ci90u"]] = self.coef_table(0.9)[["lower", "upper"]]
        return table

    @property
    def __maketables_depvar__(self: Any) -> str:
        return self.data.target

    @property
    def __maketables_fixef_string__(self: Any) -> str | None:
        return "+".join(each.name for each in self.data.absorbed) or None

    @property
    def __maketables_default_stat_keys__(self: Any) -> list[str]:
        return ["method", "se_type", "N", _r_squared_key(self)]

    def __maketables_stat__(self: Any, key: str) -> Any:
        counts = {} if self.dependence is None else self.dependence.n_clusters
        tau = f" {self.settings['tau']:g}" if "tau" in self.settings else ""
        errors = f"by: {'+'.join(counts)}" if counts else str(self.dependence or self.cov_type)
        return {
            "method": self.method + tau,
            "se_type": errors if self.uncertainty.known.any() else None,
            "N": int(self.data.rows.n_observations),
            "n_clusters": min(counts.values(), default=None),
            "scale": self.scale,
            _r_squared_key(self): self.r_squared,
        }.get(key)


def coef_columns(fit: "Fit", level: float) -> dict[str, Any]:
    """The columns of `coef_table`."""
    coef, stderr, (lower, upper) = fit.coef, fit.stderr, fit.conf_int(level).T
    with np.errstate(divide="ignore", invalid="ignore"):
        t = coef / stderr
    return {
        "coef": coef,
        "stderr": stderr,
        "t": t,
        "p": fit.pvalues,
        "lower": lower,
        "upper": upper,
    }


def _r_squared_key(fit: "Fit") -> str:
    return "pseudo_r2" if "tau" in fit.settings else "r2"
