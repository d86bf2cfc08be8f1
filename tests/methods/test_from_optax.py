import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt2 as jo

STEPS = 12
START = {"bias": np.array([0.5, -1.5]), "kernel": np.array([[1.0, 2], [-3, 0.25]])}


def loss(params):
  return jnp.sum((params["kernel"] @ params["bias"] - 1) ** 2) + jnp.sum(params["kernel"] ** 2)


OPTIMISERS = {
  "needs_params_and_a_mask": optax.adamw(
    0.01, weight_decay=0.5, mask={"bias": False, "kernel": True}
  ),
  "mask_by_rank": optax.adamw(
    0.01, weight_decay=0.5, mask=lambda tree: jax.tree.map(lambda x: x.ndim > 1, tree)
  ),
  "norm_of_each_leaf": optax.lamb(0.01),
  "needs_value": optax.polyak_sgd(0.01),
  "takes_no_keywords": optax.GradientTransformation(
    lambda params: (), lambda grads, state, params: (jax.tree.map(lambda g: -g / 99, grads), state)
  ),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_follows_the_path_of_a_plain_optax_loop(name):
  optimiser = optax.with_extra_args_support(OPTIMISERS[name])

  def step(carry, _):
    params, state = carry
    value, grad = jax.value_and_grad(loss)(params)
    updates, state = optimiser.update(grad, state, params, value=value)
    return (optax.apply_updates(params, updates), state), None

  (expected, _), _ = jax.lax.scan(step, (START, optimiser.init(START)), length=STEPS)
  method = jo.from_optax(OPTIMISERS[name])
  result = jo.minimise(loss, START, method=method, max_evaluations=STEPS + 1)
  chex.assert_trees_all_close(result.params, expected, rtol=1e-12)
  assert result.iterations == STEPS


def test_a_warm_up_from_zero_is_not_a_stall():
  method = jo.from_optax(optax.adam(optax.linear_schedule(0, 1e-3, 5000)))
  result = jo.minimise(loss, jax.tree.map(np.float32, START), method=method, target=1.0)
  assert result.success
  chex.assert_type(result.value, np.float32)


def test_rates_sweep_under_vmap_within_bounds():
  def trial(rate):
    method = jo.from_optax(optax.sgd(rate))
    return jo.minimise(lambda x: x @ x, np.array([1.0, 2]), method=method, bounds=([0.5, -9], 9))

  results = jax.jit(jax.vmap(trial))(np.array([0.01, 0.1, 2]))
  np.testing.assert_array_equal(results.success, [True, True, False])
  np.testing.assert_allclose(results.params[:2], [[0.5, 0]] * 2, atol=1e-6)
  assert results.evaluations[0] > 5 * results.evaluations[1]


def test_refuses_what_it_cannot_run():
  with pytest.raises(ValueError, match="could not be counted"):
    jo.minimise(loss, START, method=jo.from_optax(optax.lbfgs()))
  with pytest.raises(TypeError, match="such as optax.adam"):
    jo.from_optax(optax.adam)
