import jax
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2 import approximation as ap

DOMAIN = np.linspace(-1, 1, 41)


def test_a_straight_line_has_the_errors_that_linear_regression_predicts():
  # So small a rate leaves the method at its random start; the continuation has to do the rest.
  stay = jo.backprop(1e-9, 0)
  options = {"noise": 0.5, "draws": 200, "restarts": 2, "method": stay, "max_evaluations": 30}
  line = jo.Network((1, 1))
  errors = jax.jit(lambda k: ap.three_errors(k, line, lambda x: x**2, DOMAIN, (20, 80), **options))(
    jax.random.key(0)
  )
  np.testing.assert_allclose(errors.representation, np.var(DOMAIN**2), rtol=1e-8)
  # Each of the two weights costs about the unexplained variance over the number of samples.
  expected = 2 * (0.5**2 + np.var(DOMAIN**2)) / np.array([20, 80])
  np.testing.assert_allclose(np.mean(errors.generalisation, axis=1), expected, rtol=0.3)
  # A uniform random slope and bias miss the best line, y = mean(x^2), by this much on average.
  missed = np.mean(DOMAIN**2) / 3 + 1 / 3 + np.mean(DOMAIN**2) ** 2
  np.testing.assert_allclose(np.mean(errors.optimisation[1]), missed, rtol=0.2)


def test_the_network_must_match_the_function():
  with pytest.raises(ValueError, match="maps 1 inputs"):
    ap.three_errors(jax.random.key(0), jo.Network((2, 1)), lambda x: x, DOMAIN, (5,))
