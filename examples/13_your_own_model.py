# %% [markdown]
# # 13. How do you solve your own CVXPY model fast, and know that it is right?
#
# A spectrum of 2,000 channels is a mixture of some of six known substances, on a sloping baseline.
# Cosmic rays add spikes to 5% of the channels. We want the shares, which are not negative and sum
# to one. No ready-made estimator says all that, so we write it in CVXPY.

# %%
import time

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import cvx_robust as cr

rng = np.random.default_rng(0)
t = np.linspace(0, 1, 2000)
substances = np.exp(-(((t[:, None] - np.linspace(0.15, 0.85, 6)) / 0.07) ** 2))
truth = np.array([0.5, 0, 0.3, 0.2, 0, 0])
y = substances @ truth + 0.1 + 0.2 * t + rng.normal(0, 0.02, len(t))
y[rng.choice(len(t), 100, replace=False)] += rng.uniform(0.2, 1, 100)

shares = cp.Variable(6, name="shares")
level, tilt = cp.Variable(name="level"), cp.Variable(name="tilt")
curve = substances @ shares + level + tilt * t
constraints = [shares >= 0, cp.sum(shares) == 1]
model = cp.Problem(cp.Minimize(cp.sum(cp.huber(y - curve, 0.03))), constraints)

# %% [markdown]
# ## Solve
#
# Write `cr.solve(model)` in place of `model.solve()`. It fills in the same values and duals.
#
# For a general solver, CVXPY rewrites the model with new variables and constraints for each
# channel. `cr.solve` reads it as a sum of losses of residuals, as in lesson 12, and a constraint as
# a loss that is infinite where it is broken. Each of its steps is then weighted least squares in
# our eight unknowns. This is the *fast side*, which reports call "irls".

# %%
solution = cr.solve(model)  # the first call also loads or compiles the kernels
print(f"{solution.solver}: {solution.status}, shares {shares.value.round(3)}")
assert solution.solver == "irls"
assert solution.converged
assert abs(shares.value - truth).max() < 0.01
found, fitted = shares.value, curve.value

for name, solve in (("cr.solve", cr.solve), ("Clarabel", lambda model: model.solve("CLARABEL"))):
    start = time.process_time()
    solve(model)
    print(f"{name:9} {1000 * (time.process_time() - start):.0f} ms")

# %% [markdown]
# ## Certify
#
# `cr.certify(model)` judges the values that the variables hold now, whoever put them there. It
# checks the constraints, and bounds the optimum from below by a dual point. The *gap* between the
# objective and that bound is the most that any other answer could gain.

# %%
cr.solve(model)
proof = cr.certify(model)
print(proof)

shares.value = truth
print(cr.certify(model))
assert proof.optimal
assert cr.certify(model).status == "suboptimal"

# %% [markdown]
# The true shares are not optimal, since the optimum also fits a little of the noise. A certificate
# says that the model was solved, and not that it was the right model.
#
# ## Verify
#
# `cr.verify` also hands your model, as you wrote it, to the CVXPY solvers SCS and OSQP, and
# certifies each answer. "agree" means that all are proved optimal. Do this once, on a small case,
# and then use `cr.solve` alone for the large or repeated ones.

# %%
report = cr.verify(model)
print(report)
assert report.verdict == "agree"

# %% [markdown]
# ## What the fast side cannot read
#
# It takes piecewise linear and quadratic parts, such as `abs`, `pos`, `maximum`, `norm1`, `huber`
# and `sum_squares`, under linear constraints. Any other model goes to Clarabel, and `fallback` says
# why. Look there first if a solve is slow. This model finds the valid shares nearest to a guess.

# %%
other = cr.solve(cp.Problem(cp.Minimize(cp.norm2(shares - 2 * truth)), constraints))
print(f"{other.solver}: {other.fallback}")
assert other.solver == "CLARABEL"
assert other.converged

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.plot(t, y, ".", color="0.6", ms=2, label="readings")
left.plot(t, fitted, lw=2, label="fit")
left.set(xlabel="wavelength, scaled", ylabel="intensity", title="The fit ignores the spikes")
left.legend(loc="upper right")
right.bar_label(right.bar(range(6), found, label="fit"), fmt="%.3f", padding=5)
right.plot(truth, "kD", mfc="white", clip_on=False, label="truth")
right.set(xlabel="substance", ylabel="share", ylim=(0, 0.6), title="The proved optimum")
right.legend()
plt.show()

# %% [markdown]
# ## Exercise
#
# Spikes only ever add. Replace Huber's loss by one that charges less above the curve than below it,
# `cp.maximum(0.47 * r, -0.53 * r)` with `r = y - curve`. Does the fast side still take it? Run as
# far as the timings with 20,000 channels. Then add the constraints `shares[0] >= 0.7` and
# `shares[2] >= 0.4`. Why does the error name all four constraints, and not only the new two?
