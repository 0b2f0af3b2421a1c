"""The reader, which turns a CVXPY objective and constraints into rows of terms.

Each atom that is not affine gets helper unknowns t for its value, so that every expression is an
affine function. By CVXPY's rules (DCP), it is then enough to ask that t ≥ atom, or ≤ for a concave
one. Most helpers never reach the solver: an atom that is summed in the objective becomes a loss,
and one that stands alone in a constraint becomes a row for each of its affine pieces.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvx_robust.modelling import linear_atoms
from cvx_robust.modelling.affine import Affine, entries_of
from cvx_robust.modelling.linear_atoms import broadcast, groups_of, value_of
from cvx_robust.modelling.square_root import ROOT_ERROR, square_root
from cvx_robust.numerics.arrays import Floats, Indices, dense
from cvx_robust.problems.impossible import Unreadable

_EXAMPLE = cp.Variable(2)
_POWER: Any = type(cp.square(_EXAMPLE))
_HUBER: Any = type(cp.huber(_EXAMPLE))
_SUM_OF_SQUARES = type(cp.sum_squares(_EXAMPLE))
# The signs s of each argument a: the atom is the greatest s·a, or for a concave one the least.
_ELEMENTWISE: dict[type, tuple[float, ...]] = {cp.abs: (1, -1), cp.maximum: (1,), cp.minimum: (1,)}
_REDUCTIONS: dict[type, tuple[float, ...]] = {cp.max: (1,), cp.min: (1,), cp.norm_inf: (1, -1)}
_MOST_PIECES = 4  # beyond which a helper makes fewer entries than the pieces would
_LONG_SUM = 100  # entries from which a sum that is used many times is cheaper as a helper


class Block(NamedTuple):
    """Rows of a term whose residuals are an affine function. The others may be numbers."""

    residuals: Affine
    low: Any
    high: Any
    softness: Any = 0.0


class Helper(NamedTuple):
    """The unknowns from `first` on, which stand for an atom's entries."""

    first: int
    atom: Any

    @property
    def unknowns(self) -> Affine:
        """They, as an affine function."""
        return Affine.unknowns(self.first, self.atom.size)

    @property
    def sign(self) -> float:
        """1 for a convex atom, and −1 for a concave one."""
        return 1.0 if self.atom.is_convex() else -1.0


