import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt2 as jo

START = np.array([-1.2, 1.0])


def rosenbrock(x):
  return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


def test_is_the_first_method_and_then_the_second_from_its_best_point():
  adam, second = jo.from_optax(optax.adam(0.3)), jo.lbfgs()
  solve = lambda start, method, budget: jo.minimise(
    rosenbrock, start, method=method, max_evaluations=budget, history=range(1, 31)
  )
  first = solve(START, adam, 10)
  assert first.history[9] == first.history[8]  # So its last point is not its best.
  rest = solve(first.params, second, 21)  # Its first evaluation is one that the sequence saves.
  both = solve(START, jo.sequence(adam, second, after=10), 30)
  np.testing.assert_allclose(both.history, np.r_[first.history[:10], rest.history[1:21]], rtol=1e-9)


def test_the_second_takes_over_early_from_a_method_that_diverges_stalls_or_gets_low_enough():
  def trial(rate, below):
    method = jo.sequence(jo.backprop(rate, 0), jo.lbfgs(), after=10_000, below=below)
    return jo.minimise(rosenbrock, START, method=method, target=1e-12)

  rates = np.array([10, 1e-13, 1e-30, 1e-3, 1e-3])
  results = jax.jit(jax.vmap(trial))(rates, np.array([0, 0, 0, 4, 0.0]))
  assert np.all(results.success)
  assert np.all(results.evaluations[:4] < 300) and results.evaluations[4] > 10_000


def test_hybrid_beats_cg_on_xor_at_any_scale_of_the_loss():
  xor, keys = jo.problems.xor(), jax.random.split(jax.random.key(0), 1000)

  def trial(key, scale, after):
    loss, method = lambda w: scale * xor.loss(w), jo.hybrid(after)
    return jo.minimise(loss, xor.init(key), method=method, target=scale * xor.target)

  run = jax.jit(jax.vmap(trial, (0, None, None)))
  cg, hybrid, scaled = run(keys, 1.0, 1), run(keys, 1.0, 300), run(keys, 2.0**-40, 300)
  assert jnp.mean(hybrid.success) > jnp.mean(cg.success) + 0.02
  np.testing.assert_array_equal(scaled.evaluations, hybrid.evaluations)


def test_bad_stages_are_named():
  with pytest.raises(TypeError, match="must be a Method"):
    jo.sequence(optax.adam(0.1), jo.bfgs())
  with pytest.raises(ValueError, match="after"):
    jo.sequence(jo.backprop(), jo.bfgs(), after=0)
