"""The variance M of a sum of scores that are correlated within clusters, or over time.

M sums SSᵀ over groups of rows, where S is a group's total score. The groups are one of:

- Clusters (Liang and Zeger), with the factor G/(G − 1)·(N − 1)/(N − K). For two ways, M is that of
  the first plus that of the second less that of their crossing (Cameron, Gelbach and Miller), and
  G is the smaller number.
- All windows of L + 1 consecutive rows, with the factor 1/(L + 1). That is Newey and West's sum
  over L lags, with Bartlett's weights.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvx_robust.data.groupings import Grouping
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import Block, Rows
from cvx_robust.data.validation import whole_number
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.inference.two_way import is_negative, repaired
from cvx_robust.numerics.arrays import Floats, Indices, Matrix, dense

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_MOST_CORRELATION = 0.97  # of successive scores, beyond which Andrews' rule grows without bound
_OWN = 0.9  # a cluster's leverage in a direction, over which its residuals say nothing of that

PerBlock = Callable[..., Matrix]  # from a block, and its parts of some vectors, to a matrix of rows


@dataclass(frozen=True, eq=False)
class Clusters:
    """Groups that share no rows, with codes below `size`."""

    rows: Rows
    codes: Indices
    size: int
    overlap = 1

    def totals(self, function: PerBlock, *vectors: Matrix) -> Floats:
        """Each group's sum of the function's rows, in one pass."""
        parts = self.rows.map(partial(_by_code, function), self.codes, *vectors)
        found = np.zeros((self.size, parts[0][1].shape[1]))
        for codes, sums in parts:
            found[codes] += sums
        return found

    @cached_property
    def observations(self) -> Floats:
        """How many each group has. Rows without weight have none."""
        counts = self.rows.counts
        return self.totals(_observations, *([] if counts is None else [counts]))[:, 0]

    def own_directions(self, function: PerBlock, *vectors: Matrix) -> Floats | None:
        """Orthonormal rows that span the directions in which one group has all the leverage.

        The function's rows, over all blocks, make a matrix with orthonormal columns.
        """
        leverage = self.totals(partial(_squared_lengths, function), *vectors)[:, 0]
        heavy = np.flatnonzero(leverage > _OWN)  # at most about p of them
        if not len(heavy):
            return None
        parts = self.rows.map(partial(_triangles, function, heavy), self.codes, *vectors)
        pairs = (np.linalg.svd(np.vstack(own), False)[1:] for own in zip(*parts, strict=True))
        found = np.vstack([axes[sizes**2 > _OWN] for sizes, axes in pairs])
        return found if len(found) else None

    def crossed(self, other: "Clusters") -> "Clusters":
        """The groups of rows that share both labels."""
        pairs, codes = np.unique(self.codes * other.size + other.codes, return_inverse=True)
        return Clusters(self.rows, codes, len(pairs))


@dataclass(frozen=True, eq=False)
class Windows:
    """Every run of `overlap` rows with weight, those that reach over the ends included."""

    rows: Rows
    overlap: int

    def totals(self, function: PerBlock, *vectors: Matrix) -> Floats:
        """Each window's sum of the function's rows."""
        series = np.concatenate([dense(part) for part in self.rows.map(function, *vectors)])
        running = np.cumsum(series[self.rows.whole().row_weights() > 0], axis=0)
        found = np.pad(running, ((0, self.overlap - 1), (0, 0)), "edge")
        found[self.overlap :] -= running[:-1]
        return found

    @cached_property
    def observations(self) -> Floats:
        """How many each window has."""
        return self.totals(_observations)[:, 0]

    def own_directions(self, function: PerBlock, *vectors: Matrix) -> Floats | None:
        """As for clusters of one row, such as a date with a dummy of its own."""
        singles = Clusters(self.rows, np.arange(self.rows.n), self.rows.n)
        return singles.own_directions(function, *vectors)


class Dependence(NamedTuple):
    """The one or two `ways` in which a fit's rows are grouped.

    Attributes
    ----------
    factor : the small-sample factor on M.
    dof : the usual degrees of freedom of Student's t, which are G − 1 or N − K.
    n_clusters : by the name of each way.
    lags : L, or None for clusters.
    """

    ways: Sequence[Clusters | Windows]
    factor: float
    dof: float
    n_clusters: dict[str, int]
    lags: int | None = None

    def meats(self, scores: PerBlock, *vectors: Matrix) -> tuple[Floats, Floats | None]:
        """M, from the rows' scores with their weights in them, and that of two ways' crossing."""

        def meat(way: Clusters | Windows) -> Floats:
            sums = way.totals(scores, *vectors)
            return self.factor * sums.T @ sums

        match self.ways:
            case [Clusters() as first, Clusters() as second]:
                crossed = meat(first.crossed(second))
                return meat(first) + meat(second) - crossed, crossed
        return meat(self.ways[0]), None

    def meat(self, scores: PerBlock, *vectors: Matrix) -> tuple[Floats, bool]:
        """M without negative eigenvalues, and whether it had any."""
        meat, crossed = self.meats(scores, *vectors)
        if crossed is None or not is_negative(meat, crossed):
            return meat, False
        return repaired(meat, crossed, meat[:0]), True

    def __str__(self) -> str:
        if self.lags is not None:
            return f"Newey-West, {self.lags} lag{'s' * (self.lags != 1)}"
        ways = (f"{name} ({count:,})" for name, count in self.n_clusters.items())
        return f"clustered by {' and '.join(ways)}"


def dependence_of(fit: "Fit") -> Dependence | None:
    """That of the fit's `cluster` or `hac`, or None for independent rows."""
    data, rows, n = fit.data, fit.data.rows, fit.data.rows.n_observations
    if data.hac is not None:
        lags = _chosen_lags(fit) if data.hac is True else data.hac
        return Dependence([Windows(rows, lags + 1)], 1 / (lags + 1), n - fit.rank, {}, lags)
    if not data.clusters:
        return None
    ways = [Clusters(rows, each.codes, len(each.levels)) for each in data.clusters]
    counts = [int(np.count_nonzero(way.observations)) for way in ways]
    g, names = min(counts), [each.name for each in data.clusters]
    factor = g / max(g - 1, 1) * (n - 1) / max(n - _parameters(fit), 1)
    return Dependence(ways, factor, g - 1, dict(zip(names, counts, strict=True)))