class Reader:
    """Collects `blocks`, and a linear `cost`. The variables are the first unknowns, in order."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self.blocks: list[Block] = []
        self.cost: list[Affine] = []
        self.helpers: list[Helper] = []
        self.roots: list[tuple[Any, Floats]] = []  # each form's argument, and its error on squares
        self._definitions: dict[int, Affine] = {}  # of the helpers for long sums, by their `first`
        self._read: dict[int, tuple[Any, Affine]] = {}  # the expression is held, to keep its id
        self.n_unknowns = 0
        for variable in variables:
            self._read[id(variable)] = variable, Affine.unknowns(self.n_unknowns, variable.size)
            self.n_unknowns += variable.size
        self.n_own = self.n_unknowns

    def read(self, expression: Any) -> Affine:
        """The expression as an affine function of the variables and helpers."""
        if id(expression) not in self._read:
            self._read[id(expression)] = expression, self._read_afresh(expression)
        return self._read[id(expression)][1]

    def _read_afresh(self, atom: Any) -> Affine:
        if not atom.size:
            return Affine((), np.empty(0))
        if atom.is_constant():
            return Affine((), dense(value_of(atom)).ravel())
        if not isinstance(atom, cp.atoms.atom.Atom):
            raise Unreadable(_name(atom))
        if any(arg.is_complex() for arg in atom.args):
            raise Unreadable("complex numbers")
        if isinstance(atom, cp.norm1):
            return self._helper_for(cp.abs(atom.args[0])).summed(groups_of(atom), atom.size)
        if isinstance(atom, _SUM_OF_SQUARES) and atom.args[1].is_constant():
            squares = self._helper_for(cp.square(atom.args[0])).times(1 / value_of(atom.args[1]))
            return squares.summed(groups_of(atom), atom.size)
        if isinstance(atom, _POWER) and atom.p.value == 1:
            return self.read(atom.args[0])
        if not atom.is_atom_affine():
            return self._helper_for(atom)
        if isinstance(atom, cp.cumsum) and atom.size > _LONG_SUM and atom.is_affine():
            return self._cumulative_sum(atom)
        for arg in atom.args:
            if atom.size > _LONG_SUM * arg.size and not arg.is_constant() and arg.is_affine():
                self._name_if_long(arg)
        return linear_atoms.applied(atom, self.read)

    def _cumulative_sum(self, atom: Any) -> Affine:
        """Each entry is a helper, defined as the one before it plus the argument's."""
        t, positions = self._helper_for(atom), np.arange(atom.size).reshape(atom.shape)
        before = np.roll(positions, 1, atom.axis)
        last = t.take(before.ravel()).times((before < positions).ravel().astype(float))
        self._definitions[self.helpers[-1].first] = last.plus(self.read(atom.args[0]))
        return t

    def _name_if_long(self, arg: Any) -> None:
        """A repeated long sum, as in x − mean(x), would fill the matrix. A helper does not."""
        function = self.read(arg)
        if sum(part.n_entries for part in function.parts) > _LONG_SUM * arg.size**2:
            self._read[id(arg)] = arg, self._helper_for(arg)
            self._definitions[self.helpers[-1].first] = function

    def _helper_for(self, atom: Any) -> Affine:
        for arg in atom.args:
            if not arg.is_constant():
                self.read(arg)  # so that an atom's helpers come after those of its arguments
        self.helpers.append(Helper(self.n_unknowns, atom))
        self.n_unknowns += atom.size
        return self.helpers[-1].unknowns

    def add_cost(self, function: Affine) -> None:
        """Minimise the sum of the function's rows."""
        _, columns, values = entries_of([function])
        weights = np.bincount(columns, values, self.n_unknowns).astype(float)
        for helper in self.helpers:
            own = weights[helper.first : helper.first + helper.atom.size]
            if (used := np.flatnonzero(own)).size and self._add_loss(helper, used, abs(own[used])):
                own[:] = 0.0
        linear = Affine.unknowns(0, len(weights)).mapped(weights[None])
        self.cost.append(linear._replace(constant=function.constant.sum(keepdims=True)))

    def add_limit(self, function: Affine, is_equation: bool) -> range:
        """Ask that the function be zero, or at most zero. Returns the places of its blocks."""
        pieces, first = [function] if is_equation else self.pieces(function), len(self.blocks)
        self.blocks += [Block(piece, -np.inf if is_equation else 0.0, np.inf) for piece in pieces]
        return range(first, len(self.blocks))

    def bind_helpers(self) -> list[Helper]:
        """Tie each helper that is still in use to its atom, and return those."""
        is_used, seen, kept = np.zeros(self.n_unknowns, bool), 0, []
        for function in self.cost:
            is_used[entries_of([function])[1]] = True
        for helper in reversed(self.helpers):
            for block in self.blocks[seen:]:
                for part in block.residuals.parts:
                    is_used[part.columns] = True
            seen = len(self.blocks)
            if is_used[helper.first : helper.first + helper.atom.size].any():
                self._bind(helper)
                kept.append(helper)
        return kept[::-1]

    def pieces(self, function: Affine) -> list[Affine]:
        """Functions whose greatest value, row by row, is that of this convex one."""
        on_helpers = [part for part in function.parts if part.columns.max() >= self.n_own]
        if len(on_helpers) != 1 or not on_helpers[0].is_diagonal:
            return [function]
        (part,) = on_helpers
        helper = self.helpers[bisect_right(self.helpers, part.columns[0], key=lambda h: h[0]) - 1]
        if type(helper.atom) not in _ELEMENTWISE:
            return [function]
        if len(inner := self._pieces_of(helper)) > _MOST_PIECES:
            return [function]
        rest = function._replace(parts=tuple(each for each in function.parts if each is not part))
        rows, factors = part.columns - helper.first, np.abs(part.matrix)
        return [rest.plus(piece.take(rows).times(factors)) for piece in inner]

    def _pieces_of(self, helper: Helper) -> list[Affine]:
        """Those of the helper's atom, or of minus a concave one, before any reduction."""
        atom = helper.atom
        signs = (_ELEMENTWISE | _REDUCTIONS)[type(atom)]
        args = [self.read(arg) for arg in atom.args]
        if type(atom) in _ELEMENTWISE:
            args = [broadcast(f, a.shape, atom.shape) for f, a in zip(args, atom.args, strict=True)]
        if len(signs) == 2 and not atom.args[0].is_affine():  # its sign is known, by DCP
            signs = (1,) if atom.args[0].is_convex() else (-1,)
        signed = (arg.times(helper.sign * sign) for arg in args for sign in signs)
        return [piece for arg in signed for piece in self.pieces(arg)]

    def _add_loss(self, helper: Helper, rows: Indices, weights: Floats) -> bool:
        """Minimise these entries of the atom, with these weights, if it is a loss."""
        atom = helper.atom
        if isinstance(atom, cp.QuadForm):
            root = square_root(P := helper.sign * value_of(atom.args[1]))
            self.roots.append((atom.args[0], ROOT_ERROR * weights[0] * P.diagonal()))
            if root.shape[0]:
                residuals = self.read(atom.args[0]).mapped(root)
                self.blocks.append(Block(residuals, -np.inf, np.inf, 0.5 / weights[0]))
        elif isinstance(atom, _HUBER) or _is_square(atom):
            threshold = value_of(atom.M).item() if isinstance(atom, _HUBER) else np.inf
            self._add_huber(atom.args[0], rows, 2 * threshold * weights, 0.5 / weights)
        elif isinstance(atom, cp.abs) and atom.args[0].is_affine():
            self.blocks.append(Block(_taken(self.read(atom.args[0]), rows), -weights, weights))
        elif type(atom) in _ELEMENTWISE:
            pieces = [_taken(piece, rows) for piece in self._pieces_of(helper)]
            if (hinges := _as_hinges(pieces)) is None:
                return False
            self.blocks += [Block(hinge, 0.0, weights) for hinge in hinges[1:]]
            self.cost.append(hinges[0].mapped(weights[None]))
        else:
            return False
        return True

    def _add_huber(self, arg: Any, rows: Indices, end: Floats, softness: Floats) -> None:
        """Huber's loss of the argument, which is a square if `end` is infinite."""
        if arg.is_affine():
            self.blocks.append(Block(_taken(self.read(arg), rows), -end, end, softness))
            return
        size = self.read(arg).times(1.0 if arg.is_convex() else -1.0)  # never negative, by DCP
        pieces = [_taken(piece, rows) for piece in self.pieces(size)]
        hinges = _as_hinges([*pieces, Affine((), np.zeros(len(rows)))])
        if hinges is None or hinges[0].parts or hinges[0].constant.any():
            hinges = [size, _taken(size, rows)]
        self.blocks += [Block(hinge, 0.0, end, softness) for hinge in hinges[1:]]

    def _bind(self, helper: Helper) -> None:
        atom, t = helper.atom, helper.unknowns
        if helper.first in self._definitions:
            self.add_limit(t.minus(self._definitions[helper.first]), is_equation=True)
            return
        if type(atom) in _REDUCTIONS:
            t = t.take(groups_of(atom))
        elif type(atom) not in _ELEMENTWISE:
            is_loss = isinstance(atom, _HUBER | cp.QuadForm) or _is_square(atom)
            raise Unreadable(_name(atom) + " inside a constraint or another atom" * bool(is_loss))
        limit = t.times(-helper.sign)
        self.blocks += [Block(piece.plus(limit), 0.0, np.inf) for piece in self._pieces_of(helper)]


