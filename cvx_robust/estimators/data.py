"""The data of a fit: rows with the intercept added, and what they were called."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cvx_robust.data import validation
from cvx_robust.data.groupings import Grouping
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import Rows, divide_rows, owned, take_rows
from cvx_robust.estimators.labelling import NO_LABELLING, Labelling
from cvx_robust.estimators.weighting import NO_WEIGHTING, Weighting, encode_weighted
from cvx_robust.numerics.arrays import Floats, Indices, Matrix, is_dask, is_sparse


@dataclass(slots=True, eq=False)
class Data:
    """Rows whose X is the full design, and the labelling of `frames.Encoded`.

    Attributes
    ----------
    sigma : each row's noise level, if given. X and y in `rows` have been divided by it.
    weighted_by : which of weights, counts and sigma were given, each with its column's name.
    weight_unit : what the weights were divided by, to be 1 on average.
    step : the step to which the scale is to take y as rounded, in the units of `rows`.
    clusters : the one or two groupings within which the noise may be correlated.
    absorbed : the factors whose effects are fitted without dummies.
    absorbed_rank : how many free effects, the constant included, have been taken out of X.
    hac : over how many lags the noise may be correlated, or True to choose them.
    """

    rows: Rows
    intercept: bool
    given_names: tuple[str, ...] | None = None
    target: str = "y"
    labels: Any = None
    kept: Indices | None = None
    n_dropped: int = 0
    terms: dict[str, list[int]] | None = None
    encoder: Any = None
    sigma: Matrix | None = None
    weighted_by: dict[str, str | None] = field(default_factory=dict)
    weight_unit: float = 1.0
    step: float = 0.0
    clusters: tuple[Grouping, ...] = ()
    absorbed: tuple[Grouping, ...] = ()
    absorbed_rank: int = 0
    hac: int | None = None

    @classmethod
    def encoded(cls, rows: Rows, found: Any) -> "Data":
        """The validated rows of a `frames.Encoded`, with its labelling."""
        return cls(
            rows,
            found.intercept,
            given_names=found.names,
            target=found.target,
            labels=found.labels,
            kept=found.kept,
            n_dropped=found.n_dropped,
            terms=found.terms,
            encoder=found.encoder,
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient; an array's columns are x1, x2 and so on."""
        if self.given_names is not None:
            return self.given_names
        columns = [f"x{j + 1}" for j in range(self.rows.p - self.intercept)]
        return ("Intercept", *columns) if self.intercept else tuple(columns)

    def responses(self) -> Floats:
        """The Y of a single fit. Dask rows keep their response to themselves."""
        return np.empty((1, 0)) if self.rows.is_dask else np.array(self.rows.y, ndmin=2)

    def rows_for(self, y: Floats) -> Rows:
        """The rows with the response y, a row of Y."""
        return self.rows if self.rows.is_dask else self.rows.with_response(y)

    def refuse_dask(self, message: str) -> None:
        """Raise a ValueError unless the rows are in memory."""
        if self.rows.is_dask:
            raise ValueError(message)

    def resampled(self, index: Indices, counts: Floats | None) -> "Data":
        """The rows at `index`, each seen `counts` times.

        With clusters, a row that comes again is part of a new copy of its cluster. That copy is a
        cluster of its own, and has its own levels of the effects that are nested in it.
        """
        rows, weights = self.rows, counts
        if rows.weights is not rows.counts:
            weights = rows.relative_weights[index] * (1.0 if counts is None else counts)
        drawn = Rows(take_rows(rows.X, index), rows.y[index], weights, counts)
        sigma = None if self.sigma is None else self.sigma[index]

        def taken(each: Grouping) -> Grouping:
            if self.clusters and each.is_nested_in(self.clusters[0]):
                return each.take(index).split(_earlier_repeats(index))
            return each.take(index)

        data = replace(self, rows=drawn, labels=None, kept=None, sigma=sigma)
        data.clusters = tuple(map(taken, self.clusters))
        data.absorbed = tuple(map(taken, self.absorbed))
        return data

    def undivided(self, values: Matrix) -> Matrix:
        """Responses, fitted values or residuals of `rows`, in the units of y."""
        return values if self.sigma is None else values * self.sigma

    def sample_sigma(self, size: int) -> Any:
        """`sigma` for the rows of `rows.sample`, or 1."""
        return 1.0 if self.sigma is None else self.rows.sample_of(self.sigma, size)

    def typical_sigma(self) -> float:
        """The median of `sigma`, or 1."""
        return 1.0 if self.sigma is None else float(np.median(self.sample_sigma(5000)))

    def design(self, X: Any) -> Matrix:
        """New rows, given as the fitted ones were, as a full design."""
        if is_dask(X):
            return self._dask_design(X)
        if self.encoder is not None:
            return self.encoder.transform(X)
        X = self._checked_width(_regressors(X, one_row=self.rows.p - self.intercept > 1))
        return with_ones(X) if self.intercept else X

    def _dask_design(self, X: Any) -> Matrix:
        from cvx_robust.dask import preparation

        if self.encoder is not None:
            from cvx_robust.dask.frames import transform_dask

            return transform_dask(self.encoder, X)
        X = self._checked_width(preparation.regressors(X))
        return preparation.with_ones(X) if self.intercept else X

    def _checked_width(self, X: Matrix) -> Matrix:
        width = self.rows.p - self.intercept
        if X.shape[1] != width:
            raise ValueError(f"X has {X.shape[1]} columns, but the fit was made with {width}")
        return X


