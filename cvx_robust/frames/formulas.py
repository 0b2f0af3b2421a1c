"""The design matrix of a formula. Formulaic parses it, and supplies transforms and contrasts."""

import functools
import itertools
import keyword
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term

from cvx_robust.data.cells import refuse
from cvx_robust.frames.columns import MAX_LEVELS, Column
from cvx_robust.frames.designs import check_size
from cvx_robust.frames.factors import LIBRARY_NAMES, Expression, State, power_base
from cvx_robust.frames.products import is_category, term_columns
from cvx_robust.numerics.arrays import Floats

# A string, a name in backticks, or a word that is neither a function nor a keyword argument.
_WORD = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|(?<![\w.])([^\W\d][\w.]*+)(?!\s*(?:\(|=[^=]))""")
_ALIAS = re.compile(r"_column_[0-9a-f]*_")
_NOT_CALLED = re.compile(r"\w++(?!\s*\()")
_DOT = re.compile(r"(?<!\w)\.(?!\w)")
_REMEMBERED = 128  # formulas, of a few kilobytes each
_MISTAKES = (SyntaxError, TypeError, AttributeError, LookupError, ArithmeticError, RuntimeError)


class _Aliases(dict[str, str]):
    """Columns whose names Python cannot parse, or would change, by the words that stand in."""

    def alias(self, name: str) -> str:
        is_kept = name.isidentifier() and unicodedata.is_normalized("NFKC", name)
        if is_kept and not (keyword.iskeyword(name) or _ALIAS.search(name)):
            return name
        alias = f"_column_{name.encode().hex()}_"
        self[alias] = name
        return alias

    def hide(self, text: str, available: Sequence[str]) -> str:
        def replacement(found: re.Match[str]) -> str:
            is_column = found[1] is not None or found[2] in available
            return self.alias(found[1] or found[2] or "") if is_column else found[0]

        return _WORD.sub(replacement, text)

    def show(self, text: str) -> str:
        return _ALIAS.sub(lambda found: f"`{self.get(found[0], found[0])}`", text)


@contextmanager
def _plain_errors(aliases: _Aliases | None = None) -> Iterator[None]:
    """Formulaic's failures as ValueErrors. NumPy's warnings give way to an error on the cell."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (FormulaicError, *_MISTAKES) as error:
        reason = re.sub(r"\x1b\[[\d;]*m", "", str(error.__cause__ or error))
        reason = aliases.show(reason) if aliases else reason
        raise ValueError(f"cannot use the formula: {reason}") from error


def _expressions(terms: Any) -> dict[str, Expression]:
    return {f.expr: f.metadata["code"] for term in terms for f in term.factors if f.metadata}


def sources(side: SimpleFormula) -> dict[str, bool]:
    """The columns that a side reads, each with whether it is only ever used as C(column)."""
    found: dict[str, bool] = {}
    for expression in _expressions(side).values():
        for name, declared in expression.uses.items():
            found[name] = declared and found.get(name, True)
    return found


class Sides(NamedTuple):
    """A parsed formula."""

    left: SimpleFormula
    right: SimpleFormula

    @property
    def sources(self) -> dict[str, bool]:
        return sources(self.right) | sources(self.left)


def parse(text: str, available: Sequence[str], intercept: bool) -> Sides:
    """The two sides of a formula, in which "." stands for the available columns left over."""
    aliases = _Aliases()
    hidden = aliases.hide(re.sub(r"\bas\.factor\(", "factor(", text), available)
    written = text, hidden, tuple(aliases.items()), bool(intercept)
    shadowed = LIBRARY_NAMES.intersection(_NOT_CALLED.findall(hidden), available)
    if shadowed or _DOT.search(hidden):
        return _parse.__wrapped__(*written, available)  # the text alone does not tell its meaning
    return _parse(*written, ())


@functools.lru_cache(_REMEMBERED)
def _parse(
    text: str,
    hidden: str,
    pairs: tuple[tuple[str, str], ...],
    intercept: bool,
    available: Sequence[str],
) -> Sides:
    """The sides of a formula whose odd names are hidden. Calls share them, so none changes them."""
    aliases = _Aliases(pairs)

    def looked_up(factor: Factor) -> Factor:
        """The factor under its own name, with its code, for formulaic to look its values up."""
        if factor.eval_method is Factor.EvalMethod.LITERAL:
            return factor
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            name = aliases.get(factor.expr, factor.expr)
            code, base = Expression({name: False}), ""
        else:
            name = aliases.show(factor.expr)
            code = Expression.parse(factor.expr, aliases, available)
            base = aliases.show(power_base(factor.expr))
        return Factor(name, eval_method="lookup", metadata={"code": code, "base": base})

    def sides(names: Sequence[str]) -> list[list[Term]]:
        context = {"__formulaic_variables_available__": list(map(aliases.alias, names))}
        formula = Formula.from_spec(hidden, context=context)
        left, right = getattr(formula, "lhs", None), getattr(formula, "rhs", None)
        if not (isinstance(left, SimpleFormula) and isinstance(right, SimpleFormula) and left):
            bar = ". Only `fit` absorbs the factors after a bar" * ("|" in text)
            raise ValueError(f"a formula has the form 'y ~ a + b', unlike {text!r}{bar}")
        return [[Term(map(looked_up, term.factors)) for term in side] for side in (left, right)]

    with _plain_errors(aliases):
        if re.search("[*^:]", hidden):
            _refuse_powers(DefaultFormulaParser().get_ast(hidden), aliases)
        left, right = sides(available)
        if _DOT.search(hidden):
            in_target = sources(SimpleFormula(left))
            left, right = sides([name for name in available if name not in in_target])
    right = [term for term in right if intercept or term.degree > 0]
    return Sides(SimpleFormula(left), SimpleFormula(right))


def _refuse_powers(node: Any, aliases: _Aliases) -> None:
    """In a formula x**2, x*x and x:z:x cross x with itself, which gives x."""
    if not isinstance(node, ASTNode):
        return
    symbol = node.operator.symbol
    if symbol in ("**", "^", "*", ":"):
        names, crossed = _factor_names(node), _crossed(node)
        repeated = [name for name in crossed if crossed.count(name) > 1]
        if repeated or (len(set(names)) == 1 and (symbol in ("**", "^") or len(names) > 1)):
            name = aliases.show((repeated or names)[0])
            raise ValueError(
                f"in a formula {symbol} crosses terms, and {name} crossed with itself is {name}: "
                f"write a power inside I(), as in I({name}**2)"
            )
    for argument in node.args:
        _refuse_powers(argument, aliases)


def _crossed(node: Any) -> list[str]:
    """The single factors in a chain of * and :."""
    if not isinstance(node, ASTNode):
        return _factor_names(node)
    is_chain = node.operator.symbol in ("*", ":")
    return [name for argument in node.args if is_chain for name in _crossed(argument)]


def _factor_names(node: Any) -> list[str]:
    if not isinstance(node, ASTNode):
        return [] if node.kind.value == "value" else [node.token]
    if node.operator.symbol == ".":
        return ["any", "others"]
    return [name for argument in node.args for name in _factor_names(argument)]


def _factors(
    side: SimpleFormula,
    states: dict[str, State],
    columns: Sequence[Column],
    table: Mapping[str, pd.Series],
    check: bool = False,
) -> dict[str, Any]:
    cells = {column.name: column.cells(table[column.name]) for column in columns}
    factors = {}
    with _plain_errors():
        for name, expression in _expressions(side).items():
            state = states.setdefault(name, {})
            factors[name] = expression.evaluate(cells, state)
            if check and not expression.is_row_wise(cells, state, factors[name]):
                raise ValueError(
                    f"{name} depends on other rows, so new data could not be predicted: use "
                    "center() or scale(), which remember the fit's rows, or make it a column"
                )
    return factors


def _matrix(
    side: SimpleFormula, factors: Mapping[str, Any], labels: pd.Index
) -> tuple[Floats, tuple[str, ...], list[int]]:
    """The design, the names of its columns, and how many each term has."""
    with _plain_errors():
        terms = list(term_columns(side, factors, len(labels)))
        columns = [values for term in terms for values in term.values()]
        X = np.stack(columns, axis=1) if columns else np.empty((len(labels), 0))
        if np.iscomplexobj(X):
            raise TypeError("it gives complex numbers")
        X = np.asarray(X, dtype=np.float64)
    names = tuple(itertools.chain(*terms))
    if not np.isfinite(X).all():
        for name, values in zip(names, X.T, strict=True):
            refuse(pd.Series(values, labels, name=name), ~np.isfinite(values), "it comes to {cell}")
    return X, names, list(map(len, terms))


def _check_width(side: SimpleFormula, columns: Sequence[Column], n_rows: int) -> None:
    """Refuse interactions of categories that multiply into too many columns."""
    counts = {column.name: len(column.levels) for column in columns if column.levels}
    if not counts:
        return
    total = 0
    for term in side:
        used = [next(iter(expression.uses), "") for expression in _expressions([term]).values()]
        width = math.prod(counts.get(name, 1) for name in used)
        if width > MAX_LEVELS and width > max(counts.values()):
            raise ValueError(f"{term} would need {width} columns; the limit is {MAX_LEVELS}")
        total += width
    check_size(n_rows, total)


@dataclass(frozen=True)
class FormulaDesign:
    """One side of a formula, with the state of its transforms (means, knots, contrasts)."""

    columns: tuple[Column, ...]
    names: tuple[str, ...]
    terms: dict[str, list[int]]
    intercept: bool
    side: SimpleFormula
    states: dict[str, State]
    has_categories: bool

    @classmethod
    def learn(
        cls,
        side: SimpleFormula,
        columns: Sequence[Column],
        table: Mapping[str, pd.Series],
        labels: pd.Index,
        predicts: bool = True,
    ) -> tuple["FormulaDesign", Floats]:
        """The design and its matrix for this table, from one evaluation."""
        _check_width(side, columns, len(labels))
        states: dict[str, State] = {}
        factors = _factors(side, states, columns, table, check=predicts)
        X, names, widths = _matrix(side, factors, labels)
        terms = {
            str(term): list(range(end - width, end))
            for term, width, end in zip(side, widths, itertools.accumulate(widths), strict=True)
            if term.degree > 0 and width
        }
        intercept = any(term.degree == 0 for term in side)
        has_categories = any(map(is_category, factors.values()))
        return cls(tuple(columns), names, terms, intercept, side, states, has_categories), X

    def parents(self) -> dict[str, frozenset[str]]:
        """For each term such as a:b or I(a**2), the other terms that it builds on."""
        terms = {str(term): term.factors for term in self.side if str(term) in self.terms}
        own = {name: {factor.expr for factor in factors} for name, factors in terms.items()}
        found = {}
        for name, (first, *others) in terms.items():
            base = "" if others else first.metadata["base"]
            parts = {base} if base else own[name]
            found[name] = frozenset(each for each in own if each != name and own[each] <= parts)
        return found

    def build(self, table: Mapping[str, pd.Series], labels: pd.Index) -> Floats:
        if len(labels) == 0:
            return np.empty((0, len(self.names)))
        factors = _factors(self.side, self.states, self.columns, table)
        X, names, _ = _matrix(self.side, factors, labels)
        if names != self.names:
            raise ValueError(f"cannot use the formula: it gives {names} here, not {self.names}")
        return X
