"""What the reader makes of a whole model: its program, and the way back to variables and duals."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvx_robust.modelling.affine import CANCELLED, Affine, entries_of, sparse_sum
from cvx_robust.modelling.linear_atoms import value_of
from cvx_robust.modelling.reader import Block, Reader
from cvx_robust.numerics.arrays import Floats, Indices, Matrix, dense, is_sparse
from cvx_robust.numerics.stacks import SMALL, Stack
from cvx_robust.problems.impossible import InfeasibleError, Unreadable, name_of
from cvx_robust.problems.program import Program
from cvx_robust.problems.terms import Term

# For each kind of constraint: the sign that makes its expression at most 0, and whether it is 0.
_KINDS: dict[type, tuple[float, bool]] = {
    cp.constraints.Inequality: (1.0, False),
    cp.constraints.NonPos: (1.0, False),
    cp.constraints.NonNeg: (-1.0, False),
    cp.constraints.Equality: (1.0, True),
    cp.constraints.Zero: (1.0, True),
}
_SIGNS = {"nonneg": (0, None), "pos": (0, None), "nonpos": (None, 0), "neg": (None, 0)}
_DENSE = 0.25  # the share of entries from which a block is held as a dense matrix


class Limit(NamedTuple):
    """A constraint at its position in the model, or a variable's bounds, and its blocks."""

    source: Any
    position: int | None
    blocks: Sequence[int]

    def named(self) -> tuple[str, Any]:
        """Its name, and the constraint if it is one."""
        if self.position is None:
            return f"the bounds of {self.source.name()}", None
        return name_of(self.position, self.source), self.source

    def largest_constant(self) -> float:
        """The largest finite number in it."""
        values = (value_of(each) for each in (*self.source.constants(), *self.source.parameters()))
        sizes = (np.abs(value.data if is_sparse(value) else value) for value in values)
        return max((np.max(s, initial=0.0, where=s < np.inf) for s in sizes), default=0.0)


class Reading:
    """A cost to minimise and its constraints as a `program`, or `Unreadable`.

    The first unknowns are the entries of the variables. Any `terms` on those come first as rows.
    """

    def __init__(
        self,
        variables: Sequence[Any],
        cost: Any,
        constraints: Sequence[Any],
        terms: Sequence[Term] = (),
    ) -> None:
        reader = Reader(variables)
        self.variables, self.n_own = variables, reader.n_own
        with np.errstate(invalid="ignore", divide="ignore"):  # the program's numbers are checked
            reader.add_cost(reader.read(cost))
            self.limits = [_limit(reader, *each) for each in enumerate(constraints)]
            self.limits += [_bounds(reader, variable) for variable in variables]
            self.helpers = reader.bind_helpers()
        self.roots = reader.roots
        self._sizes = [block.residuals.size for block in reader.blocks]
        self._assemble(reader, terms)

    def _assemble(self, reader: Reader, terms: Sequence[Term]) -> None:
        kept = [np.arange(each.first, each.first + each.atom.size) for each in self.helpers]
        unknowns = np.concatenate([np.arange(self.n_own), *kept])
        n, place = len(unknowns), np.zeros(reader.n_unknowns, np.intp)
        place[unknowns] = np.arange(n)
        blocks = [_as_block(term) for term in terms] + reader.blocks
        A, order = _stacked([block.residuals for block in blocks], place, n)
        starts = np.empty(len(blocks), np.intp)
        starts[order] = np.cumsum([0, *(blocks[i].residuals.size for i in order)])[:-1]
        table = np.empty((4, A.shape[0]))
        for start, (function, *fields) in zip(starts, blocks, strict=True):
            for line, field in zip(table, (function.constant, *fields), strict=True):
                line[start : start + function.size] = field
        _, columns, values = entries_of(reader.cost)
        cost = np.bincount(place[columns], values, n).astype(float)
        constant = sum(float(function.constant.sum()) for function in reader.cost)
        self._first_term = slice(starts[0], starts[0] + len(terms[0].target)) if terms else slice(0)
        self._starts, self._n_rows = starts[len(terms) :], A.shape[0]
        self.program, self._kept = Program(Term(A, *table), cost, constant), np.arange(A.shape[0])
        self._drop_idle_rows()

    def _drop_idle_rows(self) -> None:
        """Those that never cost anything, such as a limit of infinity. Others must be finite."""
        program, A, target = self.program, self.program.A, self.program.target
        is_infinite = np.isinf(target)
        is_idle = is_infinite & (np.where(target > 0, program.high, program.low) == 0)
        numbers: list[Any] = [A.top, program.cost, program.constant, program.softness]
        numbers += [target[~(is_idle | (is_infinite & program.is_constraint))]]
        numbers += [] if A.bottom is None else [A.bottom.data]
        if not np.isfinite(sum(np.sum(each) for each in numbers)):
            raise ValueError("the model holds a NaN, or an infinite number that is not a limit")
        if len(broken := np.flatnonzero(is_infinite & ~is_idle)):
            raise InfeasibleError([limit.named() for limit in self.limits_of(broken[:1])])
        is_idle[self._cancelled_limits()] = True
        if (is_idle := is_idle | (program.low == program.high)).any():
            self._kept = np.flatnonzero(~is_idle)
            self.program = program.take(self._kept)

    def _cancelled_limits(self) -> Indices:
        """Rows whose unknowns cancel, and whose constants would too, but for their rounding."""
        program = self.program
        rows = program.constraints[program.A.counts[program.constraints] == 0]
        if not len(rows):
            return rows
        sizes = np.array([*(limit.largest_constant() for limit in self.limits), 0.0])
        return rows[np.abs(program.target[rows]) < CANCELLED * sizes[self.owners()[rows]]]

    def unknowns(self) -> Floats:
        """Those that the variables' present values stand for."""
        held = [*self.variables, *(helper.atom for helper in self.helpers)]
        return np.concatenate([dense(value_of(each)).ravel() for each in held])

    def doubt(self) -> float:
        """How far rounding may take the quadratic forms from their rows, at the present values."""
        return sum(float(errors @ np.ravel(arg.value) ** 2) for arg, errors in self.roots)

    def term_duals(self, u: Floats) -> Floats:
        """The dual values of the rows of the first of the `terms`."""
        return self._all_rows(u)[self._first_term]

    def _all_rows(self, u: Floats) -> Floats:
        full = np.zeros(self._n_rows)
        full[self._kept] = u
        return full

    def duals(self, u: Floats) -> tuple[Floats, ...]:
        """The dual value of each constraint, in CVXPY's signs."""
        full = self._all_rows(u)
        return tuple(
            sum((full[span] for span in self._spans(limit)), np.zeros(limit.source.size)).reshape(
                limit.source.shape
            )
            for limit in self.limits
            if limit.position is not None
        )

    def owners(self) -> Indices:
        """For each row of the program, the place in `limits` of its constraint, or −1."""
        owners = np.full(self._n_rows, -1)
        for i, limit in enumerate(self.limits):
            for span in self._spans(limit):
                owners[span] = i
        return owners[self._kept]

    def limits_of(self, rows: Indices) -> list[Limit]:
        """Those that these rows of the program belong to."""
        return [self.limits[i] for i in np.unique(self.owners()[rows]) if i >= 0]

    def _spans(self, limit: Limit) -> Iterator[slice]:
        return (slice(self._starts[i], self._starts[i] + self._sizes[i]) for i in limit.blocks)