def checked_lags(hac: Any, data: Data) -> int | None:
    """`fit`'s `hac` as a number of lags, True or None."""
    if hac is None or (isinstance(hac, bool | np.bool_) and not hac):
        return None
    obstacles = {
        "on Dask data": data.rows.is_dask,
        "with clusters: for a panel, cluster by unit, or by unit and time": data.clusters,
        "with counts, which have no order in time": "counts" in data.weighted_by,
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise ValueError(Message(Keyword("hac"), f" is not supported {obstacle}"))
    if _is_shuffled(data.labels):
        remedy = "use sort_index(), or reset_index(drop=True) if their order is meant"
        rest = f" needs the rows in time order, but the times in their index are not: {remedy}"
        raise ValueError(Message(Keyword("hac"), rest))
    if isinstance(hac, bool | np.bool_):
        return True
    if isinstance(hac, str):
        rest = f" must be a whole number of lags, or True to have it chosen, not {hac!r}"
        raise ValueError(Message(Keyword("hac"), rest))
    lags = whole_number(hac, "hac", 0)
    if lags >= data.rows.n_weighted:
        rest = f" must be less than the {data.rows.n_weighted} rows, not {lags}"
        raise ValueError(Message(Keyword("hac"), rest))
    return lags


def _is_shuffled(index: Any) -> bool:
    """Whether it is an index of times that neither rise nor fall."""
    if getattr(index, "inferred_type", "").startswith(("date", "period", "timedelta")):
        times = index.dropna()
        return not (times.is_monotonic_increasing or times.is_monotonic_decreasing)
    return False


def _chosen_lags(fit: "Fit") -> int:
    """Twice Andrews' number for AR(1) scores, and at most N/4.

    His minimises the variance's squared error, but an interval suffers more from its bias. No
    coefficient's scores are more correlated than the weighted residuals are.
    """
    scores = (fit.standardized * fit.weights)[fit.data.rows.whole().row_weights() > 0]
    clipped = scores.clip(*np.quantile(scores, [0.1, 0.9]))  # outliers hide the correlation
    n, centred = len(scores), (each - each.mean() for each in (scores, clipped))
    rho = min(max(abs(s[1:] @ s[:-1]) / (s @ s or 1.0) for s in centred), _MOST_CORRELATION)
    return min(math.floor(2 * 1.1447 * (4 * n * rho**2 / (1 - rho**2) ** 2) ** (1 / 3)), n // 4)


def _parameters(fit: "Fit") -> float:
    """K, as fixest counts it: without the effects that are nested in clusters."""
    data = fit.data
    if not data.absorbed:
        return fit.rank
    used = np.flatnonzero(data.rows.whole().row_weights())
    clusters = [each.take(used) for each in data.clusters]

    def free(factor: Grouping) -> int:
        return 0 if any(map(factor.is_nested_in, clusters)) else len(factor.levels) - 1

    count = fit.rank - data.absorbed_rank + 1 + sum(free(each.take(used)) for each in data.absorbed)
    return count if count < data.rows.n_observations else fit.rank  # it counts redundant levels


def _by_code(
    function: PerBlock, block: Block, codes: Indices, *parts: Floats
) -> tuple[Indices, Floats]:
    from scipy.sparse import csc_array

    seen, positions = np.unique(codes, return_inverse=True)
    members = csc_array((np.ones(len(codes)), positions, np.arange(len(codes) + 1)))
    return seen, dense(members @ function(block, *parts))


def _squared_lengths(function: PerBlock, block: Block, *parts: Floats) -> Floats:
    rows = function(block, *parts)
    return np.einsum("ij,ij->i", rows, rows)[:, None]


def _triangles(
    function: PerBlock, wanted: Indices, block: Block, codes: Indices, *parts: Floats
) -> list[Floats]:
    """For each wanted group, at most p rows with the same Gram matrix as its own."""
    rows = function(block, *parts)
    return [np.asarray(np.linalg.qr(rows[codes == code], "r")) for code in wanted]


def _observations(block: Block, counts: Any = 1.0) -> Floats:
    return ((block.row_weights() > 0) * counts)[:, None]
