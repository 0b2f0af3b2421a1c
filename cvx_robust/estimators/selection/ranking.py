"""`select`: the choice among models, after section III of Genov and Atanasov."""

import textwrap
from functools import cached_property, partial
from typing import Any

import numpy as np

from cvx_robust.data import validation
from cvx_robust.data.messages import Message, Wording, warn
from cvx_robust.estimators import methods
from cvx_robust.estimators.cautions import warn_of_fit
from cvx_robust.estimators.data import prepare
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.fitting import fit_data, options_of
from cvx_robust.estimators.inference.covariance import COVARIANCES, PENALTIES
from cvx_robust.estimators.selection.comparison import FORMULAS, Comparison
from cvx_robust.estimators.selection.search import searched
from cvx_robust.estimators.selection.terms import Model, Pool
from cvx_robust.estimators.weighting import Weighting
from cvx_robust.numerics.arrays import is_dask, is_sparse
from cvx_robust.problems.results import ConvergenceWarning, warn_collinear
from cvx_robust.tables import Table, Tabular, plain_types

METHODS = ("mm", "m", "mallows", "schweppe", "lad", "ols")

CRITERIA = (*FORMULAS, "paper")

_ROWS_PER_COEFFICIENT = 4  # with fewer, the scale of the model of all terms is unreliable
_ROUNDS = 5
_SHOWN = 10
_WIDTH = 48  # of a model in the report, beyond which models are shown as changes to the best


def select(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    candidates: Any = None,
    criterion: str = "bicr",
    method: str = "mm",
    screen: bool | None = None,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    missing: str = "raise",
    cov: str = "sandwich",
    **options: Any,
) -> "Selection":
    """Rank candidate models by a robust information criterion, all at the largest one's scale.

    Parameters
    ----------
    X, y, data, intercept, weights, counts, missing, cov
        As for `fit`.
    candidates : str, list or dict, optional
        "quadratic" draws them from the linear, interaction and square terms (eq. 17), keeping the
        terms of each product; "interactions" and "linear" from fewer. The default is "quadratic",
        but a formula with products of its own is taken as the largest model. Or list the models,
        each as ``"a + b + a:b + a^2"`` or as a list of terms or column positions.
    criterion : str
        "bicr": 2Σρ + p·log N. "aicr-sum": 2Σρ + 2p. "aicr" and "aiccr": eqs. 10 and 12 as printed,
        which average ρ and so miss all but huge effects. "paper": "aiccr" if N/p < 40, else "aicr".
    method : "mm", "m", "mallows", "schweppe", "lad" or "ols"
    screen : bool, optional
        Whether to compare without the leverage points that the other rows cannot vouch for.
        By default only "mm" does.
    **options
        Those of the method, such as `loss`, but no penalty.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(100, 2))
    >>> y = 1 + X @ [2, 3] + X[:, 0] * X[:, 1] + random.normal(size=100)
    >>> y[:10] = 1e30
    >>> select(X, y).best.names
    ['Intercept', 'x1', 'x2', 'x1:x2']
    """
    validation.one_of(criterion, "criterion", CRITERIA)
    validation.one_of(method, "method", METHODS)
    validation.one_of(cov, "cov", COVARIANCES)
    allowed = [name for name in options_of(method) if name not in PENALTIES]
    validation.check_options(options, allowed, f"select with the method {method!r}")
    if not isinstance(options.get("start", ""), str | None):
        raise ValueError("the candidates differ in size, so start must be a name, not coefficients")
    if is_sparse(X) or any(map(is_dask, (X, y, data))):
        raise ValueError("select needs dense data in memory, not sparse or Dask data")
    if "rng" in options:
        options["rng"] = validation.fixed_seed(options["rng"])
    given = prepare(X, y, data, Weighting(weights, counts), intercept, missing)
    pool = Pool(given, candidates, isinstance(X, str))
    n, largest = pool.given.rows.n_observations, _first_largest(pool)
    if criterion == "paper":
        criterion = "aiccr" if n / pool.size(largest) < 40 else "aicr"
    screen = methods.METHODS[method].high_breakdown if screen is None else screen
    for _ in range(_ROUNDS):
        comparison = Comparison(pool, largest, method, options, screen)
        models, how = searched(comparison, criterion)
        best = min(models, key=partial(comparison.cost, criterion))
        if best <= largest or pool.size(largest | best) > n - 3:
            break
        largest |= best
    return Selection(comparison, models, how, criterion, options, cov)


def _first_largest(pool: Pool) -> Model:
    """The model that gives the scale. Where rows are few it starts small, and takes in winners."""
    n, largest = pool.given.rows.n_observations, frozenset(pool.terms)
    if n < _ROWS_PER_COEFFICIENT * pool.size(largest):
        largest = max(pool.listed.values(), key=pool.size) if pool.listed else pool.linear
    if n < pool.size(largest) + 2:
        raise ValueError(
            f"too few rows: a model of {pool.size(largest)} coefficients needs at least "
            f"{pool.size(largest) + 2} to be compared, but there are {n:g}"
        )
    return largest


def _record(comparison: Comparison, model: Model, label: str, delta: float) -> dict[str, Any]:
    """A row of `Selection.table`."""
    found, pool = comparison.candidate(model), comparison.pool
    total = comparison.total + found.loss
    return {
        "model": label,
        "terms": " + ".join(pool.ordered(model)) or "1",
        "p": pool.size(model),
        "LFR": total / comparison.n,
        **{name.upper(): comparison.cost(name, model, total) for name in FORMULAS},
        "delta": delta,
        "DW": found.dw,
        "DW_inliers": found.dw_inliers,
        "converged": found.converged and comparison.fit.converged,
    }


