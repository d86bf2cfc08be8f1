"""Levenberg-Marquardt on the contract's hard inputs, in residual form, and on the paper's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2 import Status
from jaxopt2.methods.marquardt import solve_in_box


def rosenbrock(x, scale=1.0, constant=0.0):
  return jnp.append(scale * jnp.stack([10 * (x[1] - x[0] ** 2), 1 - x[0]]), constant)


def padded(residuals):
  return lambda x: jnp.pad(residuals(x), (0, 1))


NON_FINITE = [
  (rosenbrock, (np.nan, 1)),
  (padded(jnp.tanh), (np.inf, 1)),
  (padded(jnp.log), (-1, 1)),
  (padded(lambda x: jnp.sqrt(x) - 1), (0, 1)),
]
AT_ONCE = [(rosenbrock, (1, 1)), (padded(jnp.ones_like), (1, 2))]
REACH_ONES = [
  (rosenbrock, (-1.2, 1)),
  (rosenbrock, (0, 0)),
  (lambda x: rosenbrock(x, 1e-6), (-1.2, 1)),
  (lambda x: rosenbrock(x, 1e6), (-1.2, 1)),
  (lambda x: rosenbrock(x, constant=1e4), (-1.2, 1)),
  (padded(lambda x: jnp.log(2 * x - 1)), (10, 50)),  # Steps into NaN.
  (padded(lambda x: x - 1), (1e-12, 1e6)),
  (padded(lambda x: jnp.abs(x - 1)), (2.3, 0.3)),
  (padded(lambda x: (x - 1) ** 2), (2.3, 0.3)),  # The Jacobian vanishes at the minimum.
]
KINK = (padded(lambda x: jnp.sqrt(jnp.abs(x) + 1e-20)), (1.3, -0.7))
NO_MINIMUM = (padded(lambda x: 1 / jnp.log(x)), (2, 3))


@pytest.mark.parametrize(
  "dtype, engine", [("float32", "fused"), ("float64", "fused"), ("float32", "pool")]
)
def test_hard_inputs(dtype, engine):
  functions, starts = zip(*NON_FINITE, *AT_ONCE, *REACH_ONES, KINK, NO_MINIMUM, strict=True)
  fit = lambda x, i: jo.least_squares(lambda x: jax.lax.switch(i, functions, x), x, engine=engine)
  r = jax.device_get(jax.jit(jax.vmap(fit))(np.array(starts, dtype), np.arange(len(starts))))
  np.testing.assert_array_equal(r.status[:6], [Status.NON_FINITE] * 4 + [Status.CONVERGED] * 2)
  np.testing.assert_array_equal(r.evaluations[:6], 1)
  np.testing.assert_array_equal(r.status[6:-2], Status.CONVERGED)
  np.testing.assert_allclose(r.params[6:-2], 1, atol={"float32": 1e-3, "float64": 1e-8}[dtype])
  assert r.value[-2] < 1e-4
  assert not r.success[-1] and np.all(np.isfinite(r.params[-1]))
  assert r.evaluations.max() < 1000


@pytest.mark.parametrize(
  "name, trials, rate", [("xor", 4000, 0.97), ("sincos", 200, 0.995), ("tan", 1000, 0.995)]
)
def test_success_on_the_papers_problems(name, trials, rate):
  problem = jo.problems.PROBLEMS[name]()
  trial = lambda key: jo.least_squares(problem.residuals, problem.init(key), target=problem.target)
  results = jax.jit(jax.vmap(trial))(jax.random.split(jax.random.key(0), trials))
  assert np.mean(results.success) >= rate


def test_the_step_in_a_box_goes_downhill_and_is_optimal_along_free_entries():
  rng = np.random.default_rng(0)
  roots, grads = rng.normal(size=(100, 6, 5)) + 1, rng.normal(size=(100, 5))
  low, high = -rng.uniform(0, 0.3, 5) * [0, 0, 1, 1, 1], rng.uniform(0, 0.3, 5)
  matrices, free = roots.mT @ roots, (low < 0) | (grads < 0)
  steps, left_free = jax.vmap(solve_in_box, (0, 0, 0, None, None))(matrices, grads, free, low, high)
  slopes = grads + np.einsum("bij,bj->bi", matrices, steps)
  assert np.all((low <= steps) & (steps <= high))
  assert np.all(np.sum(steps * (grads + slopes), axis=1) < 0)
  np.testing.assert_allclose(slopes[np.asarray(left_free)], 0, atol=1e-12)
