"""Wald tests of linear hypotheses R·coef = r, written with the coefficients' names.

Each combination of the q restrictions has its degrees of freedom, as a coefficient has. Their
harmonic mean ν, over all combinations of variance 1, serves the joint test. With clusters, W is
then taken as Hotelling's T²(q, ν), much as in Tipton and Pustejovsky's test.
"""

import ast
import difflib
import re
from collections.abc import Sequence
from itertools import permutations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvx_robust.estimators.inference.covariance import dof_of
from cvx_robust.numerics.arrays import Floats

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_SINGULAR = 1e-12  # an eigenvalue of a correlation matrix, under which it may be rounding error
_COMBINATIONS = 64  # of the restrictions, over which their degrees of freedom are averaged
_LEAST_SEEN = 0.1  # the share of the restrictions whose variance the clusters must show
_ROUNDING = 1e-9  # relative, by which two equations that are meant to agree may differ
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
    raise _singular(df)


def _singular(df: int) -> ValueError:
    return ValueError(
        f"the {df} restrictions cannot be tested together: their covariance is singular, "
        "as when there are too few clusters or rows for them"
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
    if (unknown := used & ~found.known).any():
        name = fit.names[unknown.argmax()]
        raise ValueError(f"{name} cannot be tested: the data do not determine it")
    # Restrictions on nearly collinear columns are made orthogonal before anything is squared.
    contrasts, triangle = (each.T for each in np.linalg.qr((R @ found.basis).T))
    gaps = np.linalg.solve(triangle, restrictions @ np.append(fit.coef, 1.0))
    named = np.broadcast_to(found.dof, used.shape)[used]
    if len(named) == 1 or fit.cov_type == "classical":  # as in the summary, or in other packages
        root = np.linalg.solve(triangle, R @ found.root)
        return wald(gaps, root @ root.T, named.min())
    root = np.linalg.solve(triangle, R @ found.whole_root())
    wald(gaps, root @ root.T, 1.0)  # refuses a singular covariance
    return wald(gaps, root @ root.T, *_reference(fit, root, contrasts, float(np.median(named))))


def _reference(fit: "Fit", root: Floats, contrasts: Floats, usual: float) -> tuple[float, float]:
    """`wald`'s dof and share. `usual` is the median dof of the named coefficients."""
    q, m = len(root), fit.uncertainty.residual_dof
    dof, n_seen = _mean_dof(fit, root, contrasts)
    # Hotelling's factor is for the error of a covariance that is estimated entry by entry.
    if fit.dependence is None:  # small categories borrow their noise, which the mean overrates
        return min(dof, usual), 1 - (q - 1) / m
    if fit.dependence.lags is not None:  # windows overlap, so no q uses them up
        share = 1 / (1 + (n_seen - 1) / m)
        return dof / share, share
    if q > m:
        raise _singular(q)
    dof = max(dof, n_seen)
    return dof, 1 - (n_seen - 1) / dof


def _mean_dof(fit: "Fit", root: Floats, contrasts: Floats) -> tuple[float, int]:
    """ν, and the number of restrictions that it is for: those whose variance is not hidden."""
    axes, triangle = np.linalg.qr(root.T)
    seen = axes[: fit.uncertainty.root.shape[1]]
    shares, turn = np.linalg.eigh(seen.T @ seen)
    turn = turn[:, shares > 0.5]
    if (n_seen := turn.shape[1]) <= _LEAST_SEEN * len(root):
        raise ValueError(
            "the hypothesis cannot be tested: it is about coefficients that one cluster or row "
            "alone decides, such as its own dummy, so their covariance is singular"
        )
    # They are drawn in the space of the root's columns, so their spelling does not matter.
    mixtures = np.random.default_rng(0).normal(size=(_COMBINATIONS, len(seen))) @ seen @ turn
    combinations = mixtures @ turn.T @ np.linalg.solve(triangle.T, contrasts)
    return 1 / np.mean(1 / dof_of(fit, combinations)), n_seen


def _independent(restrictions: Floats) -> Floats:
    """Those that do not follow from the others."""
    from scipy.linalg import qr

    R, constants = restrictions[:, :-1], restrictions[:, -1]
    if not R.any():
        raise ValueError("the hypothesis restricts no coefficient")
    R = R[:, R.any(axis=0)]
    R = R / np.abs(R).max(axis=0)
    kept = qr(R.T, mode="r", pivoting=True)[1][: np.linalg.matrix_rank(R)]
    # Each equation is a sum of the kept ones, and is judged by the constants of just those.
    factors = np.linalg.lstsq(R[kept].T, R.T)[0]
    factors[abs(factors) < _ROUNDING * abs(factors).max(axis=0)] = 0.0
    terms = constants[kept, None] * factors
    if (abs(terms.sum(axis=0) - constants) > _ROUNDING * abs(terms).sum(axis=0)).any():
        raise ValueError("the parts of the hypothesis contradict each other")
    return restrictions[kept]


def _reorderings(name: str) -> list[str]:
    """An interaction's name with its factors in each order."""
    factors = re.split(r":(?![^(\[]*[)\]])", name)  # at the colons outside brackets
    return [*map(":".join, permutations(factors))] if len(factors) <= 4 else [name]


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
        spellings = {other: name for name in self.columns for other in _reorderings(name)}
        spellings |= {f"C({name})": name for name in terms if name not in fit.names}
        spellings |= {name: name for name in self.columns}
        self.unspaced = {word.replace(" ", ""): name for word, name in spellings.items()}

    def restrictions(self) -> Floats:
        """A form in each row, which the hypothesis says is 0."""
        text = self.text.replace(" ", "")
        # The longest name goes first, and one that reads as a number needs backticks.
        present = [word for word in self.unspaced if word in text and word.strip("+-.0123456789")]
        words = [" *".join(map(re.escape, word)) for word in sorted(present, key=len)[::-1]]
        known = rf"(?:{'|'.join(words) or '(?!)'})(?![\w.\[])"  # not the start of a longer name
        # An equals sign, a name in backticks, or at a word's start a known or an unknown name.
        pattern = rf"==?|`([^`]*)`|(?<![\w.])(?:{known}|{_WORD})"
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
        if not match[1] and self._is_arithmetic(word):
            raise ValueError(
                f"{word!r} may be the coefficient {name!r} or arithmetic on others: write "
                f"`{name}` for the first, or put each of the others in backticks"
            )
        return f"({name!r})"

    def _is_arithmetic(self, word: str) -> bool:
        """Whether a name also reads as other names and numbers, with signs between them."""
        parts = re.split(r"[-+*/=,]", word.replace(" ", ""))
        names = [part for part in parts if part.strip(".0123456789")]
        return len(parts) > 1 and all(part in self.unspaced for part in names)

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
