# %% [markdown]
# # 10. Is your own solver right?
#
# `certify` judges coefficients from anywhere. It builds a point of the dual problem, whose value no
# fit can beat. The gap to that bound is at least your distance from the optimal objective.
#
# Here are two home-made solvers for Huber regression. Both reweight least squares with
# w = min(1, 1/|r|), and one has a common bug.

# %%
import matplotlib.pyplot as plt
import numpy as np

import cvx_robust as cr

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(200), rng.normal(size=(200, 3))])
y = X @ [1, 2, 3, 4] + rng.standard_t(2, 200)
problem = cr.Huber(X, y, threshold=1.0)


def irls(power, steps=25):
    """Every iterate, when each row is multiplied by its weight to this power."""
    factors, iterates = np.ones(len(y)), []
    for _ in range(steps):
        coef = np.linalg.lstsq(factors[:, None] * X, factors * y)[0]
        factors = (1 / np.maximum(np.abs(y - X @ coef), 1.0)) ** power
        iterates.append(coef)
    return np.array(iterates)


runs = {"rows times w": irls(1.0), "rows times √w": irls(0.5)}
for name, iterates in runs.items():
    print(f"{name:14} {iterates[-1].round(2)}, last step {np.ptp(iterates[-2:], axis=0).max():.0e}")

# %% [markdown]
# Both settle down, and both land near the true 1, 2, 3, 4. Neither fact shows that a solver is
# right. The certificate does: least squares squares the factor, so the rows need √w.

# %%
certificates = {name: [cr.certify(problem, coef) for coef in runs[name]] for name in runs}
for name, (*_, last) in certificates.items():
    print(f"{name:14} {last.status}, gap {last.gap:.1e}")
assert certificates["rows times w"][-1].status == "suboptimal"
assert certificates["rows times √w"][-1].optimal

# %% [markdown]
# In a test suite, `assert cr.certify(problem, coef).optimal` is all it takes. `verify` shows your
# answers beside those of other solvers.

# %%
print(cr.verify(problem, candidates={name: iterates[-1] for name, iterates in runs.items()}))

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
for (name, iterates), style in zip(runs.items(), ["s--", "o-"], strict=True):
    left.semilogy(range(2, 26), np.abs(np.diff(iterates, axis=0)).max(axis=1), style, label=name)
    right.semilogy(range(1, 26), [max(each.gap, 1e-16) for each in certificates[name]], style)
right.axhline(last.tolerance, color="0.4", ls=":", label="tolerance")
left.set(xlabel="iteration", ylabel="size of the step", title="Both converge")
right.set(xlabel="iteration", ylabel="duality gap", title="Only one reaches the optimum")
left.legend()
right.legend(loc="lower left")
plt.show()

# %% [markdown]
# ## Exercise
#
# Write gradient descent for this problem. With the residuals r, the gradient is
# `-X.T @ np.clip(r, -1, 1)`, and a safe step length is `1 / np.linalg.norm(X, 2) ** 2`. How many
# steps does it need to be certified? Multiply a column of X by 1,000, and allow it 1,000 steps.
# Does it still get there? Does reweighting with √w?
