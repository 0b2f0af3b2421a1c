"""The columns of a formula's terms: products of its factors' columns, named as formulaic does.

A category's dummies sum to the constant, so it spans 1 + g⁻, where g⁻ lacks the reference level.
A term is multiplied out, as in g:h = 1 + g⁻ + h⁻ + g⁻:h⁻, and loses the parts that earlier terms
span. What is left is put together again by a + a:g⁻ = a:g.

Formulaic's own `model_matrix` takes several times as long as a small fit.
"""

import ast
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor, Term
from formulaic.utils.cast import as_columns

Part = tuple[tuple[str, bool], ...]  # factors, each with whether it lacks its reference level

_AS_ARRAYS = ModelSpec(formula=[], output="numpy")
_PLAIN = FactorValues(None).__formulaic_metadata__


def term_columns(
    terms: Iterable[Term], factors: Mapping[str, Any], n_rows: int
) -> Iterator[dict[str, Any]]:
    """For each term, its columns by name, given the values of the factors."""
    spanned: set[frozenset[tuple[str, bool]]] = set()
    for term in terms:
        scale = math.prod(ast.literal_eval(f.expr) for f in term.factors if not f.metadata)
        choices = [
            [(f.expr, True), None] if _spans_constant(factors[f.expr]) else [(f.expr, False)]
            for f in term.factors
            if f.metadata
        ]
        parts = [tuple(filter(None, choice)) for choice in itertools.product(*choices)]
        parts = [part for part in parts if frozenset(part) not in spanned]
        spanned.update(map(frozenset, parts))
        columns = {}
        for part in _joined(parts):
            coded = [_coded(name, factors[name], reduced).items() for name, reduced in part]
            # As in formulaic, the multiplier counts once for each of the parts that were joined.
            n_joined = 2 ** sum(_spans_constant(factors[n]) and not r for n, r in part)
            for chosen in itertools.product(*coded[::-1]):  # the first factor changes fastest
                names, values = zip(*chosen[::-1] or [("Intercept", np.ones(n_rows))], strict=True)
                product = reduce(np.multiply, map(np.asarray, values))
                columns[":".join(names)] = scale**n_joined * product
        yield columns


def is_category(values: Any) -> bool:
    is_declared = _metadata(values).kind is Factor.Kind.CATEGORICAL
    return is_declared or isinstance(values, pd.Categorical)


def _metadata(values: Any) -> Any:
    return values.__formulaic_metadata__ if isinstance(values, FactorValues) else _PLAIN


def _spans_constant(values: Any) -> bool:
    return _metadata(values).spans_intercept or type(values) is pd.Categorical


def _joined(parts: list[Part]) -> list[Part]:
    found: list[Part] = []
    for part in sorted(parts, key=len):
        for other in found:
            (name, reduced), *more = set(part) - set(other)
            if reduced and not more and len(part) == len(other) + 1:
                found.remove(other)
                found = _joined([*found, tuple((n, r and n != name) for n, r in part)])
                break
        else:
            found.append(part)
    return found


def _coded(name: str, values: Any, reduced: bool) -> dict[str, Any]:
    """The columns of one factor."""
    if encoder := _metadata(values).encoder:  # as for the contrasts of C(g, contr.sum)
        values = encoder(values, reduced, [], {}, _AS_ARRAYS)
    elif isinstance(values, pd.Categorical):
        codes, levels = values.codes, enumerate(values.categories.tolist()[reduced:], reduced)
        return {f"{name}[{'T.' * reduced}{level}]": codes == code for code, level in levels}
    columns, metadata = as_columns(values), _metadata(values)
    if not isinstance(columns, dict):
        return {name: columns}
    left_out = [metadata.drop_field] if reduced and metadata.spans_intercept else []
    form = (left_out and metadata.format_reduced) or metadata.format
    return {form.format(name=name, field=k): v for k, v in columns.items() if k not in left_out}
