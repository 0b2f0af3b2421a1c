"""Wald tests of linear hypotheses R·coef = r, written with the coefficients' names."""

import ast
import difflib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvx_robust.numerics.arrays import Floats

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_SINGULAR = 1e-12  # an eigenvalue of a correlation matrix, under which it may be rounding error


class Wald(NamedTuple):
    """W = (R·coef − r)ᵀ(R·cov·Rᵀ)⁻¹(R·coef − r) for `df` restrictions, and the p-value of W/df."""

    statistic: float
    df: int
    pvalue: float


def wald(gaps: Floats, covariance: Floats, dof: float, share: float = 1.0) -> Wald:
    """The test that the `gaps` are 0, by taking share·W/df as F(df, share·dof)."""
    from scipy.special import fdtrc

    df, sizes = len(gaps), np.sqrt(np.maximum(np.diag(covariance), 0.0))
    if share > 0 and sizes.all():
        values, axes = np.linalg.eigh(covariance / np.outer(sizes, sizes))
        if values[0] > _SINGULAR:
            statistic = float((gaps / sizes @ axes) ** 2 @ (1 / values))
            return Wald(statistic, df, float(fdtrc(df, share * dof, share * statistic / df)))
    raise ValueError(
        f"the {df} restrictions cannot be tested together: their covariance is singular, "
        "as when there are too few clusters for them"
    )


def wald_test(fit: "Fit", hypothesis: str | Sequence[str]) -> Wald:
    """See `Fit.test`."""
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
        raise ValueError(f"a hypothesis is text, such as 'a = b, c = 0', not {hypothesis!r}")
    found = fit.uncertainty
    if not found.known.any():
        raise ValueError(f"there can be no test with {found.note}")
    restrictions = _independent(_Parser(fit, ", ".join(texts)).restrictions())
    R, used = restrictions[:, :-1], restrictions[:, :-1].any(axis=0)
    for j in np.flatnonzero(used & ~found.known):
        raise ValueError(f"{fit.names[j]} cannot be tested: the data do not determine it")
    # Restrictions on nearly collinear columns are made orthogonal before anything is squared.
    triangle = np.linalg.qr((R @ found.basis).T, "r").T
    gaps = np.linalg.solve(triangle, restrictions @ np.append(fit.coef, 1.0))
    root = np.linalg.solve(triangle, R @ found.root)
    # Hotelling's factor, for the error of a covariance that is estimated entry by entry.
    share = 1.0 if fit.cov_type == "classical" else 1 - (len(R) - 1) / found.residual_dof
    return wald(gaps, root @ root.T, np.broadcast_to(found.dof, used.shape)[used].min(), share)


def _independent(restrictions: Floats) -> Floats:
    """Those that do not follow from the others."""
    from scipy.linalg import qr

    R, constants = restrictions[:, :-1], restrictions[:, -1]
    if not R.any():
        raise ValueError("the hypothesis restricts no coefficient")
    R = R[:, R.any(axis=0)]
    R = R / np.abs(R).max(axis=0)
    point, _, rank, _ = np.linalg.lstsq(R, constants)
    if rank < len(R) and not np.allclose(R @ point, constants, 0, 1e-9 * np.abs(constants).max()):
        raise ValueError("the parts of the hypothesis contradict each other")
    return restrictions[qr(R.T, mode="r", pivoting=True)[1][:rank]]


class _Parser:
    """Reads a hypothesis as linear forms: a factor for each coefficient, and then a constant."""

    def __init__(self, fit: "Fit", text: str) -> None:
        self.text, self.known = text, fit.uncertainty.known
        terms = fit.data.terms or {}
        self.columns = {re.sub(r"^C\((\w+)(,.*)?\)$", r"\1", name): j for name, j in terms.items()}
        self.columns |= terms | {name: [j] for j, name in enumerate(fit.names)}
        self.found: list[str] = []

    def restrictions(self) -> Floats:
        """A form in each row, which the hypothesis says is 0."""
        present = sorted((name for name in self.columns if name in self.text), key=len)
        words = [re.escape(name) for name in present[::-1] if not _is_number(name)]
        pattern = rf"(?<![\w.])(?:{'|'.join(words) or '(?!)'})(?![\w.\[])|`([^`]*)`"
        clauses = re.sub(pattern, self._hidden, self.text).split(",")
        return np.vstack([self._clause(re.split("==?", clause)) for clause in clauses])

    def _hidden(self, match: re.Match[str]) -> str:
        name = match[1] or match[0]
        if name not in self.columns:
            raise self._unknown(name)
        self.found.append(name)
        return f" names[{len(self.found) - 1}] "

    def _clause(self, sides: list[str]) -> Floats:
        """A category stands for each of its coefficients, so its form has several rows."""
        try:
            trees = [ast.parse(side.strip(), mode="eval").body for side in sides]
        except (SyntaxError, ValueError):
            raise self._unreadable() from None
        first, *others = (self._form(tree) for tree in trees)
        forms = np.vstack([self._sum(first, -other) for other in others] or [first])
        if not np.isfinite(forms).all():
            raise self._unreadable()
        return forms

    def _form(self, node: ast.expr) -> Floats:
        width = len(self.known) + 1
        match node:
            case ast.Subscript(ast.Name("names"), ast.Constant(int(i))) if i < len(self.found):
                columns = self.columns[self.found[i]]
                columns = [j for j in columns if self.known[j]] or columns
                return np.equal.outer(columns, np.arange(width)) * 1.0
            case ast.Constant(int(value) | float(value)):
                return value * np.eye(1, width, width - 1)
            case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, operand):
                return self._form(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                factor = -1 if isinstance(sign, ast.Sub) else 1
                return self._sum(self._form(left), factor * self._form(right))
            case ast.BinOp(left, ast.Mult() | ast.Div() as sign, right):
                a, b = self._form(left), self._form(right)
                if isinstance(sign, ast.Mult) and not a[:, :-1].any():
                    return a[0, -1] * b
                if not b[:, :-1].any() and (isinstance(sign, ast.Mult) or b[0, -1]):
                    return a * b[0, -1] if isinstance(sign, ast.Mult) else a / b[0, -1]
            case ast.Name() | ast.Subscript() | ast.Call() | ast.Attribute():
                shown = re.sub(
                    r"names\[(\d+)\]", lambda m: self.found[int(m[1])], ast.unparse(node)
                )
                raise self._unknown(shown)
        raise self._unreadable()

    def _sum(self, a: Floats, b: Floats) -> Floats:
        if min(len(a), len(b)) > 1:
            raise ValueError(f"{self.text!r} relates two whole categories: name their levels")
        return a + b

    def _unknown(self, name: str) -> ValueError:
        nearest = difflib.get_close_matches(name, list(self.columns), n=5, cutoff=0)
        return ValueError(f"the fit has no coefficient {name!r}; the nearest names are {nearest}")

    def _unreadable(self) -> ValueError:
        return ValueError(
            f"cannot read {self.text!r} as linear equations in the coefficients, such as "
            f"'a = 2 * b, c = 0'; the names include {list(self.columns)[:8]}"
        )


def _is_number(name: str) -> bool:
    """Such a name needs backticks."""
    return re.fullmatch(r"[-+\d.\s]*", name) is not None
