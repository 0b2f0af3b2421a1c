# %% [markdown]
# # 5. Can a solver say "optimal" and be wrong?
#
# A parabola is measured with noise of 0.3, and a fifth of the readings are off by about a million.
# LAD should not mind. We hand its plain CVXPY model to SCS, with the default accuracy.

# %%
import matplotlib.pyplot as plt
import numpy as np

import cvx_robust as cr

rng = np.random.default_rng(0)
n = np.arange(100.0)
X = np.column_stack([n**0, n, n**2])
truth = X @ [-0.1, 7, 3]
y = truth + rng.normal(0, 0.3, 100)
bad = rng.choice(100, 20, replace=False)
y[bad] += rng.normal(0, 1e6, 20)

problem = cr.LAD(X, y)
plain = cr.to_cvxpy(problem)
plain.problem.solve(solver="SCS", eps_infeas=1e-12)  # or SCS 3.2 calls it infeasible
best = cr.solve(problem)

excess = problem.objective(plain.coef.value) / best.objective - 1
distance = np.abs(X @ (plain.coef.value - best.coef)).max() / 0.3
print(f"SCS says {plain.problem.status!r}, and its objective is within {excess:.0e} of the best")
print(f"but its curve is up to {distance:.1f} noise deviations from the optimal one")

# %% [markdown]
# "Optimal" means that the solver met its tolerances, and they are relative to the size of the data.
# The outliers make up nearly all of the objective, so the good rows hardly show in it.
#
# `certify` sums the duality gap row by row, where the outliers' terms cancel. It proves that the
# plain answer is not optimal.

# %%
certificate = cr.certify(problem, plain.coef.value)
print(f"{certificate.status}: gap {certificate.gap:.2g}, tolerance {certificate.tolerance:.1g}")
assert certificate.status == "suboptimal"

# %% [markdown]
# The solver is sound; the model was badly scaled. `cr.solve` makes the columns orthogonal, rescales
# y and pulls in the far responses, none of which moves the optimum. With that and tighter
# tolerances, the same solver agrees with IRLS.

# %%
report = cr.verify(problem)
print(report)
assert report.verdict == "agree"

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
good = np.setdiff1d(np.arange(100), bad)
left.plot(n, y / 1e6, "k.")
left.set(
    xlabel="n", ylabel="y, in millions", title="A parabola, with a fifth of its readings far off"
)
right.plot(n[good], (y - truth)[good], ".", color="0.6", label="good readings")
right.plot(n, X @ plain.coef.value - truth, "--", color="C3", label="SCS, plain model: “optimal”")
right.plot(n, X @ best.coef - truth, lw=3, label="IRLS: proved")
right.plot(n, X @ report.solutions["SCS"].coef - truth, "k:", label="SCS, conditioned: proved")
right.set(xlabel="n", ylabel="difference from the true curve", ylim=(-1.1, 0.8))
right.set_title("Up close: “optimal” is not always optimal")
right.legend(loc="lower center", ncols=2, fontsize="small")
plt.show()

# %% [markdown]
# ## Exercise
#
# Shrink the outliers from 1e6 to 1e4 and 1e2. How does the distance change? Then keep them at 1e6
# and pass `eps=1e-9` to SCS, or try `solver="CLARABEL"`. Does the certificate accept the answer?
