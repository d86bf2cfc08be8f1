import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jaxopt2 as jo
from jaxopt2.engines.fused import native

START = {"x": np.array([-1.2, 0.5]), "y": np.array(1.0)}
ONES = jax.tree.map(np.ones_like, START)


def loss(params, centre=1.0):
  (a, b), y = params["x"], params["y"]
  return 100 * (y - a**2) ** 2 + (centre - a) ** 2 + (b - y) ** 2


def run(optimiser, params, fun=loss, steps=200, **keywords):
  """The loop that optax documents for its L-BFGS."""
  value_and_grad = optax.value_and_grad_from_state(fun)

  def step(carry):
    params, state = carry
    value, grad = value_and_grad(params, state=state)
    extras = {"value": value, "grad": grad, "value_fn": fun, **keywords}
    updates, state = optimiser.update(grad, state, params, **extras)
    return optax.apply_updates(params, updates), state

  def going(carry):
    count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
    return (count == 0) | ((count < steps) & (optax.tree.norm(grad) > 1e-9))

  return lax.while_loop(going, step, (params, optimiser.init(params)))


@pytest.mark.parametrize(
  "name", [n for n, make in jo.METHODS.items() if not make().needs_curvature]
)
def test_every_gradient_method_keeps_the_states_types_and_names(name):
  start = jax.tree.map(np.float32, START)
  optimiser = jo.as_optax(jo.METHODS[name]())
  assert isinstance(optimiser, optax.GradientTransformationExtraArgs)
  with jax.numpy_dtype_promotion("strict"):
    params, state = jax.eval_shape(lambda p: run(optimiser, p), start)
  chex.assert_trees_all_equal_shapes_and_dtypes(params, start, optax.tree.get(state, "grad"))
  chex.assert_trees_all_equal_shapes_and_dtypes(state, optimiser.init(start))


@pytest.mark.parametrize("name", ["lbfgs", "powell_cg", "davidon", "scaled_cg"])
def test_takes_the_steps_that_minimise_takes(name):
  method = jo.METHODS[name]()
  expected = jo.minimise(loss, START, method=method, target=2.0)
  params, state = run(jo.as_optax(method), START, steps=expected.iterations)
  chex.assert_trees_all_close(params, expected.params, rtol=1e-4)
  chex.assert_trees_all_close((state.value, state.grad), jax.value_and_grad(loss)(params))


def test_stands_in_for_optax_lbfgs_under_vmap_and_reports_failure_as_data():
  starts = {"x": np.array([[-1.2, 0.5], [1, 1], [np.nan, 0]]), "y": np.ones(3)}
  params, state = jax.vmap(lambda start: run(jo.as_optax(jo.lbfgs()), start))(starts)
  np.testing.assert_allclose(params["x"][:2], 1, atol=1e-8)
  np.testing.assert_array_equal(state.status, [0, jo.Status.STALLED, jo.Status.NON_FINITE])
  np.testing.assert_array_equal(state.count[1:], 1)
  assert params["y"][2] == 1


def test_counts_its_calls_and_passes_on_only_the_keywords_of_the_loss():
  calls = []

  def counted(params, centre):
    jax.debug.callback(lambda: calls.append(1))
    return loss(params, centre)

  optimiser = jo.as_optax(jo.bfgs())
  value, grad = jax.value_and_grad(loss)(START, 3.0)
  extras = {"value": value, "grad": grad, "value_fn": counted, "centre": 3.0, "for_another": 1}
  updates, state = optimiser.update(grad, optimiser.init(START), START, **extras)
  jax.effects_barrier()
  assert optax.tree.get(state, "info").num_linesearch_steps == len(calls) > 0
  np.testing.assert_allclose(state.value, loss(optax.apply_updates(START, updates), 3.0))
  assert state.value < value and 0 < state.learning_rate < 1  # The first trial overshoots.


def test_in_a_chain_zeroed_updates_freeze_and_a_shortened_step_is_noticed():
  freeze = optax.masked(optax.set_to_zero(), {"x": False, "y": True})
  start = {"x": np.array([1.5, 0.5]), "y": np.array(4.0)}
  chained = optax.chain(optax.clip_by_global_norm(1.0), freeze, jo.as_optax(jo.lbfgs()))
  params, _ = run(chained, start, steps=40)
  assert params["y"] == 4
  np.testing.assert_allclose(jax.grad(loss)(params)["x"], 0, atol=1e-8)

  params, _ = run(optax.chain(jo.as_optax(jo.lbfgs()), optax.scale(0.9)), START)
  chex.assert_trees_all_close(params, ONES, atol=1e-7)


