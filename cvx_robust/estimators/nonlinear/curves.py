"""A user's nonlinear model with its data: values, Jacobian and rounding error."""

import copy
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from cvx_robust.data import rounding, validation
from cvx_robust.data.rows import Rows, owned
from cvx_robust.estimators.limits import LEAST_DIVISOR, LEAST_SCALE, ROUNDING_MARGIN
from cvx_robust.estimators.weighting import Weighting
from cvx_robust.numerics.arrays import EPS, Floats, is_dask
from cvx_robust.numerics.compiling import kernel
from cvx_robust.problems.penalties import checked_penalty

_FIRST_STEP = EPS ** (1 / 3)  # of a parameter's size
_STRAIGHT = 1e-4  # the bend over the change within a difference; the error is its square
_CLEAR = 1e9  # rounding errors by which a difference should change the values
_FLAT = 1e-3  # of their size: values that vary less are an offset and little more
_STALE = 100  # the factor by which a step's effect may drift before the step is chosen again


class Point(NamedTuple):
    """The model linearised at `coef`. A `rough` Jacobian is from forward differences."""

    coef: Floats
    values: Floats
    r: Floats
    J: Floats
    rounding: Floats
    rough: bool


class Curve(Rows):
    """Rows with the residuals y − f(x, *coef). After `at`, X is the Jacobian.

    f always gets all of x, so it may filter or integrate. Rows are left out by their weights.

    Attributes
    ----------
    recorded : y as it was given.
    sigma : what y and f have been divided by, or None.
    step, least_scale : the step to which y is rounded, and the least that a scale may be.
    steps, effects : each parameter's step in a difference, and how far that step last moved f.
    known : the first and the latest linearisation, since each stage starts at one of those.
    """

    sigma: Any = None
    known: tuple[Point, ...] = ()
    step = least_scale = 0.0

    def __init__(
        self,
        f: Callable[..., Any],
        x: Any,
        y: Any,
        p0: Floats,
        jac: Callable[..., Any] | None,
        bounds: Any,
        weighting: Weighting,
    ) -> None:
        if not callable(f) or not (jac is None or callable(jac)):
            raise ValueError("f, and jac if it is given, must be functions of (x, *params)")
        if is_dask(x) or is_dask(y):
            raise ValueError("curve_fit is not supported on Dask data: call .compute()")
        y = owned(validation.float_array(y, "y"))
        if y.ndim != 1:
            raise ValueError(f"y must be one-dimensional, but has shape {y.shape}")
        validation.check_finite(y, "y")
        for role, values in weighting.given().items():
            if np.shape(values) != y.shape:
                raise ValueError(f"{role} has shape {np.shape(values)}, but y has {y.shape}")
        given = weighting.checked(len(y))
        weights, self.weight_unit = given.loss_weights()
        super().__init__(np.broadcast_to(0.0, (len(y), len(p0))), y, weights, given.counts)
        if self.n_weighted <= self.p:
            raise ValueError(
                f"too few rows: {self.p} parameters and a scale need more than {self.n_weighted}"
            )
        self.f, self.jac, self.x, self.names = f, jac, as_points(x), _names(f, self.p)
        box = checked_penalty(self.p, None, None, bounds)
        self.low = np.full(self.p, -np.inf) if box is None else box.low
        self.high = np.full(self.p, np.inf) if box is None else box.high
        self.steps = _FIRST_STEP * np.where(p0 == 0, 1.0, np.abs(p0))
        self.first_steps, self.effects = self.steps.copy(), np.zeros(self.p)
        self._check_start(p0)
        self.recorded = y
        if given.sigma is not None:
            self.y, self.sigma, self.known = y / given.sigma, given.sigma, ()

    def _check_start(self, p0: Floats) -> None:
        for name, value, low, high in zip(self.names, p0, self.low, self.high, strict=True):
            if low == high:
                raise ValueError(f"the bounds of {name} are equal: make it a constant in f")
            if not low <= value <= high:
                raise ValueError(f"p0 has {name} = {value:g}, outside its bounds {low:g}, {high:g}")
        values = self.values(p0)
        if values.shape != self.y.shape:
            raise ValueError(f"f(x, *p0) has shape {values.shape}, but y has {self.y.shape}")
        validation.check_finite(values, "f(x, *p0)")
        validation.check_finite(self.linearised(p0, values=values).J, "the Jacobian at p0")

    @property
    def dof(self) -> float:
        """The residuals' degrees of freedom, in units of weight."""
        return self.total_weight * (1 - self.p / self.n_observations)

    def changed(self, **fields: Any) -> Self:
        """A copy with other fields."""
        changed = copy.copy(self)
        changed.__dict__.update(fields, known=())
        changed.steps, changed.effects = self.steps.copy(), self.effects.copy()
        if "weights" in fields:
            changed._change_weights(changed.weights, changed.counts)
        return changed

    def divided(self, sigma: Floats) -> Self:
        """A copy whose rows are divided by their noise levels."""
        return self.changed(y=self.y / sigma, sigma=sigma)

    def abscissa(self) -> Floats | None:
        """x, if it is one number for each row."""
        return self.x if isinstance(self.x, np.ndarray) and self.x.shape == (self.n,) else None

    def coarse_step(self, coef: Floats, scale: float) -> float:
        """`rounding.coarse_step` for the fit at `coef`."""
        if self.sigma is None and not rounding.near_resolution(self.y, scale):
            return 0.0
        # A fit that has gone flat has a flat Jacobian, so the rows' order stands in for X.
        place = np.arange(self.n) if self.abscissa() is None else self.x.argsort().argsort()
        X = np.polynomial.legendre.legvander(2 * place / self.n - 1, min(self.n // 10, 8) + 1)
        return rounding.coarse_step(self.changed(X=X), self.residuals(coef), scale, self.sigma)

    def at(self, coef: Floats) -> Self:
        """A copy whose X is the Jacobian at `coef`."""
        return self.changed(X=without_underflow(self.linearised(coef).J))

    def linearised(self, coef: Floats, rough: bool = False, values: Floats | None = None) -> Point:
        """The model at `coef`, whose `values` the caller may have already."""
        for point in self.known:
            if point.coef.tobytes() == coef.tobytes() and (rough or not point.rough):
                return point
        values = self.values(coef) if values is None else values
        J = self.jacobian(coef, values, rough)
        if not np.isfinite(J).all():
            raise ValueError(f"f has no finite derivative at {coef}: give bounds that avoid it")
        point = Point(coef, values, self.y - values, J, rounding_errors(coef, values, J), rough)
        self.known = *self.known[:1], point
        return point

    @np.errstate(all="ignore")
    def values(self, coef: Floats) -> Floats:
        """f(x, *coef). Trial parameters may overflow, which the callers check."""
        values = self.f(self.x, *coef)
        if type(values) is not np.ndarray or values.dtype != float:
            values = validation.float_array(values, "f(x, *params)")
        values = values if values.ndim else np.full(np.shape(self.x)[-1:] or 1, values)
        return values.copy() if self.sigma is None else values / self.sigma

    def residuals(self, coef: Floats) -> Floats:
        return self.y - self.values(coef)

    @np.errstate(all="ignore")
    def jacobian(self, coef: Floats, values: Floats, rough: bool = False) -> Floats:
        """∂f/∂coef, of shape (N, p) and stored by columns, given the values at `coef`."""
        if self.jac is None:
            Jt = np.empty((self.p, *values.shape))
            for j in range(self.p):
                if not (rough and self._forward(coef, values, j, Jt[j])):
                    Jt[j] = self._slope(coef, values, j)
            return Jt.T
        J = validation.float_array(self.jac(self.x, *coef), "jac(x, *params)")
        if J.shape != (len(values), self.p):
            raise ValueError(f"jac(x, *params) has shape {J.shape}, not {(len(values), self.p)}")
        return np.array(J if self.sigma is None else J / self.sigma[:, None], order="F")

    def _forward(self, coef: Floats, values: Floats, j: int, slope: Floats) -> bool:
        """Write a forward difference into `slope`, and say whether the last step still suits f."""
        step, effect = self.steps[j], self.effects[j]
        moved, a = self._moved(coef, j, step if coef[j] + step <= self.high[j] else -step)
        size, change, _ = _parabola(values, moved, moved, a, a, slope)
        return bool(_CLEAR / _STALE**2 * EPS * size < change < _STALE * effect)

    def _slope(self, coef: Floats, values: Floats, j: int, again: bool = True) -> Floats:
        """A difference whose step suits the function, whatever the parameter's unit or offset."""
        least, below, above = 8 * EPS * abs(coef[j]), coef[j] - self.low[j], self.high[j] - coef[j]
        step, growths = max(self.steps[j], least), 8
        best, least_error = np.full(values.shape, np.nan), math.inf
        for _ in range(24):
            offsets = -step, step
            if min(below, above) < step:
                step = min(step, max(below, above) / 3)
                offsets = (step, 2 * step) if above > below else (-step, -2 * step)
            (near, a), (far, b) = (self._moved(coef, j, offset) for offset in offsets)
            slope = np.empty(values.shape)
            size, change, bend = _parabola(values, near, far, a, b, slope)
            noise = EPS * size + LEAST_DIVISOR
            error = min(bend / (change + noise), 1.0) ** 2 + noise / (change + noise)
            if error < least_error:
                best, least_error, self.steps[j], self.effects[j] = slope, error, step, change
            if not bend <= _STRAIGHT * change + ROUNDING_MARGIN * noise and step > 16 * least:
                step, growths = step / 16, 0
            elif change < _CLEAR * noise and growths:
                step, growths = step * 256, growths - 1
            else:
                return best
        if self.steps[j] <= self.first_steps[j]:
            return best
        self.steps[j] = self.first_steps[j]  # it grew without bound while f was flat
        return self._slope(coef, values, j, False) if again else best

    def _moved(self, coef: Floats, j: int, offset: float) -> tuple[Floats, float]:
        """The values with one parameter moved, and the move that rounding and its bound leave."""
        moved = coef.copy()
        moved[j] = max(coef[j] + offset, self.low[j])
        return self.values(moved), moved[j] - coef[j]


@kernel
def _parabola(
    values: Floats, near: Floats, far: Floats, a: float, b: float, slope: Floats
) -> tuple[float, float, float]:
    """Write the slope at 0 of each parabola through (0, values), (a, near) and (b, far).

    If b is a, that is a line. Returns the largest value, and the largest change and bend over a.
    """
    per_a, per_b, lean = 1 / a, 1 / b, 0.0 if a == b else a / (b - a)
    size = change = bend = 0
    for i in range(values.size):
        value = values.flat[i]
        first = (near.flat[i] - value) * per_a
        turn = (far.flat[i] - value) * per_b - first
        slope.flat[i] = first = first - turn * lean
        defined = abs(value) < np.inf  # a prediction may be asked for outside f's domain
        size, change = max(size, _bits(value) * defined), max(change, _bits(first * a) * defined)
        bend = max(bend, _bits(turn * a) * defined)
    return _number(size), _number(change), _number(bend)


@kernel
def _bits(value: float) -> Any:
    """|value| as an integer of the same order, with NaN on top, so that a maximum vectorises."""
    return np.float64(abs(value)).view(np.int64)


@kernel
def _number(bits: int) -> float:
    return np.int64(bits).view(np.float64)


def without_underflow(J: Floats) -> Floats:
    """J with 0 for a column that has all but vanished, as a peak's width does with its height."""
    return J * (np.abs(J).max(axis=0) > 1 / validation.MAX_MAGNITUDE)


def rounding_errors(coef: Floats, values: Floats, J: Floats) -> Floats:
    """A bound on the rounding error of each residual."""
    sizes = np.abs(values)
    low = sizes.min()
    offset = 2 * low if sizes.max() - low < _FLAT * low else 0.0  # in the values and in the terms
    terms = sizes + np.maximum(np.abs(J) @ np.abs(coef), offset / 2)
    return rounding.rounding_error(terms, offset, rounding.RELATIVE_ERROR) + LEAST_SCALE


def as_points(x: Any) -> Any:
    """Sequences and arrays as checked floats, as SciPy has it. f gets anything else untouched."""
    if not isinstance(x, list | tuple | int | float) and not hasattr(x, "dtype"):
        return x
    points = np.atleast_1d(owned(validation.float_array(x, "x")))
    validation.check_finite(points, "x")
    return points


def _names(f: Callable[..., Any], p: int) -> tuple[str, ...]:
    """The parameters' names in f's signature, or p0, p1 and so on."""
    try:
        signature = inspect.signature(f)
    except ValueError:  # a compiled function may have none
        return tuple(f"p{j}" for j in range(p))
    try:
        given = signature.bind(None, *range(p)).arguments
    except TypeError as error:
        raise ValueError(f"p0 has {p} values, which f{signature} cannot take: {error}") from None
    named = {value: name for name, value in given.items() if isinstance(value, int)}
    return tuple(named.get(j, f"p{j}") for j in range(p))
