"""The factors of a formula, such as x or scale(log(`air flow`)): what they read, and their values.

Formulaic's own evaluation confuses names that differ only in symbols, and shares the state of a
transform between calls, so it is handed the values.
"""

import ast
import builtins
import itertools
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS, C

from cvx_robust.frames.columns import seen_levels, with_levels

State = dict[int, dict[str, Any]]  # the means, knots or levels of each call, in their order

_PIECES = 7  # seldom a divisor of a balanced design, whose pieces would share its means
_SORTED = 100_000  # more rows take longer to sort than to fit
_ROUNDING = 1e-12  # of the largest value: vectorised and scalar code differ in the last digits
_HINTS = {
    **dict.fromkeys(["factor", "as_factor", "ordered"], "write C(x) for a category"),
    "ns": "write cr(x, df=4, constraints='center') for a natural cubic spline",
}


def _category(values: Any, *args: Any, _state: Any, levels: Any = None, **options: Any) -> Any:
    """Formulaic's C(), except that an unseen category is an error and not a row of zeros."""
    values = pd.Series(values, name=getattr(values, "name", None) or "C()")
    if "levels" not in _state:
        is_checked = isinstance(values.dtype, pd.CategoricalDtype)  # and perhaps preset
        seen = values.dtype.categories.tolist() if is_checked else seen_levels(values)
        _state["levels"] = tuple(seen if levels is None else levels)
    cells = with_levels(values, _state["levels"])
    if args or options:
        return C(cells, *args, **options)
    return FactorValues(cells, kind="categorical", spans_intercept=True)


_STATEFUL: dict[str, Callable[..., Any]] = {
    **{name: f for name, f in TRANSFORMS.items() if getattr(f, "__is_stateful_transform__", False)},
    "C": _category,
    "bs": partial(TRANSFORMS["bs"], extrapolation="extend"),  # as in R
}
_LIBRARY = {**TRANSFORMS, "exp10": lambda x: 10.0**x}
LIBRARY_NAMES = frozenset([*_LIBRARY, "float", "int", "str"])  # a column of that name comes first


class _Reader(ast.NodeTransformer):
    """Finds the columns in Python code, and makes it take them from `_columns`."""

    def __init__(self, aliases: Mapping[str, str], available: Container[str]) -> None:
        self.aliases, self.available = aliases, available
        self.uses: dict[str, bool] = {}
        self.declared: ast.AST | None = None
        self.bound: list[str] = []

    def read(self, name: str, node: ast.AST) -> ast.AST:
        self.uses[name] = node is self.declared and self.uses.get(name, True)
        return ast.parse(f"_columns[{name!r}]", mode="eval").body

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.bound or (node.id in LIBRARY_NAMES and node.id not in self.available):
            return node
        return self.read(self.aliases.get(node.id, node.id), node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        outer, self.bound = self.bound, [*self.bound, *(each.arg for each in node.args.args)]
        node.body, self.bound = self.visit(node.body), outer
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor) and isinstance(node.right, ast.Constant):
            raise ValueError("inside a formula's I(), write a power as x**2, not x^2")
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name == "Q" and node.args:
            return self.read(str(getattr(node.args[0], "value", "")), node)
        if name is None:
            node.func = self.visit(node.func)
        elif name not in _LIBRARY and not hasattr(builtins, name):
            hint = f"write np.{name}()" if hasattr(np, name) else "see formulaic's transforms"
            raise ValueError(f"a formula has no function {name}(): {_HINTS.get(name, hint)}")
        if name == "C" and node.args:
            self.declared = node.args[0]
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node


