"""What users say of single rows: `weights`, `counts` and `sigma`."""

import numbers
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data import validation
from cvx_robust.data.groupings import is_mentioned, no_frame
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import owned
from cvx_robust.estimators.labelling import Labelling
from cvx_robust.numerics.arrays import Floats, Indices, is_dask


class Weighting(NamedTuple):
    """Each is None, one value for each row, or until it is checked the name of a column."""

    weights: Any = None
    counts: Any = None
    sigma: Any = None

    def given(self) -> dict[str, Any]:
        """Those that are not None, by name."""
        return {role: v for role, v in zip(self._fields, self, strict=True) if v is not None}

    def sources(self) -> dict[str, str | None]:
        """For each that is given, the name of its column if it has one."""
        return {role: v if isinstance(v, str) else None for role, v in self.given().items()}

    def less_number(self, options: dict[str, Any], valid: Collection[str]) -> "Weighting":
        """Without a `sigma` that is one number, which is moved to the method's `options`."""
        if not isinstance(self.sigma, numbers.Number):
            return self
        if "sigma" not in valid:
            raise ValueError(
                "sigma as one number is for the methods 'ht' and 'rm': give one for each row"
            )
        options["sigma"] = self.sigma
        return self._replace(sigma=None)

    def checked(self, n_rows: int, missing: str = "raise") -> "Weighting":
        """Each as a vector of its own, with NaN where a row is to be dropped."""
        pairs = zip(self._fields, self, strict=True)
        return Weighting(
            *[v if v is None else per_row(v, role, n_rows, missing) for role, v in pairs]
        )

    def at(self, index: Indices) -> "Weighting":
        """For some of the rows."""
        return Weighting(**{role: values[index] for role, values in self.given().items()})

    def loss_weights(self) -> tuple[Floats | None, float]:
        """Each row's count times its weight over the mean weight, and that mean."""
        if self.weights is None:
            return self.counts, 1.0
        if self.counts is None:
            products, n = self.weights, np.count_nonzero(self.weights)
        else:
            products, n = self.weights * self.counts, self.counts @ (self.weights > 0)
        mean = float(np.add.reduce(products) / n) if n else 1.0
        weights = products / mean
        weights.setflags(write=False)
        return weights, mean


NO_WEIGHTING = Weighting()


def per_row(values: Any, role: str, n_rows: int, missing: str = "raise") -> Floats:
    """One of the three as a checked vector."""
    if isinstance(values, str):
        raise no_frame(role, values)
    if is_dask(values):
        raise ValueError(f"{role} is lazy, but the data are in memory: call .compute()")
    vector = validation.row_vector(values, role, n_rows)
    known = np.where(np.isnan(vector), 1.0, vector) if missing == "drop" else vector
    validation.check_finite(known, role)
    least = np.minimum.reduce(known, initial=1.0)
    if role == "sigma" and least <= 0:
        wrong, rule = known <= 0, "must be positive"
    elif least < 0:
        wrong, rule = known < 0, "must not be negative"
    elif role == "counts" and (known != np.rint(known)).any():
        wrong, rule = known != np.rint(known), "must be whole numbers (weights need not be)"
    else:
        return owned(vector)
    row = wrong.argmax()
    raise ValueError(Message(Keyword(role), f" {rule}, but row {row} has {known[row]:g}"))


def encode_weighted(
    X: Any,
    y: Any,
    data: Any,
    weighting: Weighting,
    labelling: Labelling,
    intercept: bool,
    missing: str,
) -> tuple[Any, Weighting, Labelling]:
    """`frames.encode`, and the weighting and labelling of the rows that it keeps.

    A column that is named for either is no predictor, unless a formula asks for it.
    """
    from cvx_robust.frames import encode
    from cvx_robust.frames.tables import as_frame, companion, shared_labels

    table, common = data if isinstance(X, str) else X, {"intercept": intercept, "missing": missing}
    is_plain = weighting.counts is None and weighting.sigma is None and not labelling.given()
    if table is None or is_plain:
        found = encode(X, y, data=data, weights=weighting.weights, **common)  # type: ignore[arg-type]
        return found, Weighting(found.weights), Labelling((), ())
    frame, given = as_frame(table, "data" if isinstance(X, str) else "X"), weighting.given()
    shared_labels(X=table, y=y, **given)
    columns = {role: companion(values, frame, role) for role, values in given.items()}
    vectors = Weighting(**columns).checked(len(frame), missing)
    groupings = labelling.checked(frame, missing, X=table, y=y)
    names = [name for name in weighting.sources().values() if name is not None]
    names += [name for name in labelling.column_names(frame) if not (np.isscalar(y) and name == y)]
    if isinstance(X, str):
        data = frame.drop(columns=[name for name in names if not is_mentioned(name, X)])
    elif names:
        X = frame.drop(columns=names)
    gaps = np.any([*map(np.isnan, vectors.given().values()), *groupings.gaps()], axis=0)
    marks = np.where(gaps, np.nan, 1.0) if gaps.any() else None
    found = encode(X, y, data=data, weights=marks, **common)  # type: ignore[arg-type]
    if found.n_dropped:
        vectors, groupings = vectors.at(found.kept), groupings.at(found.kept)
    return found, vectors, groupings
