# %% [markdown]
# # 6. How near can one get to an oracle that knows the outliers?
#
# The oracle drops the bad rows and runs least squares on the rest. Its covariance, σ²(XₒᵀXₒ)⁻¹, is
# the yardstick for estimators that must find those rows for themselves. Here σ is the noise's
# standard deviation, and Xₒ holds the good rows. With no bad row, this is the Cramér-Rao bound.

# %%
import matplotlib.pyplot as plt
import numpy as np

import cvx_robust as cr
from cvx_robust.studies import Outliers, Scenario, simulate

X = np.column_stack([np.ones(100), np.linspace(-1, 1, 100)])
print("all rows good:   ", np.sqrt(np.diag(cr.bounds.crb(X))).round(3))
print("every fifth bad: ", np.sqrt(np.diag(cr.bounds.oracle(X, 1.0, range(0, 100, 5)))).round(3))

# %% [markdown]
# Those are the standard errors of the intercept and slope: losing a fifth of the rows costs little.
# Now simulate. We vary the share of huge outliers, and then the size of a fixed share. All are
# positive, which is the hard case. The score is the intercept's root-mean-square error over the
# oracle's, on the same data.
#
# One estimator is new. *Hard thresholding* imitates the oracle: from a robust start, it drops the
# rows whose residuals exceed about 3σ, refits by least squares, and repeats.

# %%
estimators = {"LAD": "lad", "Huber": "m", "MM": "mm", "hard threshold": "ht"}


def study(cases):
    scenarios = [
        Scenario(X, [1, 2], 1.0, outliers=Outliers(share, size), labels={"at": at})
        for at, share, size in cases
    ]
    table = simulate(scenarios, estimators, trials=100, rng=0, progress=False)
    intercepts = table.query("coefficient == 0")
    return intercepts.pivot(index="at", columns="estimator", values="vs_oracle")[list(estimators)]


by_share = study([(percent, percent / 100, 1000) for percent in (0, 10, 20, 25, 30, 40)])
by_size = study([(size, 0.2, size) for size in (1, 2, 3, 4, 5, 6, 8, 12)])
print(by_share.rename_axis("% of 1,000σ").round(2), end="\n\n")
print(by_size.rename_axis("20% of size").round(2))

# %% [markdown]
# Huge outliers are the easy ones: hard thresholding and MM stay within a tenth of the oracle, even
# at 40%. LAD and Huber's fit are pulled by every outlier, so their bias grows with the share.
# Between 25% and 30% the outliers begin to carry off Huber's estimate of the scale as well, and
# that fit breaks down: its error leaps a hundredfold. LAD needs no scale, and lasts beyond 30%.
#
# Outliers of 3σ to 4σ are the hard ones, and there hard thresholding is the *worst* of the four.
# They inflate its scale, so it keeps most of them, and a kept row has its full least-squares
# influence. LAD, which caps every row's influence, does best. From 6σ the outliers stand clear of
# the noise, and thresholding is back at the oracle.

# %%
assert by_share[["hard threshold", "MM"]].max(axis=None) < 1.1
assert by_share.loc[25, "Huber"] < 20
assert by_share.loc[30, "Huber"] > 100
assert by_share.loc[30, "LAD"] < 10 < by_share.loc[40, "LAD"]
assert (by_size.loc[[3, 4]].idxmax(axis=1) == "hard threshold").all()
assert (by_size.loc[[3, 4]].idxmin(axis=1) == "LAD").all()
assert by_size.loc[6:, "hard threshold"].max() < 1.1

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
for ax, table in ((left, by_share), (right, by_size)):
    for name, style in zip(estimators, ["s--", "^-.", "x:", "o-"], strict=True):
        ax.plot(table[name], style, mfc="none", label=name)
    ax.axhline(1, color="0.6", zorder=0)
left.set(xlabel="outliers, % of rows", ylabel="error over the oracle's", yscale="log")
left.set_title("Huge outliers: Huber breaks between 25% and 30%")
right.set(xlabel="size of the outliers (20% of rows), in σ", ylabel="error over the oracle's")
right.set_title("Moderate ones: thresholding is worst at 3σ to 4σ")
left.legend()
plt.show()

# %% [markdown]
# ## Exercise
#
# Pass `two_sided=True` to `Outliers`. Which estimators gain most, and why? Then add an estimator of
# your own, as a function of X and y: fit least squares, drop the rows beyond three standard
# deviations of the residuals, and refit. At what share does it fail?
