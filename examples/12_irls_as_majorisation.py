# %% [markdown]
# # 12. Why does reweighting work, and when is it finished?
#
# We minimise f(β) = Σ ρ(rᵢ), with r = y − Xβ. Huber's loss ρ is r²/2 up to a threshold c, and
# c|r| − c²/2 beyond. Its derivative ψ(r) is r clipped to [−c, c]. We can solve only least squares.

# %%
import matplotlib.pyplot as plt
import numpy as np

import cvx_robust as cr

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(60), rng.uniform(0, 10, 60)])
y = X @ [1, 0.5] + rng.normal(0, 0.5, 60)
y[:12] += rng.uniform(2, 5, 12)
c = 0.5


def rho(r):
    return np.where(abs(r) <= c, r**2 / 2, c * abs(r) - c**2 / 2)


def psi(r):
    return np.clip(r, -c, c)


# %% [markdown]
# ## A parabola above the loss
#
# As a function of t = r², the loss is concave: t/2 at first, and then c√t − c²/2. Its slope in t is
# w/2, where w = ψ(r)/r. A concave function lies under its tangents. So for any current residual r₀,
#
#     ρ(r) ≤ ρ(r₀) + w(r₀)·(r² − r₀²)/2,   with equality at r = r₀.
#
# The parabola on the right *majorises* the loss. Add up the rows' parabolas, and call the sum g(β).
# Up to a constant it is Σ wᵢrᵢ²/2, so weighted least squares minimises it. Then
#
#     f(new β) ≤ g(new β) ≤ g(old β) = f(old β).
#
# Repeating this is iteratively reweighted least squares (IRLS). It needs no step length, and the
# objective can never rise.


# %%
def weight(r):
    return c / np.maximum(abs(r), c)  # ψ(r)/r, without 0/0


def parabola(r, r0):
    return rho(r0) + weight(r0) * (r**2 - r0**2) / 2


iterates = [np.linalg.lstsq(X, y)[0]]
for _ in range(15):
    w = weight(y - X @ iterates[-1])
    iterates.append(np.linalg.solve(X.T @ (w[:, None] * X), X.T @ (w * y)))
objectives = np.array([rho(y - X @ coef).sum() for coef in iterates])
print("objectives:", objectives[:5].round(4))

grid = np.linspace(-3, 3, 241)
assert (parabola(grid, grid[:, None]) >= rho(grid) - 1e-12).all()
assert (np.diff(objectives) <= 1e-12).all()

# %% [markdown]
# ## The optimality conditions
#
# If a step leaves β where it is, its normal equations read Σ wᵢrᵢxᵢ = 0. Since w·r = ψ(r), that is
#
#     Xᵀu = 0,   where uᵢ = rᵢ if |rᵢ| ≤ c, and uᵢ = c·sign(rᵢ) otherwise.
#
# The gradient of f is −Xᵀu, and f is convex, so these conditions mark the global minimum.
#
# IRLS meets them only in the limit. But it soon shows which rows lie beyond the threshold, and on
# which side. Given that, the conditions are linear in β, and one more solve ends exactly on the
# optimum. This is a Newton step. It is right if no row changes sides, which is easy to check.

# %%
guess = y - X @ iterates[4]
inside = abs(guess) <= c
known = np.where(inside, y, psi(guess))
# Xᵀu = 0, with u = y − Xβ on the inside rows and ±c on the others.
exact = np.linalg.solve(X[inside].T @ X[inside], X.T @ known)

gradients = [abs(X.T @ psi(y - X @ coef)).max() for coef in [*iterates, exact]]
print(f"largest |Xᵀu| after 15 reweightings:            {gradients[-2]:.0e}")
print(f"largest |Xᵀu| after 4 of them and a Newton step: {gradients[-1]:.0e}")
r = y - X @ exact
assert np.array_equal(abs(r) <= c, inside)
assert np.array_equal(psi(r)[~inside], known[~inside])
assert gradients[-1] < 1e-10 < gradients[-2]

# %% [markdown]
# ## The same u is the proof
#
# For every r and every |u| ≤ c, ρ(r) ≥ u·r − u²/2, with equality at u = ψ(r). Sum this over the
# rows. If Xᵀu = 0, then uᵀr = uᵀy whatever β is, and so
#
#     f(β) ≥ uᵀy − uᵀu/2   for all β.
#
# Such a u is a *dual point*, and f(β) less this bound is the *duality gap*. A gap of zero proves
# that β is optimal, however it was found. `cr.solve` also ends with Newton steps, and `cr.certify`
# finds and checks this u.

# %%
u = psi(r)
print(f"objective {rho(r).sum():.12f}, lower bound {u @ y - u @ u / 2:.12f}")
problem = cr.Huber(X, y, threshold=c)
certificate = cr.certify(problem, exact)
assert certificate.optimal
assert np.allclose(certificate.dual, u)
assert np.allclose(cr.solve(problem).coef, exact, rtol=1e-12)

# %%
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
left.plot(grid, rho(grid), "k", lw=3, label="Huber's loss")
for r0, colour in ((1.0, "C0"), (2.2, "C1")):
    left.plot(grid, parabola(grid, r0), "--", color=colour, label=f"r₀ = {r0:g}")
    left.plot(r0, rho(r0), "o", color=colour)
left.set(xlabel="residual r", ylabel="cost", ylim=(0, 2), title="Each parabola touches at r₀")
left.legend(loc="upper center")
middle.semilogy(gradients[:-1], ".-", label="reweighting")
middle.semilogy([4, 5], [gradients[4], max(gradients[-1], 1e-15)], "o--", label="Newton step")
middle.set(xlabel="step", ylabel="largest |Xᵀu|", title="One Newton step finishes")
middle.legend(loc="lower right")
right.plot(r[inside], u[inside], "k.", label="u = r")
right.plot(r[~inside], u[~inside], "C3x", label="u = ±c")
right.set(xlabel="residual r", ylabel="u", title="The dual point at the optimum")
right.legend()
plt.show()

# %% [markdown]
# ## Exercise
#
# Take the Newton step from `iterates[0]` instead. How many rows change sides, and what happens if
# you repeat the step? Then set c = 0.01, which is nearly LAD: how many reweightings bring |Xᵀu|
# under 1e-6? Last, derive w for Cauchy's loss, ρ(r) = c²·log(1 + r²/c²)/2. Does the objective still
# fall at each step? Which argument above fails?
