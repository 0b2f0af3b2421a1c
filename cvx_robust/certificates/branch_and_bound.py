"""Exact least trimmed squares by branch and bound.

Two depth-first searches take turns and share the best fit, and either ends the proof. At a node
some rows are kept, with residual sum of squares RSS, and m more must be chosen from the free rows.

`trees.rows` keeps or drops one row at a time. It suits few rows and any number of columns. With
each free row's residual r and leverage h under the kept rows' fit,

    objective ≥ RSS + Σ of the m smallest r²/(1 + m·h),

and a row is dropped if its own increase r²/(1 + h) is too dear.

`trees.boxes` halves boxes that cover the space of coefficients. Its cost grows gently with the rows
and steeply with the columns. Over a box each residual has a range, so

    objective ≥ the kept rows' least sum of squares in the box + Σ of the m smallest min r².

Rows that stay on one side of the trimming threshold are decided, and the last few go to the first
method. Depth-first search says little until it ends, so a long run also gives small blocks of rows
a fit each (`trees.blocks`). That is the lower bound that is left at a limit.
"""

import functools
import math
import time
from typing import NamedTuple

import numpy as np

from cvx_robust.certificates.trees.blocks import Blocks
from cvx_robust.certificates.trees.boxes import MAX_SPLITS, branch_on_boxes, new_boxes
from cvx_robust.certificates.trees.factor import back_substitute
from cvx_robust.certificates.trees.incumbent import Incumbent
from cvx_robust.certificates.trees.nodes import BOX, ENTRY, FROM_BOX, LEVEL, deepened, new_stack
from cvx_robust.certificates.trees.rows import branch_on_rows
from cvx_robust.numerics.arrays import Floats

# Turns are measured in effort, about a nanosecond each, so that a search is repeatable.
_FIRST_TURN = 10**6
_LONGEST_TURN = 3 * 10**7
_MAX_BOX_COLUMNS = 8  # halving every side makes 2^p boxes


class Search(NamedTuple):
    """The best fit found, and what is known of the optimum."""

    coef: Floats
    objective: float
    lower_bound: float
    proved: bool
    nodes: int