def _limit(reader: Reader, position: int, constraint: Any) -> Limit:
    if type(constraint) not in _KINDS:
        raise Unreadable(f"a {type(constraint).__name__} constraint")
    sign, is_equation = _KINDS[type(constraint)]
    if constraint.expr.is_complex():
        raise Unreadable("complex numbers")
    function = reader.read(constraint.expr)
    function = function if sign > 0 else function.times(sign)
    return Limit(constraint, position, reader.add_limit(function, is_equation))


def _bounds(reader: Reader, variable: Any) -> Limit:
    blocks: list[int] = []
    for name, given in variable.attributes.items():
        if given is None or given is False:
            continue
        if name != "bounds" and name not in _SIGNS:
            raise Unreadable(f"the attribute {name} of {variable.name()}")
        for sign, end in zip((-1.0, 1.0), _SIGNS.get(name, variable.bounds), strict=True):
            if end is not None:
                end = dense(value_of(end) if isinstance(end, cp.Expression) else end)
                limit = Affine((), np.broadcast_to(end, variable.shape).ravel().astype(float))
                blocks += reader.add_limit(reader.read(variable).minus(limit).times(sign), False)
    return Limit(variable, None, blocks)


def _as_block(term: Term) -> Block:
    A, target, low, high, softness, weight = term
    function = Affine.unknowns(0, A.shape[1]).mapped(A).times(-1.0)
    return Block(function._replace(constant=target), low * weight, high * weight, softness / weight)


def _stacked(functions: Sequence[Affine], place: Indices, n: int) -> tuple[Stack, list[int]]:
    """Minus the functions' matrices, the dense ones first; and the functions in that order."""
    thin = [i for i, f in enumerate(functions) if not _is_dense(f, n)]
    if n * sum(functions[i].size for i in thin) <= SMALL:
        thin = []
    full = sorted(set(range(len(functions))) - set(thin))
    top, first = np.zeros((sum(functions[i].size for i in full), n), order="F"), 0
    for function in (functions[i] for i in full):
        for part in function.parts:
            part.add_to(top[first : first + function.size], place)
        first += function.size
    bottom = _sparse([functions[i] for i in thin], place, n) if thin else None
    return Stack(np.negative(top, out=top), bottom), full + thin


def _is_dense(function: Affine, n: int) -> bool:
    entries = (part.n_entries for part in function.parts if not is_sparse(part.matrix))
    return sum(entries) >= _DENSE * function.size * n


def _sparse(functions: Sequence[Affine], place: Indices, n: int) -> Matrix:
    rows, columns, values = entries_of(functions)
    return sparse_sum(rows, place[columns], -values, (sum(f.size for f in functions), n))