def _as_hinges(pieces: list[Affine]) -> list[Affine] | None:
    """A base, then functions whose positive parts add to it to make the greatest of the pieces.

    Any two pieces have that form. So have three, if two of them can never both exceed the third.
    """
    varying = [piece for piece in pieces if piece.parts]
    if len(varying) < len(pieces):
        floor = np.max([piece.constant for piece in pieces if not piece.parts], axis=0)
        pieces = [Affine((), floor), *varying]
    hinges = [piece.minus(pieces[0]) for piece in pieces[1:]]
    if len(hinges) > 2 or (len(hinges) == 2 and not _are_exclusive(*hinges)):
        return None
    return [pieces[0], *hinges]


def _are_exclusive(a: Affine, b: Affine) -> bool:
    """Whether a + b is a constant, and at most zero."""
    if len(a.parts) != len(b.parts) or (a.constant + b.constant > 0).any():
        return False
    return all(
        np.array_equal(one.columns, other.columns)
        and one.matrix.shape == other.matrix.shape
        and not abs(one.matrix + other.matrix).sum()
        for one, other in zip(a.parts, b.parts, strict=True)
    )


def _taken(function: Affine, rows: Indices) -> Affine:
    return function if len(rows) == function.size else function.take(rows)


def _is_square(atom: Any) -> bool:
    return isinstance(atom, _POWER) and atom.p.value == 2


def _name(atom: Any) -> str:
    """What users call the atom."""
    if _is_square(atom):
        return "square"
    name = type(atom).__name__.removesuffix("Approx").removesuffix("Atom")
    name = {"QuadForm": "quad_form", "GeoMean": "geo_mean"}.get(name, name)
    if name == "Pnorm":
        return "norm2" if atom.p == 2 else "pnorm"
    return name.lower() if name.istitle() else name