def search(
    X: Floats, y: Floats, k: int, start: Floats, *, time_limit: float, max_nodes: int | None = None
) -> Search:
    """Minimise the sum of the N − k smallest squared residuals, and prove the minimum.

    Parameters
    ----------
    X, y : ndarray
        A dense design of full column rank, with weights folded in, and its response.
    k : int
        The number of rows to drop.
    start : ndarray
        Any coefficients. Good ones shorten the search.
    time_limit : float
        Seconds after which to stop, not counting compilation on first use.
    max_nodes : int, optional
        The number of nodes after which to stop.

    Returns
    -------
    Search
        `lower_bound` holds however the search ended. `proved` says that it meets `objective`, to
        a relative 1e-9 plus the rounding of the residuals. That fails when a limit is reached, and
        when the optimum needs more digits than float64 has, as to pass through a row of 1e30.
        Rows that are linearly dependent to 12 digits count as dependent.

    Examples
    --------
    >>> X = np.column_stack([np.ones(6), np.arange(6.0)])
    >>> y = np.array([1.0, 3, 5, 70, 9, 11])
    >>> found = search(X, y, 1, np.zeros(2), time_limit=60)
    >>> found.coef.round(9), found.proved
    (array([1., 2.]), True)
    """
    _compile("rows")
    deadline = time.perf_counter() + time_limit
    start = np.array(start, dtype=np.float64)
    rows = np.flatnonzero(X.any(axis=1) | (y != 0))  # rows of zeros are kept at no cost
    if len(rows) <= k:
        return Search(start, 0.0, 0.0, True, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        best = Incumbent(np.ascontiguousarray(X[rows]), y[rows], len(rows) - k, start, deadline)
        best.sort_rows()
        lower_bound, nodes = _take_turns(best, 2**62 if max_nodes is None else int(max_nodes))
    lower_bound = min(lower_bound, best.objective)
    return Search(best.coef, best.objective, lower_bound, lower_bound >= best.target, nodes)


class _Tree:
    """A depth-first search for a fit below the incumbent's cutoff."""

    def __init__(self, best: Incumbent, boxes: bool) -> None:
        n, p = best.X.shape
        self.best, self.first_objective = best, best.objective
        self.lowest = math.inf  # no closed node holds a value below this
        if boxes:
            scale = math.sqrt(best.objective / best.keep)
            self.boxes = new_boxes(best.X, best.y, best.keep, best.coef, scale)
            self.stack, self.top = new_stack(n, p, best.keep, 2 * p + 1, BOX, MAX_SPLITS), 2 * p
        else:
            self.stack, self.top = new_stack(n, p, best.keep, 1, FROM_BOX, 0), 0

    @property
    def done(self) -> bool:
        return self.top < 0

    @property
    def lower_bound(self) -> float:
        return float(self.stack.bounds[: self.top + 1].min(initial=self.lowest))

    def advance(self, effort: int, nodes_left: int) -> int:
        """Take one turn, and return how many nodes are left."""
        best = self.best
        X, y = best.X, best.y
        while not self.done and effort > 0 and nodes_left > 0:
            if time.perf_counter() >= best.deadline:
                break
            if self.stack.nodes[self.top, LEVEL] + 2 >= len(self.stack.factors):
                self.stack = deepened(self.stack)
            self.lowest = min(self.lowest, best.cutoff)
            state = self.stack, self.top, best.cutoff, effort, nodes_left
            if self.stack.nodes[self.top, ENTRY] == BOX:
                self.top, effort, nodes_left = branch_on_boxes(X, y, self.boxes, *state)
            else:
                self.top, effort, nodes_left, at_leaf = branch_on_rows(X, y, *state)
                if at_leaf:
                    self._close_leaf()
                    effort -= 10**5 + 16 * X.size
            effort -= 10**4
        return nodes_left

    def _close_leaf(self) -> None:
        level = self.stack.nodes[self.top, LEVEL]
        R, coef = self.stack.factors[level], np.empty(self.best.X.shape[1])
        back_substitute(R, self.stack.orders[level], coef)
        self.best.offer(coef)
        self.lowest = min(self.lowest, R[-1, -1])
        self.top -= 1


@functools.cache
def _compile(part: str) -> None:
    """Run one part on a tiny problem, so that compiling it uses none of the time limit."""
    X, y = np.ones((3, 1)), np.arange(3.0)
    if part == "blocks":
        Blocks(X, y, 2).advance(1)
    else:
        _Tree(Incumbent(X, y, 2, np.zeros(1), math.inf), part == "boxes").advance(1, 1)


def _compile_off_the_clock(part: str, best: Incumbent) -> None:
    paused = time.perf_counter()
    _compile(part)
    best.deadline += time.perf_counter() - paused


def _take_turns(best: Incumbent, max_nodes: int) -> tuple[float, int]:
    """Advance the trees until one is done or a limit is reached. Returns the bound and nodes."""
    n, p = best.X.shape
    by_rows = _Tree(best, boxes=False)
    by_boxes = blocks = None
    lower_bound, nodes_left, effort = 0.0, max_nodes, _FIRST_TURN
    # Boxes get the larger share once there are many rows for each corner of a box.
    box_share = min(max(n / (4 * 2**p), 1 / 8), 8) if p <= _MAX_BOX_COLUMNS else 0
    turns = [(by_rows, 1.0)]
    while True:
        for tree, share in turns:
            nodes_left = tree.advance(int(effort * share), nodes_left)
            lower_bound = max(lower_bound, tree.lower_bound)
            if tree.done or lower_bound >= best.cutoff:
                return lower_bound, max_nodes - nodes_left
        if nodes_left <= 0 or time.perf_counter() >= best.deadline:
            return lower_bound, max_nodes - nodes_left
        effort = min(2 * effort, _LONGEST_TURN)
        long_run = effort == _LONGEST_TURN
        turns = [(by_rows, 1 / max(box_share, 1))]
        if box_share > (0 if long_run else 1.5) and best.objective < math.inf:
            # Boxes are laid out around the incumbent, so a much better one calls for new ones.
            if by_boxes is None or best.objective < by_boxes.first_objective / 2:
                _compile_off_the_clock("boxes", best)
                by_boxes = _Tree(best, boxes=True)
            turns.insert(0, (by_boxes, min(box_share, 1)))
        if long_run:
            _compile_off_the_clock("blocks", best)
            blocks = blocks or Blocks(best.X, best.y, best.keep)
            blocks.advance(effort // 3)
            lower_bound = max(lower_bound, blocks.lower_bound)
