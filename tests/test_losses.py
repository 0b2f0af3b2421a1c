"""The losses against their definitions, and the tuning constants derived again."""

import numpy as np
import pytest
from scipy import integrate, optimize
from support.loss_definitions import PSI

import cvx_robust as cr
from cvx_robust import losses
from cvx_robust.problems.scales import BISQUARE_C

U = np.linspace(-12, 12, 481) + 0.0123


def expectation(function, c):
    knots = [k * c for k in (1, 7 / 3, np.pi, 16 / 3) if k * c < 9]
    return (
        2
        * integrate.quad(
            lambda u: function(u) * np.exp(-u * u / 2) / np.sqrt(2 * np.pi), 0, 9, points=knots
        )[0]
    )


def efficiency(name, c):
    slope = expectation(lambda u: u * PSI[name](u, c), c)
    return slope**2 / expectation(lambda u: PSI[name](u, c) ** 2, c)


@pytest.mark.parametrize("name", losses.NAMES)
def test_formulas_agree_with_each_other_and_the_definition(name):
    loss, h = losses.get(name), 1e-6
    assert loss.psi(U) == pytest.approx(PSI[name](U, loss.c), abs=1e-13)
    assert (loss.rho(U + h) - loss.rho(U - h)) / (2 * h) == pytest.approx(loss.psi(U), abs=1e-7)
    slope = (loss.psi(U + h) - loss.psi(U - h)) / (2 * h)
    assert slope == pytest.approx(loss.psi_prime(U), abs=1e-7)
    assert loss.rho(0.0) == 0
    assert np.abs(np.diff(loss.rho(U))).max() <= 0.0501 * np.abs(loss.psi(U)).max()  # no jumps
    assert loss.convex == (slope.min() > -1e-8)


@pytest.mark.parametrize("name", losses.NAMES)
def test_extreme_residuals_give_finite_values(name):
    loss, u = losses.get(name), np.array([0.0, 1e-300, 1e30, -1e100])
    for term in (loss.rho, loss.psi, loss.weight, loss.psi_prime):
        assert np.isfinite(term(u)).all()


@pytest.mark.parametrize("name", [name for name in losses.NAMES if name != "l1"])
def test_constants_give_their_efficiency(name):
    c = losses.get(name).c
    derived = optimize.brentq(lambda c: efficiency(name, c) - 0.95, 0.9 * c, 1.1 * c, xtol=1e-7)
    assert c == pytest.approx(derived, rel=2e-5)
    assert efficiency(name, losses.get(name, efficiency=0.85).c) == pytest.approx(0.85, abs=1e-5)


def test_l1_efficiency_and_the_breakdown_constant():
    assert losses.get("l1").efficiency() == pytest.approx(2 / np.pi, abs=1e-6)
    half = expectation(lambda u: 1 - max(1 - (u / BISQUARE_C) ** 2, 0) ** 3, BISQUARE_C)
    assert half == pytest.approx(0.5, abs=1e-5)


def test_hampel_takes_three_knots():
    assert losses.get("hampel", c=(2, 4, 8)).psi([1, 3, 6, 9]) == pytest.approx([1, 2, 1, 0])


@pytest.mark.parametrize(
    ("name", "rho", "psi"),
    [
        ("cauchy", lambda t: np.log1p(t * t) / 2, lambda t: t / (1 + t * t)),
        ("fair", lambda t: abs(t) - np.log1p(abs(t)), lambda t: t / (1 + abs(t))),
    ],
)
def test_a_custom_loss_fits_as_the_built_in_one(name, rho, psi):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(60, 2)), random.standard_t(2, size=60)
    own = cr.fit(X, y, "m", loss=losses.custom(rho, psi), efficiency=0.9)
    built_in = cr.fit(X, y, "m", loss=name, efficiency=0.9)
    assert own.coef == pytest.approx(built_in.coef, abs=1e-7)
    assert own.stderr == pytest.approx(built_in.stderr, rel=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: losses.get("hubert"), "geman-mcclure"),
        (lambda: losses.get("huber", c=-1), "c"),
        (lambda: losses.get("huber", c=1, efficiency=0.9), "not both"),
        (lambda: losses.get("huber", efficiency=0.5), "efficiencies from"),
        (lambda: losses.get("lp", c=3), "from 1 to 2"),
        (lambda: losses.get("hampel", c=(3, 2, 1)), "increasing"),
        (lambda: losses.custom(np.square, np.tanh), "derivative"),
        (lambda: losses.custom(lambda t: t**4 / 4, lambda t: t**3), "grow"),
    ],
)
def test_bad_losses_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
