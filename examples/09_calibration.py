# %% [markdown]
# # 9. How do you make a calibration obey physics?
#
# A sensor's reading is zero without load, rises with the load, and saturates. We fit a polynomial
# of degree 7 to 30 noisy readings, three of which are glitches. To turn readings back into loads,
# the curve must never fall.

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

problem = cr.Huber(basis(load), reading, threshold=0.2)
free = cr.solve(problem)

# %% [markdown]
# What we know is linear in the coefficients, so it can be added as constraints, and the problem
# stays convex. `constraints` gets the CVXPY variable and returns a list. We impose the shape on a
# grid: it holds at those points, and nearly so between them.

# %%
grid = np.linspace(0, 1, 101)


def physics(coef):
    curve = basis(grid) @ coef
    return [curve[0] == 0, cp.diff(curve) >= 0, cp.diff(curve, 2) <= 0]


shaped = cr.solve(problem, constraints=physics)
print(f"{shaped.solver}: {shaped.status}")

curves = {"free": basis(grid) @ free.coef, "constrained": basis(grid) @ shaped.coef}
errors = {name: curve - response(grid) for name, curve in curves.items()}
for (name, curve), solution in zip(curves.items(), (free, shaped), strict=True):
    print(
        f"{name:12} objective {solution.objective:.3f}, "
        f"worst error {np.abs(errors[name]).max():.2f}, falls: {np.diff(curve).min() < -1e-6}"
    )

# %% [markdown]
# The free curve is robust, yet it falls in places. The constrained one fits the readings worse, as
# it must, and is nearer to the truth.

# %%
assert np.diff(curves["free"]).min() < -1e-6 < np.diff(curves["constrained"]).min()
assert shaped.objective > free.objective
assert np.abs(errors["constrained"]).max() < np.abs(errors["free"]).max()

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.plot(load, reading, "k.")
right.axhline(0, color="0.6")
for name, style in zip(curves, ["--", "-"], strict=True):
    left.plot(grid, curves[name], style, label=name)
    right.plot(grid, errors[name], style)
left.set(xlabel="load", ylabel="reading", title="Two Huber fits")
right.set(xlabel="load", ylabel="fit − true response", title="True constraints reduce the error")
left.legend()
plt.show()

# %% [markdown]
# ## Exercise
#
# Remove the three constraints one at a time. Which helps most? Then add a false one, that the
# reading never exceeds 4.5. How could you tell from the residuals alone that it is false?
