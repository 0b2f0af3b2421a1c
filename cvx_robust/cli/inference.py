"""The options of `fit` for panels, time series and tests."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from cvx_robust.cli.commands import option

_panel = partial(option, panel="Panels, time series and tests")
Many = list[str] | None


@dataclass(frozen=True)
class Inference:
    """All but `test` are the arguments of `fit` with those names."""

    absorb: Annotated[Many, _panel("Factors with an effect for each level.", "COLUMNS")] = None
    cluster: Annotated[Many, _panel("One or two columns to cluster errors by.", "COLUMNS")] = None
    hac: Annotated[str | None, _panel("Newey-West errors, in row order.", "LAGS|auto")] = None
    test: Annotated[Many, _panel("A Wald test: 'a = b, c = 0', or a category.", "TEXT")] = None

    def arguments(self) -> dict[str, Any]:
        """Those that were given."""
        given: dict[str, Any] = {"absorb": self.absorb, "cluster": self.cluster}
        given = {name: columns for name, columns in given.items() if columns}
        if self.hac is None:
            return given
        if not (self.hac.isdecimal() or self.hac.lower() == "auto"):
            raise ValueError(f"--hac must be a whole number of lags or 'auto', not {self.hac!r}")
        return given | {"hac": int(self.hac) if self.hac.isdecimal() else True}
