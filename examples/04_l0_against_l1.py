# %% [markdown]
# # 4. What does relaxing ℓ0 to ℓ1 cost?
#
# What we mean by "a few outliers" is that at most k entries of δ are nonzero: ‖δ‖₀ ≤ k. Here δ
# holds each row's outlier, as in lesson 3. This ℓ0 problem drops the k worst rows, and is not
# convex. Basis pursuit denoising (BPDN) puts the convex ‖δ‖₁ in its place.
#
# In these data, 14 of 40 rows are too high, all in the right half.

# %%
import math

import matplotlib.pyplot as plt
import numpy as np

import cvx_robust as cr

rng = np.random.default_rng(0)
x = np.linspace(0, 10, 40)
X = np.column_stack([np.ones(40), x])
clean = X @ [1, 0.5] + rng.normal(0, 0.3, 40)
order = 20 + rng.permutation(20)


def both(k):
    """Data with k outliers, and the two fits."""
    y = clean.copy()
    y[order[:k]] += 8
    return y, cr.solve(cr.BPDN(X, y, lam=0.4)), cr.solve(cr.L0(X, y, k=k), solver="bnb")


y, relaxed, exact = both(14)
print(f"slope: true 0.5, ℓ1 {relaxed.coef[1]:.3f}, ℓ0 {exact.coef[1]:.3f}")
assert set(np.flatnonzero(exact.delta)) == set(order[:14])
assert relaxed.coef[1] > 1

# %% [markdown]
# ℓ0 names exactly the bad rows. The ℓ1 fit is far off, and no solver is to blame: it is the proved
# optimum of the relaxed problem. Each outlier still pulls with the force λ, and together they win.
#
# The price of ℓ0 is a search among subsets. Branch and bound (`"bnb"`) rules out whole families of
# subsets by a lower bound on their cost. It proves its answer while looking at few of them, but its
# work still grows exponentially in the worst case.

# %%
assert cr.certify(cr.BPDN(X, y, lam=0.4), relaxed.coef).optimal
print(f"{math.comb(40, 14):,} subsets, {exact.n_iter:,} nodes visited, proved: {exact.converged}")

# %%
counts = range(1, 17)
slopes = np.array([[fit.coef[1] for fit in both(k)[1:]] for k in counts])

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.plot(x, y, "k.")
left.plot(x, X @ relaxed.coef, "--", label="ℓ1 (BPDN)")
left.plot(x, X @ exact.coef, label="ℓ0")
left.set(xlabel="x", ylabel="y", title="Two proved optima, of different problems")
left.legend()
right.plot(counts, slopes[:, 0], "s--", counts, slopes[:, 1], "o-")
right.set(xlabel="number of outliers", ylabel="fitted slope", title="ℓ1 drifts, then breaks")
plt.show()

# %% [markdown]
# ## Exercise
#
# ℓ0 was told the true k. Solve it with k = 10 and k = 18 on the same 14 outliers: which mistake is
# worse? `cr.path(cr.L0(X, y)).best_value` chooses k from the data: on which side does it err? Then
# give the outliers random signs. Does ℓ1 still break?
