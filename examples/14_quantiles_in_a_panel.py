# %% [markdown]
# # 14. Does a discount help a shop's good weeks more than its bad ones?
#
# A *panel* follows the same units over time: here 100 shops over 80 weeks. Shop i sells
#
#     sales = aᵢ + discount + (1 + discount/2)·e,   with standard normal e.
#
# So a discount raises the spread of the sales as well as their mean. The τ-quantile, below which
# lie a share τ of the weeks, has the slope 1 + z/2, where z is the τ-quantile of e.
#
# Two things are as in real panels. Weak shops, with a low aᵢ, give larger discounts. And both the
# discount and e persist from week to week.

# %%
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import norm

import cvx_robust as cr

rng = np.random.default_rng(0)
shops, weeks, persistence = 100, 80, 0.7


def persistent_noise():
    noise = rng.normal(size=(shops, weeks))
    for week in range(1, weeks):
        fresh = np.sqrt(1 - persistence**2) * noise[:, week]
        noise[:, week] = persistence * noise[:, week - 1] + fresh
    return noise.ravel()


shop = np.repeat(np.arange(shops), weeks)
weakness = rng.uniform(size=shops)[shop]
discount = 2 * weakness + 4 * norm.cdf(persistent_noise())
sales = 30 - 15 * weakness + discount + (1 + discount / 2) * persistent_noise()
panel = pd.DataFrame({"sales": sales, "discount": discount, "shop": shop})

taus = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
truth = 1 + norm.ppf(taus) / 2

# %% [markdown]
# ## Give each shop its own level
#
# Quantile regression charges τ·r for a residual r above the line, and (1 − τ)·|r| for one below it.
# A list of `tau` gives one fit for each. After the bar in a formula come *fixed effects*: an
# intercept for each shop and quantile. They are *absorbed*, which is to say fitted without building
# a dummy column for each shop.

# %%
pooled = cr.fit("sales ~ discount", data=panel, method="quantile", tau=taus)
within = cr.fit("sales ~ discount | shop", data=panel, method="quantile", tau=taus, cluster="shop")
slopes = {"true": truth, "pooled": pooled.coef[:, 1], "shop effects": within.coef[:, 0]}
print(pd.DataFrame(slopes, pd.Index(taus, name="tau")).round(2))
assert (slopes["pooled"] < truth - 0.5).all()
assert abs(slopes["shop effects"] - truth).max() < 0.2

# %% [markdown]
# The pooled fit blames the discount for the weakness of the shops that give it. With shop effects,
# each shop is compared only with itself. Least squares could get there by subtracting each shop's
# means, but a quantile of differences is not a difference of quantiles, so the effects are fitted
# together with the slope.
#
# ## Count shops, not weeks
#
# The default standard errors take the 8,000 rows as independent, and they are not. `cluster="shop"`
# allows any correlation within a shop. It changes no coefficient, and widens the intervals.

# %%
naive = cr.fit("sales ~ discount | shop", data=panel, method="quantile", tau=taus)
errors = {"independent rows": naive.stderr[:, 0], "clustered by shop": within.stderr[:, 0]}
print(pd.DataFrame(errors, pd.Index(taus, name="tau")).round(3))
low, high = within.conf_int()[:, 0].T
for tau, lower, upper in zip(taus, low, high, strict=True):
    print(f"95% interval at tau {tau:4.2f}: {lower:.2f} to {upper:.2f}")
assert (within.stderr > naive.stderr).all()
assert ((low < truth) & (truth < high)).all()
assert high[0] < low[-1]

# %% [markdown]
# The intervals at 0.1 and 0.9 lie far apart, so the answer is yes. A discount does much for a
# shop's good weeks, and little for its bad ones.
#
# ## Short panels
#
# Each shop's effect is a quantile of its own weeks. With few weeks it is a poor estimate, and that
# draws the slopes towards the median's. This is the *incidental parameter* bias, and more shops do
# not cure it. To see it, cut each shop's record into shorter spells, with an effect for each.
# `fit` warns of this bias below 15 rows for an effect. Here we want it, and silence the warning.

# %%
by_length = {}
with warnings.catch_warnings():
    warnings.simplefilter("ignore", cr.FitWarning)
    for length in (4, 10, 80):
        spell = np.arange(len(sales)) // length
        by_length[length] = cr.fit(discount, sales, "quantile", tau=taus, absorb=spell)
spread = {length: fits.coef[-1, 0] - fits.coef[0, 0] for length, fits in by_length.items()}
print(f"slope at 0.9 less slope at 0.1: true {truth[-1] - truth[0]:.2f}")
for length, difference in spread.items():
    print(f"  from spells of {length:2} weeks: {difference:.2f}")
assert np.all(np.diff(list(spread.values())) > 0.1)

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.fill_between(taus, low, high, alpha=0.25)
left.plot(taus, slopes["shop effects"], "o-", label="shop effects, 95% interval")
left.plot(taus, slopes["pooled"], "s-", label="pooled")
for (length, fits), style in zip(by_length.items(), ["C3^-", "C2v-", "C0o-"], strict=True):
    right.plot(taus, fits.coef[:, 0], style, label=f"{length} weeks")
for ax in (left, right):
    ax.plot(taus, truth, "k--", label="truth")
    ax.set(xlabel="quantile τ", ylabel="slope of the discount")
    ax.legend()
left.set_title("Shop effects recover the slopes")
right.set_title("Short spells flatten them")
plt.show()

# %% [markdown]
# ## Exercise
#
# Set `persistence` to 0. What happens to the two sets of standard errors, and to the bias of short
# spells? Then replace `(1 + discount / 2)` by 2, so that the discount leaves the spread alone. What
# are the true slopes now, and do short spells still bias them? Last, go back to the first model
# and try spells of 2 weeks. Why do all quantiles then have the same slope?
