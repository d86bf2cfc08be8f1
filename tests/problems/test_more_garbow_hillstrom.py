import jax
import numpy as np
import pytest
import scipy.optimize

from jaxopt2.problems import MGH


@pytest.mark.parametrize("name", MGH)
def test_minpack_finds_a_published_minimum(name):
  problem = MGH[name]
  tight = {"ftol": 1e-12, "xtol": 1e-12, "gtol": 1e-12, "max_nfev": 10_000}
  fit = scipy.optimize.least_squares(
    jax.jit(problem.residuals), problem.start, method="lm", **tight
  )
  assert np.any(np.isclose(2 * fit.cost, problem.minima, rtol=1e-5, atol=1e-15))
  assert jax.eval_shape(problem.loss, np.float32(problem.start)).dtype == np.float32
