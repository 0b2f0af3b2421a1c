# %% [markdown]
# # 5. Can a solver say "optimal" and be wrong?
#
# A parabola is measured with noise of 0.3, and a fifth of the readings are off by about a million.
# Least absolute deviations (LAD) should not mind. We hand its plain CVXPY model to two solvers at
# their default accuracy: SCS, a first-order method, and Clarabel, an interior-point method.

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
best = cr.solve(problem)

settings = {
    "SCS": {"eps_infeas": 1e-12},  # without this, SCS 3.2 calls the model infeasible
    "CLARABEL": {},
}
answers, distances = {}, {}
for solver, options in settings.items():
    plain = cr.to_cvxpy(problem)
    plain.problem.solve(solver=solver, **options)
    answers[solver] = plain.coef.value
    excess = problem.objective(answers[solver]) / best.objective - 1
    distances[solver] = np.abs(X @ (answers[solver] - best.coef)).max() / 0.3
    print(f"{solver} says {plain.problem.status!r}: objective within {excess:.0e} of the best,")
    print(f"  curve up to {distances[solver]:.2g} noise deviations from the optimal one")

# %% [markdown]
# Clarabel comes far closer than SCS: its error is a small part of the noise, and would not matter
# in practice. SCS's is larger than the noise. Yet both report the same status.
#
# "Optimal" means that the solver met its tolerances, and they are relative to the size of the data.
# The outliers make up nearly all of the objective, so the good rows hardly show in it.
#
# `certify` finds the *duality gap*: the objective less the dual's lower bound of lesson 2. It sums
# the gap row by row, where the outliers' terms cancel. Its default tolerance is meant for exact
# answers, so it accepts neither, but the gaps tell the near miss from the wrong answer.

# %%
certificates = {solver: cr.certify(problem, coef) for solver, coef in answers.items()}
for solver, each in certificates.items():
    print(f"{solver:9} {each.status}: gap {each.gap:.2g}, tolerance {each.tolerance:.1g}")
assert certificates["SCS"].status == certificates["CLARABEL"].status == "suboptimal"
assert distances["CLARABEL"] < distances["SCS"] / 10

# %% [markdown]
# SCS is sound; the model was badly scaled. Before `cr.verify` calls a CVXPY solver, it conditions
# the model: it makes the columns orthogonal, rescales y and clips the far responses, none of which
# moves the optimum. With that and tighter tolerances, SCS agrees with `cr.solve`'s own reweighted
# least squares ("irls"). Read the last column first; docs/certificates.md explains the others.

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
right.plot(n, X @ answers["SCS"] - truth, "--", color="C3", label="SCS: “optimal”")
conditioned = report.solutions["SCS"].coef
right.plot(n, X @ conditioned - truth, lw=5, color="C9", label="SCS, conditioned: proved")
right.plot(n, X @ answers["CLARABEL"] - truth, "k:", label="Clarabel: “optimal”")
right.set(xlabel="n", ylabel="difference from the true curve", ylim=(-1.1, 0.8))
right.set_title("Up close: “optimal” is not always optimal")
right.legend(loc="lower center", ncols=2, fontsize="small")
plt.show()

# %% [markdown]
# ## Exercise
#
# Shrink the outliers from 1e6 to 1e4 and 1e2. How do the two distances change? Back at 1e6, pass
# `tol=1e-3` to `certify`, to accept a relative gap of that size. Whose answer passes now? Then
# remove `tol`, and add `"eps": 1e-9` to SCS's settings and `"tol_gap_rel": 1e-14` to Clarabel's.
# Which of them now passes at the default tolerance, and so trips the `assert`?
