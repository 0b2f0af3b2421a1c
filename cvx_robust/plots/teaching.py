"""Plots that explain the methods: how reweighting converges, and what the losses look like."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cvx_robust.data.validation import one_of
from cvx_robust.losses import NAMES, Loss, get
from cvx_robust.numerics.arrays import EPS
from cvx_robust.plots.style import axes_or_new, line_style, new_figure, plain
from cvx_robust.problems.formulations import L0, Problem
from cvx_robust.problems.scales import residual_scale
from cvx_robust.solving.solve import solve_quietly

_CURVES = {"rho": "loss ρ(u)", "psi": "influence ψ(u)", "weight": "weight ψ(u)/u"}
_PROOF_SECONDS = 10.0
_EXACT = 1e3 * EPS  # of a typical response: a scale that is only rounding


def convergence(problem: Problem, ax: Any = None, *, max_iter: int = 200) -> Any:
    """Draw how the textbook iteration nears the optimum, and return the axes.

    One line is objective/optimum − 1. The other is the largest difference from the optimal fitted
    values in robust scales, which levels off if the minimiser is not unique. The optimum comes from
    the exact finishing step of "irls", and for L0 from the branch and bound.

    Examples
    --------
    >>> import cvx_robust as cr
    >>> from matplotlib.figure import Figure
    >>> problem = cr.LAD([[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]], [1, 3.2, 5, 70, 9.1])
    >>> convergence(problem, Figure().add_subplot()).get_yscale()
    'log'
    """
    from matplotlib.ticker import MaxNLocator

    history = solve_quietly(problem, accelerate=False, options={"max_iter": max_iter})[0].history
    if isinstance(problem, L0):
        best, _ = solve_quietly(problem, "bnb", options={"time_limit": _PROOF_SECONDS})
    else:
        best, _ = solve_quietly(problem)
    scale = residual_scale(problem.rows, best.residuals)
    is_exact = scale <= _EXACT * np.median(np.abs(problem.y))  # nothing to be relative to
    excess = np.array([step.objective for step in history]) - best.objective
    distance = np.array([np.abs(problem.X @ (step.coef - best.coef)).max() for step in history])
    if is_exact:
        lines = {"excess of the objective": excess, "distance of the fit": distance}
    else:
        lines = {
            "relative excess of the objective": excess / best.objective,
            "distance of the fit, in scales": distance / scale,
        }
    ax = axes_or_new(ax)
    for index, (label, values) in enumerate(lines.items()):
        floor = EPS * (np.abs(values).max() or 1.0) if is_exact else EPS
        marker = "." if len(history) <= 50 else ""
        ax.semilogy(np.maximum(values, floor), marker=marker, label=label, **line_style(index))
    goal = "the exact optimum" if best.converged else "the best fit found"
    ax.set(
        xlabel="iteration", ylabel=f"difference from {goal}", title=f"Textbook IRLS on {problem}"
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(fontsize="small")
    return ax


def losses(
    which: str | Loss | Sequence[str | Loss] = NAMES, kind: str | None = None, ax: Any = None
) -> Any:
    """Draw losses against the standardised residual u.

    Parameters
    ----------
    which : name, Loss, or a list of them
        By default all, each tuned to 95% efficiency.
    kind : "rho", "psi" or "weight", optional
    ax : matplotlib.axes.Axes, optional
        Where to draw. Given without a `kind`, it gets "rho".

    Returns
    -------
    Axes or Figure
        The axes; with neither `kind` nor `ax`, a figure that holds all three kinds.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> len(losses(["huber", "tukey"], "psi", Figure().add_subplot()).lines)
    2
    """
    chosen = [get(loss) for loss in ([which] if isinstance(which, str | Loss) else which)]
    if not chosen:
        raise ValueError(f"no loss is given: choose from {', '.join(map(repr, NAMES))}")
    if kind is None and ax is None:
        figure = new_figure(13.0, 4.0)
        for each, axes in zip(_CURVES, figure.subplots(1, len(_CURVES)), strict=True):
            _draw_losses(chosen, each, axes)
        figure.legend(handles=list(axes.lines), loc="outside right center", fontsize="small")
        return figure
    kind = one_of("rho" if kind is None else kind, "kind", _CURVES)
    ax = axes_or_new(ax)
    _draw_losses(chosen, kind, ax)
    ax.legend(fontsize="small")
    return ax


def _draw_losses(chosen: Sequence[Loss], kind: str, ax: Any) -> None:
    u = np.linspace(-1, 1, 800) * max(8.0, *(1.5 * loss.c for loss in chosen))
    for index, loss in enumerate(chosen):
        ax.plot(u, getattr(loss, kind)(u), label=plain(loss), **line_style(index))
    if kind == "weight":
        ax.set_ylim(-0.05, 1.5)  # those of Lp and L1 have a pole at zero
    ax.set(xlabel="residual u, in scales", ylabel=_CURVES[kind])
