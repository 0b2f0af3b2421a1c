"""The terms from which `select` builds its candidates: Genov and Atanasov's eq. 17."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data import validation
from cvx_robust.data.messages import Keyword, Message, Wording
from cvx_robust.estimators.data import Data
from cvx_robust.numerics.arrays import Floats

Model = frozenset[str]  # the names of its terms
Factors = tuple[int, ...]  # the given design columns whose product is a column

FAMILIES = ("linear", "interactions", "quadratic")
MAX_COLUMNS = 250
MAX_CELLS = 2**28

_LEAST_ROWS = 5  # a product that is nonzero on fewer rows would only serve to fit outliers
_OFFSET = 20  # spreads from zero, beyond which a column is centred before it is multiplied


class Term(NamedTuple):
    """Columns that enter a model together, and the terms that must come with them."""

    columns: tuple[Factors, ...]
    parents: Model = frozenset()


@dataclass(frozen=True, eq=False)
class Expansion:
    """Makes a model's columns from the given design, and so from new data."""

    given: Data
    columns: list[Factors]
    centres: Floats

    def build(self, X: Floats) -> Floats:
        design = np.empty((len(X), len(self.columns)), order="F")
        for column, factors in zip(design.T, self.columns, strict=True):
            centres = self.centres[list(factors)] if len(factors) > 1 else 0.0
            np.prod(X[:, factors] - centres, axis=1, out=column)
        return design

    def transform(self, new_data: Any) -> Floats:
        return self.build(self.given.design(new_data))

    @property
    def sources(self) -> list[str]:
        given = self.given
        return given.encoder.sources if given.encoder else list(given.names[given.intercept :])

    @property
    def origins(self) -> dict[str, Any]:
        return {} if self.given.encoder is None else self.given.encoder.origins

    @property
    def names(self) -> tuple[str, ...]:
        given = self.given.names

        def centred(j: int) -> str:
            centre = self.centres[j]
            sign = "-" if centre > 0 else "+"
            return f"({given[j]} {sign} {abs(centre):.15g})" if centre else given[j]

        return tuple(
            given[factors[0]] if len(factors) == 1 else _joined([centred(j) for j in factors])
            for factors in self.columns
        )