def test_follows_a_loss_that_changes_between_updates():
  optimiser = jo.as_optax(jo.lbfgs())

  def step(carry, centre):
    params, state = carry
    value, grad = jax.value_and_grad(loss)(params, centre)
    extras = {"value": value, "grad": grad, "value_fn": loss, "centre": centre}
    updates, state = optimiser.update(grad, state, params, **extras)
    return (optax.apply_updates(params, updates), state), state.value - value

  centres = np.r_[np.random.default_rng(0).normal(1, 0.1, 50), np.full(50, 2.0)]
  (params, _), changes = lax.scan(step, (START, optimiser.init(START)), centres)
  assert np.all(changes[:60] < 0)
  chex.assert_trees_all_close(params, {"x": np.array([2.0, 4]), "y": np.array(4.0)}, atol=1e-6)


@pytest.mark.parametrize("size", [300, 2000])
def test_engines_take_the_same_steps_and_leave_the_callers_state_alone(size):
  fun = lambda x: jnp.sum(jnp.cosh(x - np.linspace(0, 3, size))) + jnp.sum(jnp.diff(x) ** 2)

  def path(engine):
    optimiser, params = jo.as_optax(jo.lbfgs(), engine), jnp.zeros(size)

    @jax.jit
    def step(params, state):
      value, grad = optax.value_and_grad_from_state(fun)(params, state=state)
      updates, state = optimiser.update(grad, state, params, value=value, grad=grad, value_fn=fun)
      return params + 0.99 * updates, state

    carry = params, optimiser.init(params)
    for _ in range(12):
      old, saved = carry, jax.tree.map(np.array, carry)
      carry = step(*carry)
      chex.assert_trees_all_equal(jax.device_get(old), saved)
    return carry[0], carry[1].value, carry[1].learning_rate, carry[1].info

  chex.assert_trees_all_close(path("fused"), path("vmap"), rtol=1e-6, atol=1e-9)


def test_an_update_has_forward_derivatives():
  optimiser = jo.as_optax(jo.lbfgs())
  end = jax.jit(lambda centre: run(optimiser, START, lambda p: loss(p, centre), 3)[0]["y"])
  slope = jax.jit(jax.jacfwd(end))(1.0)
  np.testing.assert_allclose(slope, (end(1 + 1e-6) - end(1 - 1e-6)) / 2e-6, rtol=1e-4)


def one_step(params, state, optimiser):
  value, grad = jax.value_and_grad(loss)(params)
  return optimiser.update(grad, state, params, value=value, grad=grad, value_fn=loss)


def test_a_step_can_be_exported_and_its_state_donated():
  optimiser, params = jo.as_optax(jo.lbfgs()), jax.device_put(START)
  step = jax.jit(lambda *carry: one_step(*carry, optimiser), donate_argnums=1)
  exported = jax.export.export(step)(params, optimiser.init(params))
  results = [f(params, optimiser.init(params))[0] for f in (step, exported.call)]
  chex.assert_trees_all_close(*results)


def test_an_eager_step_leaves_no_kernel_behind():
  optimiser, before = jo.as_optax(jo.steepest_descent()), len(native._engines)
  updates, _ = one_step(START, optimiser.init(START), optimiser)
  assert loss(optax.apply_updates(START, updates)) < loss(START)
  assert len(native._engines) == before


def test_refuses_what_optax_cannot_feed():
  with pytest.raises(ValueError, match="needs residuals"):
    jo.as_optax(jo.levenberg_marquardt())
  with pytest.raises(TypeError, match="complex"):
    jo.as_optax(jo.lbfgs()).init(np.array([1j]))


def test_a_rescaled_method_goes_on_from_parameters_that_were_moved():
  """With parameters of one size its units are 1, so it must follow the plain method's path."""

  def path(method):
    optimiser, params = jo.as_optax(method), jnp.array([1.2, -1.0, 0.9])

    def step(carry, offset):
      params, state = carry
      loss = lambda x: offset + jnp.sum(jnp.array([1.0, 3, 9]) * jnp.cosh(x - 0.3))
      value, grad = jax.value_and_grad(loss)(params)
      updates, state = optimiser.update(grad, state, params, value=value, grad=grad, value_fn=loss)
      return (0.999 * (params + updates), state), params

    return lax.scan(step, (params, optimiser.init(params)), jnp.arange(5.0))[1]

  np.testing.assert_allclose(path(jo.rescaled(jo.bfgs())), path(jo.bfgs()), rtol=1e-9)
