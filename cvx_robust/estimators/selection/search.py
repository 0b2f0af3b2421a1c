"""Which candidates `select` fits: those listed, all that the terms allow, or a stepwise few."""

import functools
from collections.abc import Callable

from cvx_robust.estimators.selection.comparison import Comparison
from cvx_robust.estimators.selection.terms import Model, Pool

MAX_EXHAUSTIVE = 128
_SHORTLIST = 12  # of a model's neighbours, those that get a robust fit


def searched(comparison: Comparison, criterion: str) -> tuple[list[Model], str]:
    """The candidates, and "listed", "all" or "stepwise"."""
    pool = comparison.pool
    if pool.listed:
        return list(pool.listed.values()), "listed"
    most = max(pool.size(comparison.largest), comparison.n // 2)

    def allowed(model: Model) -> bool:
        return 0 < pool.size(model) <= most

    models = _all_models(pool)
    if models is not None:
        return list(filter(allowed, models)), "all"

    @functools.cache
    def rough(model: Model) -> float:
        return comparison.cost(criterion, model, comparison.rough_loss(model))

    exact = functools.partial(comparison.cost, criterion)

    def neighbours(model: Model) -> list[Model]:
        moves = (
            pool.without(model, name) if name in model else pool.closed(model | {name})
            for name in pool.terms
        )
        return sorted(filter(allowed, moves), key=rough)[:_SHORTLIST]

    def descend(model: Model, by: Callable[[Model], float]) -> Model:
        for _ in range(4 * len(pool.terms)):
            better = min([model, *neighbours(model)], key=by)
            if better == model:
                break
            model = better
        return model

    largest = comparison.largest
    smaller = {name: pool.without(largest, name) for name in largest}
    needed = pool.closed([n for n, m in smaller.items() if not m or rough(m) > rough(largest)])
    starts = [needed, pool.linear] if len(pool.linear) <= 30 else [needed]
    found = [descend(start, rough) for start in starts if allowed(start)] or [largest]
    descend(min(found, key=exact), exact)
    return list(comparison.candidates), "stepwise"


def _all_models(pool: Pool) -> list[Model] | None:
    """Every set of terms that has the terms they need, unless there are too many."""
    models: list[Model] = [frozenset()]
    for name, term in sorted(pool.terms.items(), key=lambda item: len(item[1].parents)):
        models += [model | {name} for model in models if term.parents <= model]
        if len(models) > MAX_EXHAUSTIVE:
            return None
    return models