@dataclass(frozen=True)
class Expression:
    """A factor's code, and its columns, each with whether it is only ever used as C(column)."""

    uses: dict[str, bool]
    code: str | None = None  # none for a bare column
    is_elementwise: bool = True  # by its form, so that no trial is needed
    is_arithmetic: bool = True  # and the same on arrays, which are quicker than series

    @classmethod
    def parse(cls, code: str, aliases: Mapping[str, str], names: Container[str]) -> "Expression":
        reader = _Reader(aliases, names)
        tree = reader.visit(ast.parse(code.strip(), mode="eval"))
        if not reader.uses:
            raise ValueError(f"the formula's term {code} uses no column; an intercept is just 1")
        return cls(
            reader.uses, ast.unparse(tree), _is_elementwise(tree.body), _is_arithmetic(tree.body)
        )

    def evaluate(self, cells: Mapping[str, Any], state: State) -> Any:
        """The values. Transforms learn what `state` lacks, and keep it there."""
        name = next(iter(self.uses))
        if self.code is None or (self.code == f"C(_columns[{name!r}])" and _is_text(cells[name])):
            return cells[name]
        columns = {name: cells[name] for name in self.uses}
        if not self.is_arithmetic or any(map(_is_text, columns.values())):
            columns = {name: pd.Series(v, name=name, copy=False) for name, v in columns.items()}
        calls = itertools.count()

        def remembering(transform: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
            return transform(*args, _state=state.setdefault(next(calls), {}), **options)

        stateful = {name: partial(remembering, f) for name, f in _STATEFUL.items()}
        values = eval(_compiled(self.code), {**_LIBRARY, **stateful, "_columns": columns})
        return remembering(_category, values) if _is_text(values) else values

    def is_row_wise(self, cells: Mapping[str, Any], state: State, values: Any) -> bool:
        """Whether rows keep their values in other company.

        The ends and the extremes are tried alone, and all rows in pieces of like ones.
        """
        if self.is_elementwise:
            return True
        whole = _cells(values)
        inputs = [cells[name] for name in self.uses if cells[name].dtype.kind == "f"]
        numeric = [x for x in (*inputs, whole[:, 0]) if x.dtype.kind in "biuf"]
        ends = {0, len(whole) - 1, *(int(i) for x in numeric for i in (x.argmin(), x.argmax()))}
        order = numeric[0].argsort() if numeric and len(whole) <= _SORTED else np.arange(len(whole))
        rounding = None
        if whole.dtype.kind == "f":
            rounding = _ROUNDING * abs(whole).max(where=np.isfinite(whole), initial=0)
        for rows in [*([i] for i in ends), *np.array_split(order, min(_PIECES, len(order)))]:
            piece = {name: cells[name].take(rows) for name in self.uses}
            try:
                apart = _cells(self.evaluate(piece, state))
            except (ArithmeticError, LookupError, TypeError, ValueError):
                return False
            if not _agree(apart, whole[rows], rounding):
                return False
        return True


@lru_cache(1024)
def _compiled(code: str) -> Any:
    return compile(code, "<string>", "eval")


def _is_text(values: Any) -> bool:
    """Whether this is a column of text or of categories."""
    is_column = type(values) in (pd.Series, np.ndarray, pd.Categorical) and values.ndim == 1
    return is_column and values.dtype.kind in "OU"


def _is_arithmetic(node: ast.AST) -> bool:
    """Whether code applies only arithmetic, ufuncs, center and scale to columns and numbers."""
    match node:
        case ast.Constant(int() | float()) | ast.Subscript(ast.Name("_columns")):
            return True
        case ast.UnaryOp(ast.USub(), x) | ast.Call(ast.Name("I" | "center" | "scale"), [x], []):
            return _is_arithmetic(x)
        case ast.BinOp(x, ast.Add() | ast.Sub() | ast.Mult() | ast.Div() | ast.Pow(), y):
            return _is_arithmetic(x) and _is_arithmetic(y)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), operands, []):
            f: Any = (_LIBRARY if isinstance(node.func, ast.Name) else vars(np)).get(name)
            is_ufunc = isinstance(f, np.ufunc) and "d" * len(operands) + "->d" in f.types
            return is_ufunc and not f.signature and all(map(_is_arithmetic, operands))
    return False


def _is_elementwise(node: ast.AST) -> bool:
    """Whether code is arithmetic, a comparison of it with a constant, or a category of those."""
    match node:
        case ast.Call(ast.Name("I" | "C"), [x], []):
            return _is_elementwise(x)
        case ast.Compare(x, [op], [ast.Constant()]) if not isinstance(op, ast.Is | ast.IsNot):
            return _is_arithmetic(x)
    return _is_arithmetic(node)


def power_base(code: str) -> str:
    """The x of a factor I(x**n), and nothing for any other."""
    match ast.parse(code.strip(), mode="eval").body:
        case ast.Call(ast.Name("I"), [ast.BinOp(base, ast.Pow(), ast.Constant(int()))]):
            return ast.unparse(base)
    return ""


def _cells(values: Any) -> np.ndarray:
    """A factor's values, which may be a column, a matrix or a dict of columns, as a matrix."""
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, dict):
        return np.column_stack([v for key, v in values.items() if not str(key).startswith("__")])
    return np.column_stack([np.asarray(values)])


def _agree(a: np.ndarray, b: np.ndarray, rounding: float | None) -> bool:
    """Equality, up to rounding. A row that is NaN in both is left to a clearer error."""
    if rounding is None or a.shape != b.shape:
        return np.array_equal(a, b)
    return np.allclose(a, b, rtol=0, atol=rounding, equal_nan=True)
