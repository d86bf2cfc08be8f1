"""A method written outside the library runs on every engine."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt2 as jo


def barzilai_borwein(first_rate=0.01):
  """Gradient steps whose rate fits the last step's curvature, halved until the value falls."""

  def step_from(point, accepted, rate):
    return jo.State(point.params - rate * point.project(point.grad), point, accepted, rate)

  def update(state, point):
    s, y = point.params - state.point.params, point.grad - state.point.grad
    return jax.lax.cond(
      jo.rise(state.point, point) < 0,
      lambda: step_from(point, True, jnp.where(s @ y > 0, (s @ s) / (s @ y), 2 * state.memory)),
      lambda: step_from(state.point, False, state.memory / 2),
    )

  return jo.Method(lambda p: step_from(p, True, jnp.full_like(p.value, first_rate)), update)


@pytest.mark.parametrize("engine", ["vmap", "pool", "fused", "auto"])
def test_it_solves_each_trials_own_problem(engine):
  def trial(centre):
    loss = lambda x: jnp.sum(jnp.arange(1.0, 4) * jnp.cosh(x - centre))
    return jo.minimise(loss, np.zeros(3), method=barzilai_borwein(), engine=engine)

  centres = np.random.default_rng(0).normal(size=(70, 3))
  results = jax.jit(jax.vmap(trial))(centres)
  assert np.all(results.success) and np.max(results.evaluations) < 200
  np.testing.assert_allclose(results.params, centres, atol=1e-7)