class Selection(Tabular):
    """The candidates, best first.

    Attributes
    ----------
    best : Fit
        The winner, fitted to all rows with its own scale. It predicts from data in the given form.
    criterion : str
    scale : float
        The scale that the candidates shared.
    set_aside : array of int
        The positions of the leverage points that took no part in the comparison.
    """

    def __init__(
        self,
        comparison: Comparison,
        models: list[Model],
        how: str,
        criterion: str,
        options: Any,
        cov: str,
    ) -> None:
        pool = comparison.pool
        self.criterion, self.scale, self.method = criterion, comparison.scale, comparison.fit.method
        self._pool, self._how, self._options, self._cov = pool, how, options, cov
        self._loss = comparison.loss
        aside = np.flatnonzero(comparison.set_aside)
        self.set_aside = aside if pool.given.kept is None else pool.given.kept[aside]

        costs = [comparison.cost(criterion, model) for model in models]
        order, labels = np.argsort(costs, kind="stable"), list(pool.listed)
        self._models = [models[i] for i in order]
        self._coef = [comparison.candidate(model).coef for model in self._models]
        self._records = []
        for rank, i in enumerate(order, 1):
            label = labels[i] if labels else f"M{rank}"
            self._records.append(_record(comparison, models[i], label, costs[i] - costs[order[0]]))
        self.best = self.fit(0)
        if self.best.estimates.collinear:
            warn_collinear(self.best.estimates.collinear, self.best.names)
        warn_of_fit(self.best)
        if not (self.best.converged and self._records[0]["converged"]):
            warn("the best model did not converge", ConvergenceWarning)

    def fit(self, position: int) -> Fit:
        """The candidate at this position of the table, fitted as `best` is."""
        return fit_data(
            self._pool.data(self._models[position]), self.method, self._options, self._cov
        )

    @cached_property
    def table(self) -> Any:
        """A pandas frame with a row for each candidate; `delta` is its criterion less the best."""
        import pandas as pd

        return pd.DataFrame(self._records)

    @cached_property
    def coef(self) -> Any:
        """Each candidate's coefficients at the common scale, NaN for the terms that it lacks."""
        import pandas as pd

        return pd.DataFrame(self._coef, index=pd.Index(self.table["model"]))

    def to_dict(self) -> dict[str, Any]:
        """The result in plain types, ready for JSON."""
        models = [
            plain_types(record) | {"coef": dict(coef)}
            for record, coef in zip(self._records, self._coef, strict=True)
        ]
        best = {
            "model": models[0]["model"],
            "terms": self._pool.ordered(self._models[0]),
            "coef": dict(zip(self.best.names, self.best.coef.tolist(), strict=True)),
            "converged": self.best.converged,
        }
        settings = {"criterion": self.criterion, "method": self.method, "search": self._how}
        outcome = {"scale": self.scale, "set_aside": self.set_aside.tolist()}
        return settings | outcome | {"best": best, "models": models}

    def report(self) -> Table:
        given, count, chosen = self._pool.given, len(self._records), self.criterion.upper()
        title = [
            f"Models of {given.target} by {self.method!r} on {given.rows.n:,} rows",
            f"ranked by {chosen}, with loss {self._loss} at the common scale {self.scale:.5g}",
        ]
        formats = {"p": "d", "LFR": ".4g", "AICR": ".5g", "AICCR": ".5g", chosen: ".5g"}
        formats |= {"delta": ".2f", "DW": ".2f", "DW_inliers": ".2f"}
        shown = self._records[:_SHOWN]
        rows = [
            [self._label(i), *(format(record[name], form) for name, form in formats.items())]
            for i, record in enumerate(shown)
        ]
        how = {"listed": "given", "all": "that the terms allow", "stepwise": "of a stepwise search"}
        part = f"the best {_SHOWN} of the" if count > _SHOWN else "the"
        notes = [f"{part} {count} candidate{'s' * (count > 1)} {how[self._how]}", *self._pool.notes]
        if self._is_wide:
            title += textwrap.wrap(f"best: {shown[0]['terms']}", 2 * _WIDTH, subsequent_indent="  ")
        if len(self.set_aside):
            many = len(self.set_aside)
            note = f"compared without {many:,} leverage point{'s' * (many > 1)}"
            notes.append(Message(note, Wording(" (set_aside)", "")))
        if failed := [record["model"] for record in shown if not record["converged"]]:
            notes.append(f"NOT CONVERGED: {', '.join(failed)}")
        header = ["model: terms", *(name.replace("_", " ") for name in formats)]
        return Table(title, header, rows, notes)

    def _label(self, position: int) -> str:
        pool, best, model = self._pool, self._models[0], self._models[position]
        record = self._records[position]
        terms = record["terms"]
        if self._is_wide:
            changes = [f"+ {name}" for name in pool.ordered(model - best)]
            changes += [f"- {name}" for name in pool.ordered(best - model)]
            terms = " ".join(["best", *changes])
        return f"{record['model']}: {terms}"

    @property
    def _is_wide(self) -> bool:
        return any(len(record["terms"]) > _WIDTH for record in self._records[:_SHOWN])
