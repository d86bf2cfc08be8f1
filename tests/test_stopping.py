"""No false success and no false stall, on the problems that cause them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt2 as jo
from jaxopt2 import Status
from jaxopt2.problems import MGH

T = np.linspace(0, 4, 32, dtype=np.float32)
MODELS = {  # Each with its true parameters.
  "decay": (lambda p: p[0] * jnp.exp(-p[1] * T) + p[2], (2, 1.3, 0)),
  "mixed_units": (lambda p: p[0] * jnp.exp(-T * 1e-6 / p[1]) + p[2], (2e4, 1.3e-6, 500)),
  "calendar_years": (lambda p: p[0] + p[1] * (1990 + 8 * T), (-50, 0.03, 1)),
  "redundant": (lambda p: p[0] * p[1] * jnp.exp(-p[2] * T), (2, 1.3, 0.5)),
}


def misfit(p, index, y):
  return jax.lax.switch(index, [model for model, _ in MODELS.values()], p) - y


@functools.cache
def noisy_fits():
  """Starts, model numbers and data, and the least sums of squares as found in float64."""
  rng, index = np.random.default_rng(0), np.arange(200) % len(MODELS)
  truths = np.array([true for _, true in MODELS.values()])[index]
  clean = np.asarray(jax.vmap(misfit, (0, 0, None))(truths, index, 0))
  noise = 10 ** rng.uniform(-3.5, -1.5, (200, 1)) * clean.max(1, keepdims=True)
  data = np.float32(clean + noise * rng.normal(size=clean.shape))
  best = jax.vmap(lambda p, *args: jo.least_squares(misfit, p, args=args))(truths, index, data)
  return np.float32(truths * rng.uniform(0.7, 1.3, truths.shape) + 1e-8), index, data, best.value


@pytest.mark.parametrize(
  "method, least_rate", [(None, 1), (jo.default_method(3), 0.97), (jo.bfgs(), 0.45)]
)
def test_float32_fits_succeed_exactly_where_they_are_right(method, least_rate):
  starts, index, data, least = noisy_fits()
  fit = jax.jit(jax.vmap(lambda p, *args: jo.least_squares(misfit, p, args=args, method=method)))
  cold = fit(starts, index, data)
  warm = fit(cold.params, index, data)
  for result in (cold, warm):
    excess = (
      jnp.sum(jax.vmap(misfit)(result.params.astype(float), index, data) ** 2, 1) / 2 / least - 1
    )
    assert np.all(excess[result.success] < 2e-3)
    assert np.mean(result.success[excess < 1e-5]) >= 0.97
    assert np.mean(result.success) >= least_rate
  assert np.median(warm.evaluations[cold.success]) <= 25


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_narrow_valley_is_not_a_minimum(dtype):
  meyer = MGH["meyer"]
  starts = np.array([meyer.scaled_start(factor) for factor in (1, 10, 100)], dtype)
  results = jax.vmap(lambda x: jo.minimise(meyer.loss, x, method=jo.bfgs()))(starts)
  assert np.all(results.value[results.success] < 1.01 * meyer.minima[0])


def scattered_runs(name):
  """The default method in float32, from around 1, 10 and 100 times the standard start."""
  problem = MGH[name]
  scatter = 1 + 0.1 * np.random.default_rng(0).normal(size=(3, 30, problem.start.size))
  starts = np.concatenate(scatter * [[problem.scaled_start(factor)] for factor in (1, 10, 100)])
  return jax.device_get(jax.vmap(lambda x: jo.minimise(problem.loss, x))(np.float32(starts)))


def test_a_large_parameters_rounding_does_not_excuse_a_small_ones_error():
  results = scattered_runs("brown_badly_scaled")
  assert np.mean(results.success) > 0.9
  np.testing.assert_allclose(results.params[results.success] / [1e6, 2e-6], 1, atol=2e-3)


def test_a_parameter_far_below_its_start_is_not_taken_for_zero():
  results = scattered_runs("brown_almost_linear")
  misses = np.abs(results.value[results.success, None] - [0, 1, 1.84125])  # Its local minima.
  assert np.mean(results.success) > 0.6 and np.all(misses.min(1) < 0.01)
  result = jo.minimise(lambda x: jnp.sum((1e9 * x - 3) ** 2), np.float32([1, 2]))
  assert result.success
  np.testing.assert_allclose(result.params, 3e-9, rtol=1e-3)


@pytest.mark.parametrize("name", ["meyer", "watson"])
def test_a_valley_too_narrow_for_float32_is_no_success_far_above_its_minimum(name):
  results = scattered_runs(name)
  excess = {"meyer": 1.01, "watson": 2}[name]  # Watson's minimum, 1.4e-6, is itself near rounding.
  assert np.any(results.value < excess * MGH[name].minima[0])
  on_a_plateau = results.value > 1e9  # Meyer's exponential has underflowed, and its gradient is 0.
  assert np.all(results.value[results.success & ~on_a_plateau] < excess * MGH[name].minima[0])


def test_a_badly_conditioned_fit_to_nearly_exact_data_succeeds():
  t, truth = np.linspace(0, 1.15, 24), np.array([0.1, 1, 0.9, 3, 1.5, 5])
  model = lambda p: jnp.exp(-t[:, None] * p[1::2]) @ p[::2]
  rng = np.random.default_rng(0)
  data = model(truth) + 1e-13 * rng.normal(size=(50, 24))
  fit = lambda p, y: jo.least_squares(lambda p: model(p) - y, p)
  assert jax.vmap(fit)(truth * rng.uniform(0.9, 1.1, (50, 6)), data).success.all()


def test_a_singular_minimum_at_the_origin_is_a_success():
  assert np.mean(scattered_runs("powell_singular").success) > 0.9


@jax.custom_jvp
def misleading(x):
  return x @ x


misleading.defjvp(lambda x, dx: (x[0] @ x[0], 2 * (x[0] - 1) @ dx[0]))

AWKWARD = {  # The loss, and whether the run must end as converged at 0.
  "zero": (lambda x: x @ x, True),
  "singular": (lambda x: jnp.sum(x**4), True),
  "cancelling": (lambda x: jnp.sum(jnp.exp(x) - x) - 2, True),
  "coarse_value": (lambda x: jnp.sum(1 - jnp.cos(x)) + x[0] * x[1] / 4, None),
  "wrong_gradient": (misleading, False),
  "kinked_valley": (lambda x: 100 * jnp.abs(x[0] - x[1] ** 2) + x @ x, None),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_awkward_minima_at_zero(dtype):
  losses = [loss for loss, _ in AWKWARD.values()]
  trial = lambda x, i: jo.minimise(lambda x: jax.lax.switch(i, losses, x), x)
  starts = np.random.default_rng(0).uniform(-2, -0.5, (20, 2)).astype(dtype)
  results = jax.vmap(jax.vmap(trial, (0, None)), (None, 0))(starts, np.arange(len(losses)))
  for i, (name, (_, converges)) in enumerate(AWKWARD.items()):
    success = results.success[i]
    assert converges is None or np.all(success == converges), name
    assert np.all(np.abs(results.params[i][success]) < 2e-3), name
    assert np.all(results.status[i] != Status.BUDGET_SPENT), name


def test_a_kinked_valley_is_not_mistaken_for_a_minimum_in_float32():
  starts = np.random.default_rng(0).uniform(-2, -0.5, (2000, 2)).astype(np.float32)
  results = jax.vmap(lambda x: jo.minimise(AWKWARD["kinked_valley"][0], x))(starts)
  assert np.all(np.abs(results.params[results.success]) < 2e-3)


def test_a_wrong_gradient_seldom_costs_the_whole_budget():
  starts = np.random.default_rng(0).uniform(-2, -0.5, (500, 2))
  results = jax.vmap(lambda x: jo.minimise(misleading, x, max_evaluations=5000))(starts)
  assert not results.success.any() and np.mean(results.status == Status.BUDGET_SPENT) < 0.02


def test_float32_solves_a_quadratic_whose_condition_number_exceeds_its_precision():
  rng = np.random.default_rng(0)
  rows = np.geomspace(1e-4, 1, 30)[:, None] * np.linalg.qr(rng.normal(size=(30, 30)))[0]
  loss = lambda x: jnp.sum((np.float32(rows) @ (x - 1)) ** 2)
  results = jax.vmap(lambda x: jo.minimise(loss, x))(np.float32(rng.normal(size=(200, 30))))
  assert np.mean(results.success) > 0.9 and np.median(results.value) < 3e-14


def test_options():
  def trial(gradient, decrease, give_up, target):
    stopping = jo.Stopping(gradient, decrease, give_up)
    options = {"stopping": stopping, "target": target, "max_evaluations": 50_000}
    loss = lambda x: MGH["rosenbrock"].loss(x) + 1
    return jo.minimise(loss, [-1.2, 1], method=jo.steepest_descent(), **options)

  rows = [(0.5, 0, 0, 0), (0, 1e-3, 0, 0), (0, 0, 0.5, -100), (0, 0, 0, -100)]
  results = jax.vmap(trial)(*np.array(rows).T)
  wanted = [Status.CONVERGED, Status.STALLED, Status.STALLED, Status.CONVERGED]
  np.testing.assert_array_equal(results.status, wanted)
  assert 0.1 < np.max(np.abs(jax.grad(MGH["rosenbrock"].loss)(results.params[0]))) <= 0.5
  assert not np.any(results.success)  # None reached its target.


def test_a_method_that_goes_uphill_is_neither_cut_short_nor_believed():
  def trial(rate):
    method = jo.from_optax(optax.adam(rate))
    return jo.minimise(MGH["rosenbrock"].loss, [-1.2, 1], method=method, max_evaluations=50_000)

  results = jax.vmap(trial)(np.array([1e-20, 0.01, 0.1, 1.0]))
  assert not results.success[0] and results.evaluations[0] < 100
  assert np.all(results.value[1:3] < 1e-16)
  assert np.all(results.value[results.success] < 1e-16)
