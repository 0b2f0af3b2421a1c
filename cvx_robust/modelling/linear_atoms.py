"""CVXPY's affine atoms, applied to affine functions.

Atoms are known by the type of an example, since CVXPY's public names are mostly functions.
"""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import csr_array, eye_array, kron

from cvx_robust.modelling.affine import Affine, stacked
from cvx_robust.numerics.arrays import Floats, Indices, Matrix, dense, is_sparse

Read = Callable[[Any], Affine]
Shape = tuple[int, ...]

_SMALL = 4096  # entries up to which a dense matrix is quicker than a sparse one
_FEW_TERMS = 8  # of each entry of a product of matrices
_MOSTLY_ZERO = 0.1  # the share of nonzero entries under which a dense matrix is made sparse


def applied(atom: Any, read: Read) -> Affine:
    """The affine function that an affine atom makes of its arguments, which `read` gives."""
    return _RULES.get(type(atom), _by_gradient)(atom, read)


def value_of(constant: Any) -> Matrix:
    """The value of a constant expression: an array of its shape, or a CSR matrix."""
    value = constant.value
    if is_sparse(value) and len(constant.shape) == 2:
        return csr_array(value, dtype=float)
    return np.asarray(dense(value), dtype=float).reshape(constant.shape)


def broadcast(function: Affine, shape: Shape, wider: Shape) -> Affine:
    """The function of an expression of this shape, as NumPy would repeat it to fill a wider one."""
    if function.size == math.prod(wider):
        return function
    return function.take(np.broadcast_to(_positions(shape), wider).ravel())


def groups_of(reduction: Any) -> Indices:
    """For each entry of the argument of a sum or a maximum, the entry that it goes into."""
    shape, axis = reduction.args[0].shape, getattr(reduction, "axis", None)
    if axis is None:
        return np.zeros(math.prod(shape), np.intp)
    kept = np.array(shape)
    kept[np.array(axis)] = 1
    return np.broadcast_to(_positions(tuple(kept)), shape).ravel()


@lru_cache(maxsize=4)  # a model that is built in a loop slices the same few variables many times
def _positions(shape: Shape) -> Indices:
    return np.arange(math.prod(shape)).reshape(shape)


def _addition(atom: Any, read: Read) -> Affine:
    return reduce(Affine.plus, (broadcast(read(arg), arg.shape, atom.shape) for arg in atom.args))


def _selection(atom: Any, read: Read) -> Affine:
    """An atom that only moves entries about does the same to their positions."""
    (arg,) = atom.args
    return read(arg).take(np.asarray(atom.numeric([_positions(arg.shape)]), np.intp).ravel())


def _stacking(atom: Any, read: Read) -> Affine:
    starts = np.cumsum([0, *(arg.size for arg in atom.args)])
    positions = [start + _positions(a.shape) for start, a in zip(starts, atom.args, strict=False)]
    order = np.asarray(atom.numeric(positions), np.intp).ravel()
    return stacked([read(arg) for arg in atom.args]).take(order)


def _scaled(atom: Any, function: Affine, shape: Shape, factors: Floats) -> Affine:
    spread = np.broadcast_to(factors, atom.shape).ravel() if factors.ndim else factors
    return broadcast(function, shape, atom.shape).times(spread)


def _multiplication(atom: Any, read: Read) -> Affine:
    factor, other = atom.args if atom.args[0].is_constant() else atom.args[::-1]
    return _scaled(atom, read(other), other.shape, dense(value_of(factor)))


def _division(atom: Any, read: Read) -> Affine:
    dividend, divisor = atom.args
    return _scaled(atom, read(dividend), dividend.shape, 1 / dense(value_of(divisor)))


def _matrix_product(atom: Any, read: Read) -> Affine:
    left, right = atom.args
    if not (left.shape and right.shape):
        return _multiplication(atom, read)
    if max(left.ndim, right.ndim) > 2:
        return _by_gradient(atom, read)
    on_left = left.is_constant()
    M = _as_matrix(value_of(left) if on_left else value_of(right).T)
    function = read(right if on_left else left)
    if (copies := function.size // M.shape[1]) == 1:
        return function.mapped(M)
    if is_sparse(M) or M.shape[1] > _FEW_TERMS:
        pair = csr_array(M), eye_array(copies)
        return function.mapped(kron(*(pair if on_left else pair[::-1]), format="csr"))
    # A short sum of scaled selections, which needs no sparse matrix.
    entries, copy = np.indices((len(M), copies)) if on_left else np.indices((copies, len(M)))[::-1]
    entries, copy = entries.ravel(), copy.ravel()
    sources = (k * copies + copy if on_left else copy * M.shape[1] + k for k in range(M.shape[1]))
    return reduce(
        Affine.plus, (function.take(s).times(M[entries, k]) for k, s in enumerate(sources))
    )


def _as_matrix(M: Matrix) -> Matrix:
    """A vector as one row, in the storage that suits its entries."""
    if is_sparse(M):
        return M.tocsr()
    M = np.atleast_2d(M)
    sample = M[:: len(M) // 64 + 1]
    is_thin = M.size > _SMALL and np.count_nonzero(sample) < _MOSTLY_ZERO * sample.size
    return csr_array(M) if is_thin else M


def _by_gradient(atom: Any, read: Read) -> Affine:
    """Any other affine atom, from the gradient that CVXPY gives at zero."""
    stand_ins = [arg if arg.is_constant() else cp.Variable(arg.shape) for arg in atom.args]
    varying = [(a, b) for a, b in zip(atom.args, stand_ins, strict=True) if a is not b]
    for _, variable in varying:
        variable.value = np.zeros(variable.shape)
    at_zero = atom.copy(stand_ins)
    total, gradients = Affine((), dense(value_of(at_zero)).ravel()), at_zero.grad
    for arg, variable in varying:
        gradient = gradients[variable]
        J = csr_array(gradient if is_sparse(gradient) else np.reshape(gradient, (arg.size, -1))).T
        rows, columns = _fortran_positions(atom.shape), _fortran_positions(arg.shape)
        total = total.plus(read(arg).mapped(J.tocsr()[rows][:, columns]))
    return total


def _fortran_positions(shape: Shape) -> Indices:
    return _positions(shape[::-1]).T.ravel()


def _rules() -> dict[type, Callable[[Any, Read], Affine]]:
    s, v, M = cp.Variable(), cp.Variable(2), cp.Variable((2, 2))
    moves = v[:1], v[[0]], M.T, cp.vec(M, order="C"), cp.promote(s, (2,)), cp.diag(M)
    examples: list[tuple[Any, Callable[[Any, Read], Affine]]] = [
        (v + v, _addition),
        (-v, lambda atom, read: read(atom.args[0]).times(-1.0)),
        (cp.sum(v), lambda atom, read: read(atom.args[0]).summed(groups_of(atom), atom.size)),
        (cp.multiply(2, v), _multiplication),
        (v / 2, _division),
        (np.eye(2) @ v, _matrix_product),
        *((move, _selection) for move in (*moves, cp.broadcast_to(v, (2, 2)))),
        *((stack([M, M]), _stacking) for stack in (cp.hstack, cp.vstack, cp.concatenate)),
    ]
    return {type(example): rule for example, rule in examples}


_RULES = _rules()
