# %% [markdown]
# # 7. What if the outliers are in x?
#
# A row far from the others in x has leverage: a small turn of the line removes its large residual.
# Here 6 of 60 rows had their x recorded wrongly.

# %%
import matplotlib.pyplot as plt
import numpy as np

import cvx_robust as cr

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 60)
y = 1 + 0.8 * x + rng.normal(0, 0.5, 60)
x[:6] = rng.normal(28, 1, 6)

fits = {
    "least squares": cr.fit(x, y, "ols"),
    "Huber": cr.fit(x, y, "m"),
    "GM, hat values": cr.fit(x, y, "mallows"),
    "GM, robust distances": cr.fit(x, y, "mallows", leverage="robust"),
    "MM": cr.fit(x, y, "mm"),
}
for name, fit in fits.items():
    print(f"{name:21} slope {fit.coef[1]:.2f}, flags rows {fit.outliers}")

# %% [markdown]
# The true slope is 0.8. A row's pull on the slope is ψ(r)·x, and Huber's loss caps only ψ. That fit
# is dragged to the bad rows, and flags none of them.
#
# A generalised M-estimator (GM) also down-weights rows of unusual x. The classical measure of
# that is the hat value, the diagonal of X(XᵀX)⁻¹Xᵀ. It fails here, because the six rows inflate the
# spread of x and so mask each other. A robust distance takes the centre and spread from the bulk of
# the rows. With it GM recovers most of the slope, and is still convex at a given scale, so its
# optimum can be proved.
#
# MM starts from a search for the line that fits half of the rows best. It gives the bad rows no
# weight at all, but its loss is not convex: `verify` can confirm only that the gradient is
# zero, and says "inconclusive". The outlier map plots its residuals against the robust distances.

# %%
for name in ("GM, robust distances", "MM"):
    print(f"{name:21} {fits[name].verify().verdict}")
assert max(fits[name].coef[1] for name in ("Huber", "GM, hat values")) < 0.2
assert fits["GM, robust distances"].coef[1] > 0.7
assert not fits["MM"].weights[:6].any()

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.plot(x, y, "k.")
grid = np.array([0.0, 31.0])
for (name, fit), style in zip(fits.items(), ["-", "--", ":", "-.", "-"], strict=True):
    left.plot(grid, fit.predict(grid), style, label=name)
left.set(xlabel="x", ylabel="y", ylim=(0, 17), title="Six rows with a wrong x")
left.legend(loc="upper left", fontsize="small")
fits["MM"].plot("outlier-map", right)
plt.show()

# %% [markdown]
# ## Exercise
#
# Put the six rows on the true line, at the same x. Where do they lie on the outlier map now?
# Compare the slope's standard error, `fit.stderr[1]`, for MM and for GM with robust distances. What
# does GM pay for distrusting every distant row?
