# %% [markdown]
# # 8. How do you choose a model when some rows are wrong?
#
# An information criterion admits a term if it explains enough, compared with the noise. Outliers
# inflate the noise that least squares sees, so real terms no longer seem worth their price.
#
# A reaction's yield peaks at some temperature and does not depend on the stirring speed. In 8 of
# 80 runs the reading is wild.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import cvx_robust as cr

rng = np.random.default_rng(0)
runs = pd.DataFrame({"heat": rng.uniform(-2, 2, 80), "stir": rng.uniform(-2, 2, 80)})
runs["output"] = 50 + 3 * runs["heat"] - 1.5 * runs["heat"] ** 2 + rng.normal(0, 0.7, 80)
runs.loc[:7, "output"] += rng.choice([-1, 1], 8) * rng.uniform(20, 40, 8)

robust = cr.select(runs, "output")
classical = cr.select(runs, "output", method="ols")
print(robust.table[["terms", "p", "BICR", "delta"]].head(6).round(1).to_string(index=False))
print("least squares chooses:", classical.table["terms"].iloc[0])

# %% [markdown]
# `select` fits every model made of the linear, product (`heat:stir`) and square terms. It ranks
# them by a robust Bayesian information criterion, for p coefficients and N rows:
#
#     BICR = 2 Σ ρ(r/s) + p·log N
#
# The first part measures the misfit, with Tukey's loss ρ, and the second is the price of the
# coefficients. Lower is better, and `delta` is a model's BICR less the best one's. All models share
# one scale s: at its own scale, each would seem to fit about equally well.
#
# The robust ranking finds `heat` and its square. Least squares misses the curvature, and so the
# peak. A `delta` below about 2 is weak evidence: these data leave no doubt about the square, but
# barely rule out `stir`.

# %%
print(robust.best.coef_table().round(2))
assert set(robust.best.names) == {"Intercept", "heat", "heat^2"}
assert robust.table["delta"].iloc[1] < 2
assert "heat^2" not in classical.best.names

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
grid = pd.DataFrame({"heat": np.linspace(-2, 2, 100), "stir": 0.0})
left.plot(runs["heat"], runs["output"], "k.")
left.plot(grid["heat"], robust.best.predict(grid), lw=2, label="robust choice")
left.plot(grid["heat"], classical.best.predict(grid), "--", lw=2, label="least squares' choice")
left.set(xlabel="heat", ylabel="output", title="Outliers hide the curvature")
left.legend(loc="upper left", fontsize="x-small")
top = robust.table.head(6)
right.bar_label(right.barh(top["terms"], top["delta"]), fmt="%.1f", padding=3)
right.invert_yaxis()
right.margins(x=0.25)
right.set(xlabel="delta: BICR above the best", title="The six best models")
plt.show()

# %% [markdown]
# ## Exercise
#
# Repeat for 20 seeds, and count how often each method finds the true terms. Do the same with
# `criterion="aicr-sum"`, a robust form of Akaike's criterion, which charges 2 for a coefficient in
# place of log N. Does it err towards too many terms or too few?
