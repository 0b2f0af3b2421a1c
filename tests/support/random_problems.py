"""Seeded random problems that mix every known hazard."""

import cvxpy as cp
import numpy as np

import cvx_robust as cr

CONVEX = ("LAD", "Quantile", "Huber", "BPDN")
OFFSETS = ("microsecond clock", "Unix parabola", "calendar years", "start and end")


def clean_data(n, p, seed=0, share=0.1, size=50.0):
    """Gaussian regressors with an intercept, unit noise, and a share of outliers."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    y = X @ rng.normal(size=p) + rng.normal(size=n)
    bad = rng.random(n) < share
    y[bad] += size * rng.normal(size=bad.sum())
    return X, y


def random_data(rng, n, p):
    """X, y, weights, the noise's size, and the names of the hazards drawn."""
    hazards = []

    def draw(name, chance):
        drawn = rng.random() < chance
        if drawn:
            hazards.append(name)
        return drawn

    X = rng.standard_t(2, (n, p)) if draw("heavy tails", 0.2) else rng.normal(size=(n, p))
    if p > 2 and draw("correlated", 0.2):
        X[:, -1] = X[:, -2] + 10 ** rng.uniform(-6, -1) * X[:, -1]
    ties = draw("ties", 0.2)
    if ties:
        X = np.round(X)
    if p > 1 and draw("dummy", 0.25):
        X[:, 1] = rng.random(n) < rng.choice([0.5, 0.1, 3 / n])
    intercept = not draw("no intercept", 0.1)
    if intercept:
        X[:, 0] = 1
    noise = rng.normal(size=n) * (not draw("exact fit", 0.08))
    y = X @ (np.round(2 * rng.normal(size=p)) if ties else rng.normal(size=p)) + noise
    y = np.round(y) if ties else y
    bad = rng.random(n) < rng.choice([0, 0.05, 0.2, 0.35])
    if draw("fill values", 0.12):
        y[bad & (rng.random(n) < 0.5)] = 1e30
    else:
        y[bad] += 10 ** rng.uniform(0.5, 8) * (rng.normal(size=bad.sum()) + rng.choice([0, 1]))
    if p > 1 and draw("leverage", 0.1):
        X[bad, -1] += 10 ** rng.uniform(1, 4)
    if draw("duplicates", 0.1):
        index = rng.integers(n, size=n)
        X, y = X[index], y[index]
    if p > 2 and draw("collinear", 0.1):
        X[:, -1] = 2 * X[:, 1] - X[:, 0]
    if intercept and p > 1 and draw("timestamps", 0.12):
        X[:, -1] = 1.79e9 + np.round(1000 * X[:, -1])
    if intercept and draw("offset", 0.1):
        y = y + 10 ** rng.uniform(2, 8)
    if draw("column units", 0.3):
        X = X * 10.0 ** rng.integers(-9, 10, p)
    unit = 10.0 ** rng.integers(-9, 10) if draw("response units", 0.3) else 1.0
    weights = None
    if draw("weights", 0.3):
        weights = [rng.integers(0, 4, n) * 1.0, rng.random(n), 10 ** rng.uniform(-4, 4, n)][
            rng.integers(3)
        ]
        weights[: p + 2] = np.maximum(weights[: p + 2], weights.mean() or 1.0)
    return X, y * unit, weights, unit, hazards


def random_penalty(rng, X, unit):
    """l1, l2 and bounds of sizes that matter on these columns."""
    n, p = X.shape
    sizes = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.abs(X[0]) + (X[0] == 0))
    penalty = {}
    if rng.random() < 0.6:
        penalty["l1"] = sizes * n * 10 ** rng.uniform(-3, 0) * (rng.random(p) < 0.8)
    if rng.random() < 0.4:
        penalty["l2"] = sizes**2 * n * 10 ** rng.uniform(-3, 1) / unit * (rng.random(p) < 0.8)
    if rng.random() < 0.5 or not penalty:
        low = np.where(rng.random(p) < 0.6, np.round(rng.normal(size=p)), -np.inf)
        high = np.where(rng.random(p) < 0.4, np.maximum(low, -1) + rng.integers(0, 3, p), np.inf)
        penalty["bounds"] = low * unit / sizes, high * unit / sizes
    return penalty


