"""The network and van der Smagt's problems against plain NumPy."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxopt2 as jo

KEY = jax.random.key(0)
SINCOS_X, TAN_X = np.arange(20) * 2 * np.pi / 19, np.arange(20) * np.pi / 19
PAPER = {
  "xor": ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], 9),
  "sincos": (SINCOS_X[:, None], np.sin(SINCOS_X) * np.cos(2 * SINCOS_X), 31),
  "tan": (TAN_X[:, None], np.tan(TAN_X), 16),
}


@pytest.mark.parametrize("name", PAPER)
def test_loss_and_gradient_are_eq_12_and_back_propagation(name):
  problem, (x, y, weights) = jo.problems.PROBLEMS[name](), map(np.array, PAPER[name])
  params = jax.jit(problem.init)(KEY)
  (w1, b1), (w2, b2) = jax.device_get(params)
  assert w1.size + b1.size + w2.size + b2.size == weights

  hidden = expit(x @ w1 + b1)
  error = hidden @ w2 + b2 - y[:, None]
  delta = error @ w2.T * hidden * (1 - hidden)
  expected = [x.T @ delta, delta.sum(axis=0), hidden.T @ error, error.sum(axis=0)]
  value, grad = jax.jit(jax.value_and_grad(problem.loss))(params)
  np.testing.assert_allclose(value, np.sum(error**2) / 2, rtol=1e-12)
  np.testing.assert_allclose(problem.residuals(params), error, atol=1e-12)
  chex.assert_trees_all_close(jax.tree.leaves(grad), expected, atol=1e-11)
  assert 2 * problem.target / len(y) == pytest.approx(0.025)


def test_any_layers_activations_and_initialisers():
  ones = jax.nn.initializers.ones
  network = jo.Network((3, 4, 5, 2), (jnp.tanh, jax.nn.relu), jax.nn.sigmoid, bias_initialiser=ones)
  params = jax.jit(lambda key: network.init(key, np.float32))(KEY)
  (w1, _), (w2, _), (w3, _) = jax.device_get(params)
  x = np.random.default_rng(0).normal(size=(6, 7, 3))
  outputs = jax.jit(network.apply)(params, x)
  chex.assert_type(outputs, np.float32)
  expected = expit(np.maximum(np.tanh(x @ w1 + 1) @ w2 + 1, 0) @ w3 + 1)
  np.testing.assert_allclose(outputs, expected, atol=1e-6)


def test_starts_are_independent_and_uniform_over_the_range():
  draw = lambda key: jax.flatten_util.ravel_pytree(jo.problems.xor(init_range=0.5).init(key))[0]
  starts = np.asarray(jax.jit(jax.vmap(draw))(jax.random.split(KEY, 20_000)))
  assert 0.499 < np.max(np.abs(starts)) <= 0.5
  np.testing.assert_allclose(starts.T @ starts / len(starts), np.eye(9) / 12, atol=3e-3)


def test_impossible_shapes_are_named():
  with pytest.raises(ValueError, match="sizes"):
    jo.Network((2, 0, 1))
  with pytest.raises(ValueError, match="activation"):
    jo.Network((2, 3, 1), (jnp.tanh, jnp.tanh))
  with pytest.raises(ValueError, match="samples shaped"):
    jo.problems.regression(jo.Network((2, 3, 1)), np.zeros((5, 3)), np.zeros(5))