class Pool:
    """Every term that a candidate may have, and the candidates if the user listed them."""

    def __init__(self, given: Data, candidates: Any, is_formula: bool) -> None:
        self.given = given
        self._room = min(MAX_COLUMNS, MAX_CELLS // max(given.rows.n, 1))
        first = int(given.intercept)
        own = given.terms or {name: [j] for j, name in enumerate(given.names) if j >= first}
        parents = given.encoder.design.parents() if is_formula else {}
        self.terms = {
            name: Term(tuple((j,) for j in columns), parents.get(name, frozenset()))
            for name, columns in own.items()
        }
        self.linear = frozenset(self.terms)
        self.listed: dict[str, Model] = {}
        self.notes: list[str] = []
        if candidates is None and any(term.parents for term in self.terms.values()):
            candidates = "linear"  # the formula has spelt out its own products
        if candidates is None or isinstance(candidates, str):
            self._add_family(candidates)
        else:
            self._add_listed(candidates)
        fewer = Wording("list fewer terms in `candidates`", "list fewer terms with --candidates")
        self._check_size(self.size(self.terms), Message(fewer))
        # Centring changes a model's fitted values unless it has the lower terms too.
        harmless = given.intercept and all(self.closed(m) == m for m in self.listed.values())
        sample = given.rows.sample(2000).X
        self.centres = np.array([_centre(column) if harmless else 0.0 for column in sample.T])

    def size(self, model: Iterable[str]) -> int:
        """The number of coefficients."""
        return self.given.intercept + sum(len(self.terms[name].columns) for name in model)

    def closed(self, model: Iterable[str]) -> Model:
        """The model with the terms that its terms need."""
        return frozenset(model).union(*(self.terms[name].parents for name in model))

    def without(self, model: Model, name: str) -> Model:
        """The model less a term and the terms that need it."""
        return frozenset(other for other in model - {name} if name not in self.terms[other].parents)

    def ordered(self, model: Model) -> list[str]:
        """The model's terms, the linear ones first."""
        return [name for name in self.terms if name in model]

    def data(self, model: Model) -> Data:
        """The data of a fit of this model."""
        given, positions = self.given, {}
        columns: list[Factors] = [(0,)] * given.intercept
        for name in self.ordered(model):
            start, columns = len(columns), [*columns, *self.terms[name].columns]
            positions[name] = list(range(start, len(columns)))
        expansion = Expansion(given, columns, self.centres)
        X = validation.design_matrix(expansion.build(given.rows.X))
        rows, names = given.rows.with_columns(X), expansion.names
        validation.check_finite(X, "the design with its products")
        return replace(given, rows=rows, given_names=names, terms=positions, encoder=expansion)

    def _check_size(self, columns: int, advice: str) -> None:
        if columns > self._room:
            problem = (
                f"too many candidates: their terms make {columns:,} columns of "
                f"{self.given.rows.n:,} rows, and the limits are {MAX_COLUMNS} columns and "
                f"{MAX_CELLS:,} cells; "
            )
            raise ValueError(Message(problem, advice))

    def _add_family(self, family: str | None) -> None:
        wanted = validation.one_of(family or "quadratic", "candidates", FAMILIES)
        self._check_size(self.size(self.terms), "give fewer columns")
        if wanted == "linear":
            return
        plain = [name for name, term in self.terms.items() if not term.parents]
        pairs = list(combinations(plain, 2))
        pairs += [(name, name) for name in plain if wanted == "quadratic" and self._bends(name)]
        terms = {_joined(pair): self._product(pair) for pair in pairs}
        columns = self.size(self.terms) + sum(len(term.columns) for term in terms.values())
        if family is None and columns > self._room:
            self.notes.append(f"linear terms only: with products there would be {columns} columns")
            return
        advice = Message("use ", Keyword("candidates", "="), "'linear', or list the candidates")
        self._check_size(columns, advice)
        X, known = self.given.rows.X, [term.parents for term in self.terms.values()]
        for name, term in terms.items():
            counts = np.array([np.count_nonzero(X[:, i] * X[:, j]) for i, j in term.columns])
            used = tuple(term.columns[k] for k in np.flatnonzero(counts))
            if used and counts[counts > 0].min() >= _LEAST_ROWS and term.parents not in known:
                self.terms.setdefault(name, term._replace(columns=used))

    def _bends(self, name: str) -> bool:
        """Whether the term is one column with a third value, so that its square is new."""
        (first, *others), X = self.terms[name].columns, self.given.rows.X
        column = X[:, first[0]]
        return not others and bool(((column > column.min()) & (column < column.max())).any())

    def _product(self, names: Iterable[str]) -> Term:
        parts = product(*(self.terms[name].columns for name in names))
        return Term(tuple(sum(part, ()) for part in parts), frozenset(names))

    def _add_listed(self, candidates: Any) -> None:
        if not isinstance(candidates, Iterable):
            raise ValueError(f"candidates must be one of {FAMILIES} or a list, not {candidates!r}")
        if not isinstance(candidates, Mapping):
            candidates = {f"M{i + 1}": model for i, model in enumerate(candidates)}
        for label, model in candidates.items():
            if isinstance(model, str):
                model = _terms_of(model)
            terms = model if isinstance(model, Iterable) else [model]
            self.listed[str(label)] = frozenset(map(self._resolve, terms))
        if not self.listed or not all(map(self.size, self.listed.values())):
            raise ValueError("there must be a candidate, and each needs a term or the intercept")
        used = frozenset().union(*self.listed.values())
        self.terms = {name: term for name, term in self.terms.items() if name in used}

    def _resolve(self, term: Any) -> str:
        """The name of a term given by position, by name, or as "a:b" or "a^2"."""
        own = self.ordered(self.linear)
        if isinstance(term, int | np.integer) and 0 <= term < len(own):
            return own[term]
        known, text = {_bare(name): name for name in own}, _bare(str(term))
        if term in own or text in known:
            return term if term in own else known[text]
        square = re.fullmatch(r"I\((.+)\*\*2\)|(.+)(?:\^|\*\*)2", text)
        parts = [square[1] or square[2]] * 2 if square else _split(text, ":")
        if not parts or not all(part in known for part in parts):
            raise ValueError(
                f"unknown term {term!r} in candidates; the valid ones are {own}, "
                "their products 'a:b' and their squares 'a^2'"
            )
        names = sorted((known[part] for part in parts), key=own.index)
        if len(set(names)) < len(names) and not self._bends(names[0]):
            raise ValueError(f"{term!r} is the square of a category or of a two-valued column")
        self.terms.setdefault(_joined(names), self._product(names))
        return _joined(names)


def _joined(names: Any) -> str:
    return f"{names[0]}^2" if len(names) == 2 and names[0] == names[1] else ":".join(names)


def _bare(text: str) -> str:
    return re.sub(r"\s", "", text)


def _split(text: str, mark: str) -> list[str]:
    """The parts between the matches of a pattern that stand outside brackets."""
    parts = re.split(mark + r"(?![^(]*\))", text)
    return [part.strip() for part in parts if part.strip()]


def _terms_of(text: str) -> list[str]:
    """The terms of a listed candidate, where a*b stands for a + b + a:b.

    Formulaic cannot parse it: a^2 is a square here, and a name may hold spaces without backticks.
    """
    parts = [part for part in _split(text.rpartition("~")[2], r"\+") if part != "1"]
    crossed = [_split(part, r"(?<!\*)\*(?!\*)") for part in parts]
    return [":".join(c) for f in crossed for k in range(len(f)) for c in combinations(f, k + 1)]


def _centre(column: Floats) -> float:
    """A round number amid a column that lies far from zero, and otherwise 0."""
    low, middle, high = np.quantile(column, [0.1, 0.5, 0.9])
    spread = (high - low) / 2.5
    if not spread or abs(middle) <= _OFFSET * spread:
        return 0.0
    return round(float(middle), -math.floor(math.log10(spread)))