def random_problem(seed, kinds=(*CONVEX, "L0"), sizes=(8, 200), penalised=0.25):
    """A problem, and the names of its hazards."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(kinds)
    n = int(np.exp(rng.uniform(*np.log(sizes)))) if kind != "L0" else int(rng.integers(8, 19))
    p = int(rng.integers(1, min(n // 2, 4 if kind == "L0" else 9) + 1))
    X, y, weights, unit, hazards = random_data(rng, n, p)
    if kind == "L0":
        rows = n if weights is None else np.count_nonzero(weights)
        return cr.L0(X, y, int(rng.integers(0, min((rows - p) // 2, 5) + 1)), weights), hazards
    threshold = unit * 10 ** rng.uniform(-3, 1) if rng.random() < 0.8 else None
    options = {
        "LAD": {},
        "Quantile": {"tau": rng.choice([0.02, 0.1, 0.25, 0.5, 0.75, 0.95])},
        "Huber": {"threshold": threshold},
        "BPDN": {"lam": threshold},
    }[kind]
    if rng.random() < penalised:
        penalty = random_penalty(rng, X, unit)
        if kind in ("Huber", "BPDN"):  # the loss is in units of threshold times residual
            slope = threshold or unit
            penalty |= {name: penalty[name] * slope for name in ("l1", "l2") if name in penalty}
        options |= penalty
        hazards += list(penalty)
    return getattr(cr, kind)(X, y, weights=weights, **options), hazards


def offset_design(rng, n):
    """Columns that cancel almost wholly, a signal that needs all of them, and the hazard's name."""
    k, ones = np.arange(float(n)), np.ones(n)
    name = OFFSETS[rng.integers(len(OFFSETS))]
    if name == "microsecond clock":
        return np.column_stack([ones, 1.798e15 + k * 10 ** rng.integers(5)]), 2 * k, name
    if name == "Unix parabola":
        t = 1.7e9 + np.round(k * 10 ** rng.uniform(1, 6))
        return np.column_stack([ones, t, t * t]), 20 * (2 * k / n - 1) ** 2, name
    if name == "calendar years":
        years = 1990 + k * rng.integers(1, 4)
        return np.vander(years, rng.integers(3, 7), increasing=True), 9 * np.sin(5 * k / n), name
    start, lasting = np.round((1.7e9 + rng.uniform(0, 1e6, n)) * 1000), rng.integers(1, 100, n)
    return np.column_stack([ones, start, start + lasting]), lasting / 10, name


def small_problem(rng):
    """A problem that exact arithmetic can solve, its response's unit, and its hazards."""
    kind = rng.choice([*CONVEX, "L0"])
    n, layout = int(rng.integers(8, 12 if kind == "L0" else 19)), rng.random()
    X, y, weights, unit, hazards = random_data(rng, n, int(rng.integers(1, 5)))
    if layout < 0.3:
        X, signal, name = offset_design(rng, n)
        y = signal + rng.normal(size=n) + 50 * rng.normal(size=n) * (rng.random(n) < 0.15)
        y, hazards = y * unit, [name, *(["weights"] if weights is not None else [])]
        weights = None if weights is None else np.maximum(weights, 1e-3)
    elif layout < 0.55 and kind != "L0":
        n = int(rng.integers(2, 8))
        X = np.eye(n) if rng.random() < 0.7 else rng.normal(size=(n, n))
        y, weights, hazards = y[:n], None, ["p = N", *hazards]
    if kind == "L0":
        spare = (len(y) if weights is None else np.count_nonzero(weights)) - X.shape[1]
        return cr.L0(X, y, int(rng.integers(0, min(spare // 2, 3) + 1)), weights), unit, hazards
    parameter = [
        rng.choice([0.1, 0.5, 0.8]) if kind == "Quantile" else unit * 10 ** rng.uniform(-2, 1)
    ]
    penalty = random_penalty(rng, X, unit) if rng.random() < 0.3 else {}
    if kind in ("Huber", "BPDN"):
        penalty |= {name: penalty[name] * parameter[0] for name in ("l1", "l2") if name in penalty}
    problem = getattr(cr, kind)(X, y, *parameter[kind == "LAD" :], weights=weights, **penalty)
    return problem, unit, [*hazards, *penalty]


def random_side(rng, problem, unit):
    """Side conditions as rows (x, y, low, high, softness), and as the options of `solve`."""
    X, (n, p) = problem.X, problem.X.shape
    sizes = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.abs(X[0]) + (X[0] == 0))
    sizes = 2.0 ** np.round(np.log2(sizes / unit))  # so that the rows are exact
    slope = unit * getattr(problem, "threshold", getattr(problem, "lam", 1.0))
    rows, costs, conditions = [], [], []
    if p > 1 and rng.random() < 0.6:
        D = np.diff(np.diag(sizes), min(rng.integers(1, 3), p - 1), axis=0)
        lam = slope * 10 ** rng.uniform(-1, 2)
        if rng.random() < 0.75:
            rows += [(d, 0, -lam, lam, 0) for d in D]
            costs.append(lambda c: lam * cp.norm1(D @ c))
        else:
            rows += [(d, 0, -np.inf, np.inf, 1 / lam) for d in D]
            costs.append(lambda c: lam / 2 * cp.sum_squares(D @ c))
    if rng.random() < 0.15:
        tilt = sizes * rng.normal(size=p) * slope * n * 10 ** rng.uniform(-2, 0.5)
        rows.append((tilt, 0, -1, -1, 0))
        costs.append(lambda c: tilt @ c)
    if rng.random() < 0.5 or not costs:
        G = sizes * rng.integers(-2, 3, (rng.integers(1, 5), p))
        h, equal = np.round(3 * rng.normal(size=len(G))), rng.random(len(G)) < 0.25
        rows += [
            (g, v, -np.inf, np.inf if e else 0, 0) for g, v, e in zip(G, h, equal, strict=True)
        ]
        conditions = list(zip(G, h, equal, strict=True))
    return rows, {
        "penalty": lambda c: sum(cost(c) for cost in costs),
        "constraints": lambda c: [g @ c == v if e else g @ c <= v for g, v, e in conditions],
    }
