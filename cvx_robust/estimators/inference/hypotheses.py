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
_WORD = r"[^\W\d][\w.]*(?:\([^)]*\))?(?:\[[^\]]*\])?"  # what looks like a name, such as C(a)[T.b]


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
    triangle = np.linalg.qr((R @ found.basis).T)[1].T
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
    """Reads a hypothesis as linear forms: a factor for each coefficient, and then a constant.

    A category stands for each of its coefficients, so its form has several rows.
    """

    def __init__(self, fit: "Fit", text: str) -> None:
        self.text, self.known = text, fit.uncertainty.known
        terms = fit.data.terms or {}
        self.columns = {re.sub(r"^C\((\w+)(,.*)?\)$", r"\1", name): j for name, j in terms.items()}
        self.columns |= terms | {name: [j] for j, name in enumerate(fit.names)}
        self.absorbed = [each.name for each in fit.data.absorbed]
        self.unspaced = {name.replace(" ", ""): name for name in self.columns}

    def restrictions(self) -> Floats:
        """A form in each row, which the hypothesis says is 0."""
        text = self.text.replace(" ", "")
        # The longest name goes first, and one that reads as a number needs backticks.
        present = [word for word in self.unspaced if word in text and word.strip("+-.0123456789")]
        words = [" *".join(map(re.escape, word)) for word in sorted(present, key=len)[::-1]]
        pattern = rf"==?|`([^`]*)`|(?<![\w.])(?:(?:{'|'.join(words) or '(?!)'})(?![\w.\[])|{_WORD})"
        try:
            tree = ast.parse(re.sub(pattern, self._in_python, self.text).strip(), mode="eval").body
        except SyntaxError:
            raise self._unreadable() from None
        with np.errstate(all="ignore"):
            forms = np.vstack([*map(self._equations, getattr(tree, "elts", []) or [tree])])
        if not np.isfinite(forms).all():
            raise self._unreadable()
        return forms

    def _in_python(self, match: re.Match[str]) -> str:
        """A name becomes a string, so that its own commas and signs mean nothing."""
        word = match[1] or match[0]
        if match[0] in ("=", "=="):
            return "=="
        name = word if word in self.columns else self.unspaced.get(word.replace(" ", ""))
        if name is None and re.sub(r"^C\((.*)\)$", r"\1", word) in self.absorbed:
            raise ValueError(f"the effects of {word} are absorbed, so they have no covariance")
        if name is None:
            nearest = difflib.get_close_matches(word, list(self.columns), n=5, cutoff=0)
            raise ValueError(f"the fit has no coefficient {word!r}; the nearest are {nearest}")
        return f"({name!r})"

    def _equations(self, node: ast.expr) -> Floats:
        if isinstance(node, ast.Compare) and all(isinstance(op, ast.Eq) for op in node.ops):
            sides = (ast.BinOp(node.left, ast.Sub(), other) for other in node.comparators)
            return np.vstack([*map(self._form, sides)])
        return self._form(node)

    def _form(self, node: ast.expr) -> Floats:
        width = len(self.known) + 1
        match node:
            case ast.Constant(str(name)) if name in self.columns:
                columns = [j for j in self.columns[name] if self.known[j]] or self.columns[name]
                return np.equal.outer(columns, np.arange(width)) * 1.0
            case ast.Constant(int(value) | float(value)):
                return value * np.eye(1, width, width - 1)
            case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, operand):
                return self._form(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, sign, right):
                a, b = self._form(left), self._form(right)
                if isinstance(sign, ast.Add | ast.Sub) and min(len(a), len(b)) == 1:
                    return a + b if isinstance(sign, ast.Add) else a - b
                if isinstance(sign, ast.Mult) and not a[:, :-1].any():
                    return a[0, -1] * b
                if isinstance(sign, ast.Mult | ast.Div) and not b[:, :-1].any():
                    return a * b[0, -1] if isinstance(sign, ast.Mult) else a / b[0, -1]
        raise self._unreadable()

    def _unreadable(self) -> ValueError:
        return ValueError(
            f"cannot read {self.text!r} as linear equations in the coefficients, "
            "such as 'a = 2 * b, c = 0'"
        )
