"""Derivatives through a solve, against finite differences and closed forms."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2 import implicit

T = np.linspace(0, 3, 12)
Y = 2 * np.exp(-1.3 * T) + 0.5 + 0.1 * np.sin(7 * T)  # Large residuals: J'J is not the Hessian.


def differences(function, x, step=1e-5):
  moves = step * np.eye(len(x))
  return np.stack([(function(x + m) - function(x - m)) / (2 * step) for m in moves], axis=-1)


def fit(theta):
  """Everything that a fit can depend on: args, a closed-over value, bounds and the loss's scale."""
  stretch, shift, ceiling, floor, scale = theta

  def residuals(p, y):
    r = p["amplitude"] * jnp.exp(-p["rate"] * T * stretch) + p["offset"] - y
    return r, {"first": r[0], "positive": jnp.sum(r > 0)}

  result = jo.least_squares(
    residuals,
    {"amplitude": 1.0, "rate": 1.0, "offset": 0.3},
    args=(Y + shift * T,),
    bounds=(floor, {"amplitude": ceiling, "rate": None, "offset": None}),
    loss=jo.cauchy(scale),
    has_aux=True,
  )
  return jnp.stack([*result.params.values(), result.value, result.aux["first"]])


def test_a_fit_follows_its_data_and_bounds():
  free, at_ceiling, at_floor = [1, 0.01, 5, 0, 0.3], [1, 0.01, 1.8, 0, 0.3], [1, 0, 5, 0.6, 0.3]
  thetas = np.array([free, at_ceiling, at_floor])
  jacobians = jax.jit(jax.vmap(jax.jacrev(fit)))(thetas)
  run = jax.jit(fit)
  for theta, jacobian in zip(thetas, jacobians, strict=True):
    chex.assert_trees_all_close(jacobian, differences(run, theta), atol=1e-5)
  assert not np.any(jacobians[0, :, 2:4])
  chex.assert_trees_all_close(jacobians[1, 0], np.eye(5)[2])  # The amplitude rides its ceiling.
  chex.assert_trees_all_close(jacobians[2, 1], np.eye(5)[3])  # The offset rides its floor.


def logarithm(a, rate=1.0):
  """The minimum of exp(x) - a x is at log(a)."""
  method = jo.bfgs(max_step=rate)
  return jo.minimise(lambda x: jnp.exp(x) - a * x, jnp.ones_like(a), method=method).params


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_grad_outside_vmap_with_a_setting_that_depends_on_the_input(dtype):
  a = np.array([0.5, 2, 7], dtype)
  grad = jax.jit(jax.grad(lambda a: jnp.sum(jax.vmap(logarithm)(a, a))))(a)
  chex.assert_type(grad, dtype)
  chex.assert_trees_all_close(grad, 1 / a, rtol=1e-5)


def test_forward_mode_and_second_derivatives():
  first, second = jax.jit(lambda a: jax.jvp(jax.grad(logarithm), (a,), (1.0,)))(2.0)
  chex.assert_trees_all_close((first, second), (1 / 2, -1 / 4))


def test_the_start_and_parameters_without_effect_do_not_spoil_it():
  def product(start, a):
    loss = lambda x, zero: (x[0] * x[1] - a) ** 2 + jnp.sqrt(zero) * x[2] ** 2
    x = jo.minimise(loss, start, args=(0.0,)).params
    return x[0] * x[1]

  by_start, by_data = jax.jit(jax.grad(product, (0, 1)))(np.array([1.0, 2, 3]), 3.0)
  assert not np.any(by_start)
  chex.assert_trees_all_close(by_data, 1)


def test_a_large_solve_never_forms_the_hessian():
  size = 2 * implicit.LARGEST_DENSE
  rng = np.random.default_rng(0)
  b, weights = rng.normal(size=(2, size))

  def solve(b):
    loss = lambda x: jnp.sum((x - b) ** 2) / 2 + jnp.sum(jnp.diff(x) ** 2)
    return jo.minimise(loss, jnp.zeros(size), bounds=(0, None)).params

  program = jax.jit(jax.grad(lambda b: (lambda x: (weights @ x, x))(solve(b)), has_aux=True)).lower(
    b
  )
  assert f"{size}x{size}" not in program.as_text()
  grad, x = program.compile()(b)
  free, difference = np.asarray(x) > 0, np.diff(np.eye(size), axis=0)
  hessian = np.eye(size) + 2 * difference.T @ difference
  expected = np.zeros(size)
  expected[free] = np.linalg.solve(hessian[np.ix_(free, free)], weights[free])
  assert 0.2 < free.mean() < 0.8
  chex.assert_trees_all_close(grad, expected, atol=1e-9)


def test_a_solve_inside_an_objective():
  result = jo.minimise(lambda a: (logarithm(a) - 1) ** 2, 2.0)
  assert result.success
  chex.assert_trees_all_close(result.params, np.e)


def test_nothing_is_added_unless_it_is_differentiated():
  run = jax.jit(lambda a: jo.minimise(lambda x: jnp.sum((x - a) ** 2), np.ones(3)).params)
  assert "eigh" not in str(jax.make_jaxpr(run)(2.0))
  assert "eigh" in str(jax.make_jaxpr(jax.jacfwd(run))(2.0))
