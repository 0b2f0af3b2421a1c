"""Which levels of some factors the data determine: singletons, components and redundant levels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

from cvx_robust.irls.interior.absorbed import AbsorbedStep
from cvx_robust.numerics.absorbed import Absorbed
from cvx_robust.numerics.arrays import Floats, Indices, Mask
from cvx_robust.numerics.compiling import kernel

_FEW_LEVELS = 100  # of a factor, up to which a dense matrix always holds them
_DENSE = 2000, 1e9  # of all but the largest factor: the most levels, and work to form their matrix
_FACTORISING = 5e3  # operations for each row, in whose time conjugate gradients would take a step
_FEW_ROWS = 5000  # under which such a step is no quicker
_REDUNDANT = 1e-11  # of the largest diagonal entry: a pivot that is only rounding error


class Singletons(NamedTuple):
    """Rows that are alone in a level of a factor, once those before them are gone.

    That level's effect fits such a row exactly, so the row says nothing of anything else.
    """

    rows: Indices
    factors: Indices

    @classmethod
    def of(cls, codes: Sequence[Indices], counts: Floats) -> "Singletons":
        """`counts` are the observations in each row."""
        seen: Any = [np.bincount(each, counts) for each in codes]
        if not any((each == 1).any() for each in seen):
            return cls(np.empty(0, np.intp), np.empty(0, np.intp))
        places, numbers = _places(codes, list(map(len, seen))), np.arange(len(counts)) * counts
        sums: Any = np.concatenate([np.bincount(each, numbers) for each in codes])
        found = np.empty((3, len(sums)), np.intp)
        count = _peel(places, np.concatenate(seen), sums, found)
        return cls(found[0, :count], found[1, :count])

    def fill_in(self, codes: Sequence[Indices], rest: Floats, effects: list[Floats]) -> None:
        """Set the effects that fit these rows, where `rest` is their y less the slopes' part."""
        sizes, joined = list(map(len, effects)), np.concatenate(effects)
        _fill_in(_places([each[self.rows] for each in codes], sizes), self.factors, rest, joined)
        effects[:] = np.split(joined, np.cumsum(sizes)[:-1])


def components(first: Indices, second: Indices, sizes: Sequence[int]) -> list[Indices]:
    """For the levels of two factors, a label of the set that these rows connect."""
    roots = np.arange(sum(sizes))
    _join(first, second, sizes[0], roots)
    return np.split(roots, [sizes[0]])


def design_of(
    starts: Indices, codes: list[Indices], sizes: list[int]
) -> tuple[Absorbed, list[Indices]]:
    """The effects' design, and the position among its free levels of each later factor's levels.

    The first factor is the largest, and the rows are sorted by it. In each component that a factor
    shares with an earlier one, its largest level is redundant. A factorisation finds any others
    among the small factors.
    """
    free = []
    for f, own in enumerate(codes[1:], 1):
        counts = np.bincount(own, minlength=sizes[f])
        ranked, options = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)], []
        for earlier in range(f):
            labels = components(codes[earlier], own, (sizes[earlier], sizes[f]))[1]
            options.append(ranked[np.unique(labels[ranked], return_index=True)[1]])
        counts[max(options, key=len)] = 0
        free.append(counts > 0)
    A, positions = _numbered(starts, codes, free)
    if len(codes) < 3 or not A.n_small:
        return A, positions
    step = AbsorbedStep(A)
    step.factorise(np.ones(A.shape[0]), np.zeros(A.shape[1]))
    _, pivots, rank, _ = dpstrf(step.schur, _REDUNDANT * A.shape[0])
    free = [own & ~np.isin(at, pivots[rank:] - 1) for own, at in zip(free, positions, strict=True)]
    return _numbered(starts, codes, free) if rank < A.n_small else (A, positions)


def _numbered(
    starts: Indices, codes: list[Indices], free: list[Mask]
) -> tuple[Absorbed, list[Indices]]:
    """The last factors, which are the smallest, are numbered first."""
    sizes = [int(each.sum()) for each in free]
    total, table = sum(sizes), np.empty((len(free), starts[-1]), np.int32)
    work = np.square(np.minimum(np.diff(starts) * len(free), total), dtype=float).sum()
    is_dense = total <= _DENSE[0] and work <= _DENSE[1]
    is_dense = is_dense and total**3 / 3 <= _FACTORISING * max(starts[-1], _FEW_ROWS)
    n_small, positions = total * is_dense, []
    for f, own in enumerate(free):
        positions.append(np.where(own, np.cumsum(own) - 1 + sum(sizes[f + 1 :]), total))
        table[f] = positions[f][codes[f + 1]]
        n_small = max(n_small, sum(sizes[f:]) * (sum(sizes[f:]) <= _FEW_LEVELS))
    return Absorbed(np.empty((starts[-1], 0)), starts, table, total, n_small), positions


def _places(codes: Sequence[Indices], sizes: list[int]) -> Indices:
    """The codes among the levels of all factors."""
    return np.array(codes) + np.cumsum([0, *sizes[:-1]])[:, None]


@kernel
def _peel(places: Indices, seen: Floats, sums: Floats, found: Indices) -> int:
    """The sum of a level's rows' numbers names the last one left."""
    waiting, size, count = found[2], 0, 0
    for level in range(len(seen)):
        waiting[size] = level
        size += seen[level] == 1
    while size:
        size -= 1
        alone = waiting[size]
        if seen[alone] != 1:
            continue
        row = found[0, count] = int(sums[alone])
        for f in range(len(places)):
            level = places[f, row]
            seen[level], sums[level] = seen[level] - 1, sums[level] - row
            if level == alone:
                found[1, count] = f
            elif seen[level] == 1:
                waiting[size] = level
                size += 1
        count += 1
    return count


@kernel
def _fill_in(places: Indices, factors: Indices, rest: Floats, effects: Floats) -> None:
    for i in range(len(rest) - 1, -1, -1):
        left = rest[i]
        for f in range(len(places)):
            left -= effects[places[f, i]]
        effects[places[factors[i], i]] += left


@kernel
def _join(first: Indices, second: Indices, offset: int, roots: Indices) -> None:
    """Union and find, in which each node points to a lower one."""
    for i in range(len(first)):
        a, b = first[i], second[i] + offset
        while roots[a] != roots[b]:
            a, b = (a, b) if roots[a] > roots[b] else (b, a)
            above = roots[a]
            roots[a] = roots[b]
            a = b if above == a else above
    for node in range(len(roots)):
        roots[node] = roots[roots[node]]
