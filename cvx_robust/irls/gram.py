"""A weighted Gram matrix that follows its weights as cheaply as it safely can."""

from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.compiling import inlined, kernel
from cvx_robust.numerics.linear import add_gram, assign


@inlined
def update_gram(Qt: Matrix, weights: Floats, held: Floats, gram: Floats, afresh: bool) -> None:
    """Turn `gram`, which is for the weights in `held`, into that for `weights`.

    Where few weights changed, only their rows are read. `gram` has a spare last row.
    """
    afresh = afresh or not few_changed(weights, held)
    for _ in range(2):
        _prepare(weights, held, gram, afresh)
        add_gram(Qt, held, gram[:-1])
        if afresh or _kept_its_size(gram):
            break
        afresh = True  # rows that dominated have left, and the rest is their rounding
    assign(held, weights)


@kernel
def few_changed(weights: Floats, held: Floats) -> bool:
    """Whether updating the changed rows is much cheaper than summing all that have weight."""
    changed = used = 0
    for i in range(len(weights)):
        changed += weights[i] != held[i]
        used += weights[i] != 0.0
    return 3 * changed < used


@kernel
def _prepare(weights: Floats, held: Floats, gram: Floats, afresh: bool) -> None:
    """Leave in `held` the weights to add, and in the spare row the old diagonal."""
    for i in range(len(held)):
        held[i] = weights[i] if afresh else weights[i] - held[i]
    for j in range(len(gram) - 1):
        gram[-1, j] = gram[j, j]
        for k in range(len(gram) - 1 if afresh else 0):
            gram[j, k] = 0.0


@kernel
def _kept_its_size(gram: Floats) -> bool:
    for j in range(len(gram) - 1):  # noqa: SIM110
        if not gram[j, j] >= 1e-3 * gram[-1, j]:
            return False
    return True
