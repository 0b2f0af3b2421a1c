# %% [markdown]
# # 1. Why does one outlier break least squares?
#
# Thirty readings follow y = 1 + 0.5x, with noise of standard deviation 0.3. One is mistyped.
# We fit a line in three ways. Each minimises a sum Σ ρ(r) of a loss ρ of the residuals r, which
# makes it an *M-estimator*. The *scale* below is a robust estimate of the noise's deviation.
#
# - Least squares has ρ(r) = r²/2.
# - Huber's loss is r²/2 up to a threshold of 1.345 scales, and rises along a straight line beyond.
# - The *MM-estimator*, the default of `cr.fit`, is two M-estimates in a row. The first searches for
#   the line whose residuals have the least scale, which nearly half of the rows cannot spoil. From
#   there, the second minimises Tukey's loss, which is constant beyond 4.685 scales.

# %%
import matplotlib.pyplot as plt
import numpy as np

import cvx_robust as cr

rng = np.random.default_rng(0)
x = np.linspace(0, 10, 30)
clean = 1 + 0.5 * x + rng.normal(0, 0.3, 30)


def mistyped(error):
    y = clean.copy()
    y[27] += error
    return y


methods = {"ols": "least squares", "m": "Huber", "mm": "MM"}
fits = {method: cr.fit(x, mistyped(20), method) for method in methods}
for method, fit in fits.items():
    print(f"{methods[method]:14} slope {fit.coef[1]:.3f}")

# %% [markdown]
# The derivative ψ(r) = ρ′(r) is a row's influence: how hard it pulls on the line. At the optimum
# the pulls balance, Xᵀψ(r) = 0, where X has the columns 1 and x.
#
# - Least squares has ψ(r) = r. One row can pull as hard as it likes.
# - Huber's ψ is capped at the threshold. Past it, a larger error pulls no harder.
# - Tukey's ψ, and so MM's, returns to zero. A distant row does not pull at all.
#
# Let the error grow, and watch the slope.

# %%
errors = np.geomspace(0.1, 1e4, 41)
slopes = {m: np.array([cr.fit(x, mistyped(e), m).coef[1] for e in errors]) for m in methods}
for method, slope in slopes.items():
    print(f"{methods[method]:14} slope {slope[-1]:.3f} at an error of 10,000")
assert slopes["ols"][-1] > 100
assert abs(slopes["m"][-1] - fits["m"].coef[1]) < 1e-6  # as at an error of 20

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.plot(x, mistyped(20), "k.")
for (method, label), style in zip(methods.items(), ["-", "--", ":"], strict=True):
    left.plot(x, fits[method].fitted, style, lw=2, label=label)
    right.semilogx(errors, slopes[method], style, lw=2)
left.set(xlabel="x", ylabel="y", title="One reading is 20 too high")
right.set(xlabel="error of that reading", ylabel="fitted slope", ylim=(0.48, 0.62))
right.set_title("Only least squares follows it")
left.legend()
plt.show()

# %% [markdown]
# ## Exercise
#
# Mistype row 15, near the middle, instead of row 27. Predict what happens to the least-squares
# slope and intercept before you run it. Then add 1,000 to the last 2, 4, 6, … rows. How many can
# Huber's fit bear, and how many can MM?
