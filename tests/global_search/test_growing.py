import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2 import Status

XOR = jo.problems.xor(hidden=5)
KEYS = jax.random.split(jax.random.key(0), 10_000)


@pytest.fixture(scope="module")
def grow_xor():
  def trial(key, target, budget):
    return jo.grow(XOR.loss, XOR.init(key), target=target, max_evaluations=budget)

  solve = jax.jit(jax.vmap(trial, (0, None, None)))
  return lambda target=XOR.target, budget=20_000: jax.device_get(solve(KEYS, target, budget))


def test_ten_thousand_growing_runs_solve_xor_in_one_call(grow_xor):
  runs = grow_xor()
  assert jo.summarise(runs).success_rate >= 0.99
  assert np.all(runs.units[runs.success] >= 2)  # One unit cannot represent XOR.
  np.testing.assert_allclose(jax.vmap(XOR.loss)(runs.params), runs.value, rtol=1e-6)
  np.testing.assert_array_equal(np.nanmin(runs.values, axis=1), runs.value)
  np.testing.assert_array_equal(np.nanargmin(runs.values[:, 1:], axis=1) + 1, runs.units)
  np.testing.assert_array_equal(runs.spent.sum(axis=1), runs.evaluations)
  np.testing.assert_array_equal(np.isnan(runs.values[:, 1:]), runs.spent[:, 1:] == 0)
  np.testing.assert_array_equal(
    runs.params[1].weights[..., 0] != 0, np.arange(5) < runs.units[:, None]
  )


def test_the_budget_covers_all_sizes_together(grow_xor):
  runs = grow_xor(budget=90)
  assert runs.evaluations.max() == 90 and runs.success.any()
  assert np.all(runs.status[~runs.success] == Status.BUDGET_SPENT)


def test_units_join_with_their_drawn_weights_and_old_weights_are_kept():
  seen, start = [], XOR.init(KEYS[0])

  def loss(params):
    jax.debug.callback(seen.append, params, ordered=True)
    return XOR.loss(params), params[1].biases

  run = jo.grow(loss, start, evaluations_per_size=10, max_evaluations=20, has_aux=True)
  jax.effects_barrier()
  assert len(seen) == run.evaluations == 20
  chex.assert_trees_all_equal(run.aux, run.params[1].biases)
  unit = lambda p, k: np.r_[p[0].weights[:, k], p[0].biases[k], p[1].weights[k]]
  np.testing.assert_array_equal(unit(seen[0], 0), unit(start, 0))
  np.testing.assert_array_equal(unit(seen[10], 1), unit(start, 1))
  assert not any(unit(params, 1).any() for params in seen[:10])
  trained = min(seen[:10], key=XOR.loss)
  np.testing.assert_array_equal(unit(seen[10], 0), unit(trained, 0))
  np.testing.assert_allclose(run.values[:2], [XOR.loss(seen[0]), XOR.loss(trained)])


def test_growth_stops_when_units_bring_nothing_at_any_scale_or_offset():
  """A polynomial gains a degree with each size, and the data are a parabola plus noise."""
  x = np.linspace(-1, 1, 9)
  basis = np.linalg.qr(np.vander(x, increasing=True))[0]
  y = basis[:, :3].sum(axis=1) + 0.3 * basis[:, 8]

  def trial(scale, offset, patience):
    loss = lambda w: scale * jnp.sum((basis[:, :7] @ w - y) ** 2) + offset
    return jo.grow(loss, np.full(7, 0.5), joins=np.arange(1, 8), patience=patience)

  settings = np.array([[1, 0, 1], [1e-12, 0, 1], [1, 1e8, 1], [1, -50, 2], [np.nan, 0, 2]]).T
  runs = jax.jit(jax.vmap(trial))(*settings)
  assert np.count_nonzero(runs.spent, axis=1).tolist() == [4, 4, 4, 5, 1]
  assert runs.status.tolist() == [Status.CONVERGED] * 4 + [Status.NON_FINITE]
  np.testing.assert_allclose(runs.params[:4], [[1, 1, 1, 0, 0, 0, 0]] * 4, atol=1e-6)


@pytest.mark.parametrize("method", [jo.levenberg_marquardt(), jo.powell_cg()])
def test_other_methods_grow_two_hidden_layers_in_float32(method):
  network = jo.Network((2, 4, 3, 1), jnp.tanh)
  problem = jo.problems.regression(network, [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])

  def trial(key):
    start = network.init(key, jnp.float32)
    return jo.grow(problem.residuals, start, method=method, target=problem.target, residuals=True)

  runs = jax.jit(jax.vmap(trial))(KEYS[:100])
  chex.assert_type([runs.value, runs.values], jnp.float32)
  assert runs.success.mean() > 0.9


@pytest.mark.parametrize(
  "settings, message",
  [
    ({"params": np.ones(3)}, "joins="),
    ({"params": jo.Network((2, 1)).init(KEYS[0])}, "hidden layer"),
    ({"params": np.ones(3), "joins": np.arange(3)}, "integers from 1"),
    ({"method": jo.levenberg_marquardt()}, "residuals=True"),
    ({"method": jo.lsfl}, "Call it"),
    ({"patience": 0}, "patience"),
    ({"evaluations_per_size": 0}, "evaluations_per_size"),
    ({"engine": "fast"}, "Unknown engine"),
  ],
)
def test_bad_arguments_are_named(settings, message):
  with pytest.raises((TypeError, ValueError), match=message):
    jo.grow(XOR.loss, **{"params": XOR.init(KEYS[0]), **settings})
