"""A new method needs only a class and a line in the registry."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.loss_definitions import contaminated

import cvx_robust as cr
from cvx_robust.estimators.estimates import Score
from cvx_robust.estimators.methods import METHODS
from cvx_robust.estimators.methods.base import Method
from cvx_robust.irls.linear_model import rule_of
from cvx_robust.problems import scales


@dataclass(kw_only=True)
class PlainHuber(Method):
    name = "plain"

    c: float = 1.345

    def estimate(self, data, Y):
        loss = cr.losses.get("huber", self.c)
        space = self.workspace(data, Y, resistant=False)
        batch = space.iterate(
            lambda total, dof: rule_of(loss, scales.named("mad", loss, dof)), space.least_squares()
        )
        return space.estimates(self, Score(loss), {"loss": loss}, batch)


@pytest.mark.parametrize("cov", ["sandwich", "classical"])
def test_a_new_method_gets_inference_and_verification(monkeypatch, cov):
    monkeypatch.setitem(METHODS, "plain", PlainHuber())
    X, y = contaminated(0)
    new, known = (cr.fit(X, y, method, c=2.0, cov=cov) for method in ("plain", "m"))
    assert new.options == {"c": 2.0}
    assert_allclose(new.conf_int(), known.conf_int(), rtol=1e-6)
    assert_allclose(new.bootstrap(5).coef, known.bootstrap(5).coef, rtol=1e-6)
    assert new.verify().verdict == "agree"
    assert "by 'plain'" in str(new.summary())
    with pytest.raises(ValueError, match="its options are c, max_iter"):
        cr.fit(X, y, "plain", tau=0.5)


@pytest.mark.parametrize("tau", [0.5, [0.3, 0.6]])
def test_a_warning_names_the_callers_line(tau):
    x = np.arange(30.0)
    with pytest.warns(cr.CollinearityWarning) as caught:
        cr.fit(np.c_[x, 2 * x], np.sin(x), "quantile", tau=tau)
    assert {each.filename for each in caught} == {__file__}
