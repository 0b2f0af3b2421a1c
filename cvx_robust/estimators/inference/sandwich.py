import math
from typing import TYPE_CHECKING, Any, NamedTuple
from functools import partial

import numpy as np

from cvx_robust import rounding
from cvx_robust.arrays import Floats, Matrix
from cvx_robust.estimators.inference.sums import (
    TIED_QUANTILE,
    Covariance,
    NoCovariance,
    Sums,
    hall_sheather,
    inverse_of,
    is_positive,
)
from cvx_robust.kernels import loss_formulas

P = dict(k=3.0, kq=2.0, band=1.5, a=0.0, b=0.0, cv=2.0, hc=1.0, pw=3, m=1.0, qa=0.0, qs=1.0, cvq=1.0, rej=0.0, add=0, bend=1, hcap=4, hl=0, ka=0, kmax=2, side=.8, reach=3, least=1.5, far=12, ow=1, oo=1, base=1.0)

def sandwich(fit, sums):
    if fit.score.covariance == "quantile":
        return _quantile(fit, sums)
    score, loss, n, p = fit.score, fit.score.loss, sums.n, sums.rank
    spread = 1.0 if score.spread is None else score.spread
    prior = 1.0 if score.prior is None else score.prior
    u, levels = fit.standardized / spread, fit.row_noise / fit.scale
    weights = fit.weights if fit.method != "ols" else u * 0 + 1
    psi = sums.each(loss.psi, u) * spread
    half = P["band"] * n ** (-1 / 3) * levels + u * 0
    if not loss.convex:
        half = np.minimum(half, loss.c / 2)
    own = (sums.each(loss.psi, u + half) - sums.each(loss.psi, u - half)) / (2 * half)
    own = np.where(abs(u) < 1e6, own, 0.0) * prior if fit.method != "ols" else weights
    out = sums.leverage(inverse_of(sums.grams(weights)[0]), u * 0 + sums.again)
    h = np.minimum(out * weights, 1)
    mean, mean_w, sq = sums.means(own, weights, own**2)
    pooled = weights * max(mean / mean_w, 0.1)
    trust = (1 - h) / (1 - h + P["k"] * h)
    slope = trust * own + (1 - trust) * pooled
    bread = sums.grams(slope)[0]
    if not is_positive(bread):
        bread = sums.grams(pooled)[0]
    inverse = inverse_of(bread)
    kept = sums.means(weights / prior)[0]
    hbar = sums.means(h * weights)[0] / mean_w
    free = np.maximum(1 - h, 1e-8)
    squares = psi**2 / free * np.clip((1 - hbar) / free, 0, P["hcap"]) ** P["hc"]
    shape = weights / prior * levels**2 * weights / prior
    typical = shape * sums.means(psi**2)[0] / sums.means(shape * free)[0]
    alone = h ** P["pw"]
    squares = (1 - alone) * squares + alone * typical
    if not loss.convex:
        out = np.minimum(out, 1e6)
        t = np.minimum(abs(u) / levels / np.sqrt(1 + out), 1e6)
        plaus = np.maximum(1 - (t / P["far"])**2, 0)**2
        squares = squares + P["rej"] * (1 - weights)**2 * plaus * (t * levels)**2 * (out / (1 + out))**P["ow"] / (1 + out)**P["oo"]
    meat = sums.grams(squares * prior**2 * sums.again)[0]
    cv = max(sq / mean**2 - 1, 0) if mean > 0 else 1.0
    noise = sums.means((own - pooled) ** 2)[0] / max(mean, 0.1) ** 2
    conc = sums.concentration(inverse, shape * prior**2 * sums.again * (1 + P["hl"] * np.minimum(out / max(hbar, 1e-9), 10)), P["base"]*(1 - alone) ** 2 + P["cv"] * noise * trust**2)
    rest = n * sums.means(~fit.rejected * 1.0)[0] - p if not loss.convex else n - p
    rest = max(rest, 1)
    dof = 1 / np.maximum(conc + p / n / rest, 1 / rest)
    K = min(max(n * mean - p * mean / mean_w, 1) / max(n * mean - p, 1), P["kmax"]) if mean < mean_w else 1
    factor = K ** P["ka"] + P["a"] * p / n + P["b"] * (p / n) ** 2
    return Covariance(fit.scale**2 * factor * inverse @ meat @ inverse, dof, rest, "x")


def _quantile(fit, sums):
    tau, rows, n, p = fit.score.tau, sums.rows, sums.n, sums.rank
    levels = fit.row_noise / fit.scale if fit.scale else 1.0
    z = fit.scaled_residuals / levels
    on = abs(fit.scaled_residuals) <= 16 * fit.rounding + 1e-9 * fit.scale
    zeros, below = (n * m for m in sums.means(on * 1.0, (z < 0) * ~on * 1.0))
    m = max(hall_sheather(tau, n) * (n - p) * P["qs"], P["least"])
    above = n - zeros - below
    down, up = min(m, below * P["side"]), min(m, above * P["side"])
    down, up = math.ceil(2 * down) / 2, math.ceil(2 * up) / 2
    low = rows.quantile(z, (below - down + 0.5) / n, rows.mean_weight) if down else 0.0
    high = rows.quantile(z, (below + zeros + up - 0.5) / n, rows.mean_weight) if up else 0.0
    if not high - low > fit.rounding:
        raise NoCovariance(TIED_QUANTILE)
    if down and up:
        reach = P["reach"] * max(min(high / up, -low / down) * max(up, down), fit.scale)
        high, low = min(high, reach), max(low, -reach)
    inside = down + up + max(zeros - p, 0)
    from statistics import NormalDist
    nd = NormalDist()
    u_, d_ = min(up / (n - p), .8 * (1 - tau)), min(down / (n - p), .8 * tau)
    bend = nd.pdf(nd.inv_cdf(tau)) * (nd.inv_cdf(tau + u_) - nd.inv_cdf(tau - d_)) / (u_ + d_) if u_ + d_ else 1
    density = (inside + P["add"]) / (n - p) / (high - low) * bend ** P["bend"]
    width = max(high, -low) * 1.2
    own = sums.each(lambda t: 1 - np.minimum(t * t, 1.0), z / width)
    free = ~on * 1.0
    mean = sums.means(own * free)[0] / sums.means(free)[0]
    own = np.where(on, 1.0, own / mean)
    h = sums.leverage(inverse_of(sums.grams(1.0)[0]), own * 0 + sums.again)
    share = inside / (n - p)
    trust = share / (share + P["kq"] * h)
    slope = (trust * own + 1 - trust) * density / levels
    score = fit.score
    say = (1.0 if score.prior is None else score.prior) * (1.0 if score.spread is None else score.spread)
    bread, meat = sums.grams(slope * say, tau * (1 - tau) * sums.again * say**2)
    inverse = inverse_of(bread)
    noise = sums.means((own - 1) ** 2)[0]
    conc = sums.concentration(inverse, own * 0 + sums.again * say**2, 2 * noise * trust**2)
    dof = 1 / (P["cvq"] * conc + P["m"] / inside)
    factor = (1 - p / n) ** P["qa"]
    return Covariance(factor * inverse @ meat @ inverse, dof, n - p, "x")