def prepare(
    X: Any,
    y: Any,
    data: Any = None,
    weighting: Weighting = NO_WEIGHTING,
    intercept: bool = True,
    missing: str = "raise",
    labelling: Labelling = NO_LABELLING,
) -> Data:
    """Validate arrays, frames or a formula, and add the intercept.

    The result shares no memory with the caller's arrays, unless they are Dask's.
    """
    if intercept not in (True, False):
        raise ValueError(f"intercept must be True or False, not {intercept!r}")
    if is_dask(X) or is_dask(y) or is_dask(data):
        return _prepare_dask(X, y, data, weighting, labelling, intercept, missing)
    if missing != "raise" or data is not None or _is_table(X) or _is_table(y):
        found, vectors, groups = encode_weighted(
            X, y, data, weighting, labelling, intercept, missing
        )
        X = validation.design_matrix(found.X)
        y = validation.row_vector(found.y, "y", X.shape[0])
        validation.check_rows(X, y, None)
        encoded = Data.encoded(Rows(X, y), found)
        encoded.clusters, encoded.absorbed = groups
        return _weighted(encoded, vectors, weighting)
    if y is None:
        raise ValueError("y is missing: give X and y, or a formula and data=")
    X = _regressors(X)
    X = validation.design_matrix(with_ones(X) if intercept else owned(X))
    y = owned(validation.row_vector(y, "y", X.shape[0]))
    validation.check_finite(y, "y")
    plain = Data(Rows(X, y), bool(intercept))
    if labelling.cluster is not None or labelling.absorb is not None:
        import pandas as pd

        plain.clusters, plain.absorbed = labelling.checked(pd.DataFrame(index=range(len(y))))
    if weighting.weights is None and weighting.counts is None and weighting.sigma is None:
        return plain
    return _weighted(plain, weighting.checked(len(y)), weighting)


def _prepare_dask(
    X: Any,
    y: Any,
    data: Any,
    weighting: Weighting,
    labelling: Labelling,
    intercept: bool,
    missing: str,
) -> Data:
    from cvx_robust.dask import groupings, preparation

    if labelling.absorb is not None:
        rest = " is not supported on Dask data: a factor of few levels can be a category"
        raise ValueError(Message(Keyword("absorb"), rest))
    cluster = groupings.one_way(labelling.cluster)
    validation.one_of(missing, "missing", ("raise", "drop"))
    given = weighting.given()
    if len(given) > 1:
        raise ValueError(f"Dask data take only one of {' and '.join(given)}")
    role, values = next(iter(given.items()), (None, None))
    rows, encoded, labels = preparation.validated(X, y, data, values, cluster, intercept, missing)
    found = Data(rows, bool(intercept)) if encoded is None else Data.encoded(rows, encoded)
    found.rows, found.sigma, found.weight_unit = preparation.weighted(rows, role)
    found.weighted_by = weighting.sources()
    if cluster is not None:
        found.clusters = (groupings.dask_grouping(rows, labels, groupings.name_of(cluster)),)
    return found


def _weighted(data: Data, vectors: Weighting, given: Weighting) -> Data:
    X, y = data.rows.X, data.rows.y
    weights, data.weight_unit = vectors.loss_weights()
    if vectors.sigma is not None:
        X = validation.design_matrix(divide_rows(X, vectors.sigma))
        y = validation.float_array(y / vectors.sigma, "y")
        validation.check_finite(X, "X over sigma")
        validation.check_finite(y, "y over sigma")
    data.rows = Rows(X, y, weights, vectors.counts)
    data.rows.mean_weight = 1.0
    data.sigma, data.weighted_by = vectors.sigma, given.sources()
    return data


def _earlier_repeats(index: Indices) -> Indices:
    """For each entry, how many earlier ones are equal to it."""
    order, repeats = np.argsort(index, kind="stable"), np.empty_like(index)
    repeats[order] = np.arange(len(index)) - np.searchsorted(index[order], index[order])
    return repeats


def _is_table(value: Any) -> bool:
    kind = type(value)
    return kind is not np.ndarray and (
        kind in (str, dict)
        or kind.__module__.partition(".")[0] in ("pandas", "polars", "pyarrow")
        or hasattr(value, "iloc")
    )


def _regressors(X: Any, one_row: bool = False) -> Matrix:
    """X checked, so that errors count the user's own columns. A vector is a column or `one_row`."""
    X = validation.design_matrix(X) if is_sparse(X) else validation.float_array(X, "X")
    if X.ndim > 2:
        raise ValueError(f"X must have rows and columns only, but has shape {X.shape}")
    if X.ndim < 2:
        X = X.reshape((1, -1) if one_row else (-1, 1))
    validation.check_finite(X, "X")
    return X


def with_ones(X: Matrix) -> Matrix:
    """X after a first column of ones."""
    n, p = X.shape
    if is_sparse(X):
        from scipy.sparse import csr_array, hstack

        return hstack([csr_array(np.ones((n, 1))), X], format="csr")
    design = np.empty((n, p + 1), order="C" if X.flags.c_contiguous else "F")
    design[:, 0] = 1.0
    design[:, 1:] = X
    return design
