# %% [markdown]
# # 11. How do you tell a lasting change from a spike?
#
# The Nile's annual flow at Aswan, 1871 to 1970, fell near 1898 (Cobb, 1978). `trend` fits one level
# z for each year by minimising Σ loss(y − z) + lam·Σ|z[t+1] − z[t]|. The ℓ1 penalty makes most
# differences exactly zero, which leaves a few steps, at years called *knots*. By default the loss
# is Huber's, and lam is chosen from the data.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import cvx_robust as cr

here = Path(globals().get("__file__", ".")).parent  # a notebook has no __file__
flow = pd.read_csv(here / "data" / "nile.csv", index_col="year")["volume"]
steps = cr.trend(flow, degree=0)
jumps = steps.fitted.diff().iloc[steps.knots]
print(steps)
for year, jump in jumps.items():
    print(f"from {year} the level changes by {jump:.0f}")

# %% [markdown]
# Nearly all of the fall comes between 1898 and 1899. The flow of 1913 was the lowest of all, but it
# did not last, so that year is named as an outlier and gets no step.
#
# A duality gap proves that this trend is the optimum at its lam, and `verify` checks it against the
# same model in CVXPY. That vouches for the solver, not for the choice of model.

# %%
assert jumps.idxmin() == 1899
assert jumps.min() < 0.9 * jumps.sum()
assert list(flow.index[steps.outliers]) == [1913] == [flow.idxmin()]

check = steps.verify()
print(check)
assert steps.converged
assert check.verdict == "agree"

# %% [markdown]
# Now spoil three years, and keep lam so that only the loss differs. A spike pulls on least squares
# in proportion to its size, and buys a step up and a step down. Under Huber's loss its pull is
# capped, here below the price of those steps, so the knots stay where they were.

# %%
spoiled = flow.copy()
spoiled.loc[[1885, 1930, 1950]] += 1500
fits = {name: cr.trend(spoiled, method=name, degree=0, lam=steps.lam) for name in ("ols", "m")}
moved = {name: (fit.fitted - steps.fitted).abs().max() for name, fit in fits.items()}
for name, fit in fits.items():
    print(f"{name:4} {len(fit.knots):2} knots, the trend moves by up to {moved[name]:.0f}")
assert {1885, 1886, 1950, 1951} <= set(flow.index[fits["ols"].knots])
assert moved["ols"] > 10 * moved["m"]
assert np.array_equal(fits["m"].knots, steps.knots)
assert list(flow.index[fits["m"].outliers]) == [1885, 1913, 1930, 1950]

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
steps.plot(left)
right.plot(spoiled, ".", color="0.6")
for (name, fit), style in zip(fits.items(), ["C1-", "k-"], strict=True):
    right.plot(fit.fitted, style, drawstyle="steps-mid", label=f'method="{name}"')
left.set(ylabel="flow (10⁸ m³)", title="A fall after 1898, and one dry year")
right.set(xlabel="year", ylabel="flow (10⁸ m³)", title="Least squares follows added spikes")
left.legend(loc="lower left", fontsize="small")
right.legend(loc="center", bbox_to_anchor=(0.5, 0.6))
plt.show()

# %% [markdown]
# ## Exercise
#
# Make the spikes ten times as large. Which trend changes? Then add 1,500 to a run of years from
# 1930 instead. How long must it be before "m" follows it? Estimate that from lam and the
# threshold that `print(steps)` shows.
