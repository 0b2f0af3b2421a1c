# %% [markdown]
# # 9. How do you make a calibration obey physics?
#
# A sensor's reading is zero without load, rises with the load, and saturates. We fit a polynomial
# of degree 7 to 30 noisy readings, three of which are glitches. To turn readings back into loads,
# the curve must never fall. The basis is Chebyshev's polynomials, which unlike plain powers are
# far from collinear.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import cvx_robust as cr


def response(load):
    return 5 * np.tanh(3 * load)


def basis(load):
    return np.polynomial.chebyshev.chebvander(2 * load - 1, 7)


rng = np.random.default_rng(0)
load = np.linspace(0.05, 1, 30)
reading = response(load) + rng.normal(0, 0.15, 30)
reading[[8, 24, 25]] -= [2.0, 2.5, 3.0]

free = cr.solve(cr.Huber(basis(load), reading, threshold=0.2))

# %% [markdown]
# What we know is linear in the coefficients, so it can be added as constraints, and the problem
# stays convex. `constraints` gets the CVXPY variable and returns a list. We impose the shape on a
# grid: it holds at those points, and nearly so between them.

# %%
grid = np.linspace(0, 1, 101)


def physics(coef):
    curve = basis(grid) @ coef
    return [curve[0] == 0, cp.diff(curve) >= 0, cp.diff(curve, 2) <= 0]


problem = cr.Huber(basis(load), reading, threshold=0.2, constraints=physics)
shaped = cr.solve(problem)

curves = {"free": basis(grid) @ free.coef, "constrained": basis(grid) @ shaped.coef}
errors = {name: curve - response(grid) for name, curve in curves.items()}
worst = {name: np.abs(error[grid >= load.min()]).max() for name, error in errors.items()}
for (name, curve), solution in zip(curves.items(), (free, shaped), strict=True):
    print(
        f"{name:12} objective {solution.objective:.3f}, falls: {np.diff(curve).min() < -1e-6}, "
        f"worst error over the measured loads {worst[name]:.2f}"
    )

# %% [markdown]
# The free curve is robust, yet it falls in places. The constrained one fits the readings worse, as
# it must, and has under half the worst error over the measured loads. Below the first load the free
# curve is an extrapolation, and goes further astray.
#
# The constraints are part of the problem, so `certify` checks that they hold, and proves by a
# duality gap that no curve of this shape fits better. It rejects the free curve, whatever its
# objective. The constraints are counted from 0, in the order of the list.

# %%
proof, rejection = cr.certify(problem, shaped.coef), cr.certify(problem, free.coef)
print(f"constrained  {proof.status}, gap {proof.gap:.0e}")
print(f"free         {rejection.status}: {rejection.reason}")
assert proof.optimal
assert not rejection.optimal
assert np.diff(curves["free"]).min() < -1e-6 < np.diff(curves["constrained"]).min()
assert shaped.objective > free.objective
assert worst["constrained"] < worst["free"] / 2

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.plot(load, reading, "k.")
right.axhline(0, color="0.6")
right.axvspan(0, load.min(), color="0.9", label="no data")
for name, style in zip(curves, ["--", "-"], strict=True):
    left.plot(grid, curves[name], style, label=name)
    right.plot(grid, errors[name], style)
left.set(xlabel="load", ylabel="reading", title="Two Huber fits")
right.set(xlabel="load", ylabel="fit − true response", title="True constraints reduce the error")
left.legend()
right.legend()
plt.show()

# %% [markdown]
# ## Exercise
#
# Remove the three constraints one at a time. Which matters most over the measured loads, and which
# below them? Then add a false one, `curve <= 4.5`. The fit is still certified: how could you tell
# from `shaped.residuals` that the constraint is false?
