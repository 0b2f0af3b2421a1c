# %% [markdown]
# # 2. How do you minimise a sum of absolute values?
#
# Least absolute deviations (LAD) minimises Σ |rᵢ|, with r = y − X·coef. It has no closed form.
# Here are two ways to solve it, and a way to know that you have.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import cvx_robust as cr

rng = np.random.default_rng(1)
x = np.sort(rng.uniform(0, 10, 25))
X = np.column_stack([np.ones(25), x])
y = X @ [1, 0.5] + rng.normal(0, 0.4, 25)
y[[4, 12, 20]] += [6, -5, 7]
problem = cr.LAD(X, y)

# %% [markdown]
# ## As a linear program
#
# Split each residual into a part above the line and a part below it.

# %%
coef, above, below = cp.Variable(2), cp.Variable(25, nonneg=True), cp.Variable(25, nonneg=True)
program = cp.Problem(cp.Minimize(cp.sum(above + below)), [X @ coef + above - below == y])
program.solve(solver="CLARABEL")
print(f"linear program  {problem.objective(coef.value):.9f}")

# %% [markdown]
# ## As iteratively reweighted least squares (IRLS)
#
# Since |r| = r²/|r|, solve least squares with the weights 1/|r| of the last fit, and repeat. The
# iteration only creeps up on the optimum, whereas `cr.solve` ends exactly on it. Lesson 12 shows
# why reweighting works, and how to finish it.

# %%
weights, objectives = np.ones(25), []
for _ in range(30):
    step = np.linalg.solve(X.T @ (weights[:, None] * X), X.T @ (weights * y))
    weights = 1 / np.maximum(np.abs(y - X @ step), 1e-12)
    objectives.append(problem.objective(step))
solution = cr.solve(problem)
print(f"30 IRLS steps   {objectives[-1]:.9f}")
print(f"cr.solve        {solution.objective:.9f}")

# %% [markdown]
# ## The dual
#
# Take any u with Xᵀu = 0 and every |uᵢ| ≤ 1. For all coefficients, Σ |rᵢ| ≥ uᵀr = uᵀy. So uᵀy is
# a lower bound, and a fit that reaches it is optimal. The best u is the sign of the residual,
# except on the rows that the line passes through: two here, one for each coefficient.

# %%
u = cr.certify(problem, solution.coef).dual
on_line = np.abs(solution.residuals) < 1e-9
print(f"lower bound     {u @ y:.9f}, with rows {np.flatnonzero(on_line)} on the line")
assert np.allclose(X.T @ u, 0)
assert np.allclose(u[~on_line], np.sign(solution.residuals[~on_line]))
assert np.isclose(u @ y, solution.objective)

# %%
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
left.plot(x, X @ solution.coef)
for ax, values in ((left, y), (right, u)):
    ax.plot(x, values, "k.")
    ax.plot(x[on_line], values[on_line], "o", ms=10, mfc="none", color="C1", mew=2)
left.set(xlabel="x", ylabel="y", title="The fit passes through two rows")
middle.semilogy(range(1, 31), np.array(objectives) - solution.objective, ".-")
middle.set(xlabel="IRLS step", ylabel="objective − optimum", title="IRLS creeps up on it")
right.set(xlabel="x", ylabel="u", title="The dual proves it")
plt.show()

# %% [markdown]
# ## Exercise
#
# Add a million to `y[4]`. Use the dual to explain why the fit stays where it is. Then change the
# linear program so that a residual above the line costs 0.9 and one below it 0.1, and compare with
# `cr.Quantile(X, y, tau=0.9)`. Between which limits does u lie now?
