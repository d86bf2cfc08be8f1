import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2.methods.limited_memory import limited_memory


def dense_bfgs(pairs):
  s, y = pairs[-1]
  h = (s @ y) / (y @ y) * np.eye(s.size)
  for s, y in pairs:
    v = np.eye(s.size) - np.outer(y, s) / (s @ y)
    h = v.T @ h @ v + np.outer(s, s) / (s @ y)
  return h


def test_the_direction_is_that_of_bfgs_on_the_last_pairs_with_positive_curvature():
  rng, rule = np.random.default_rng(0), limited_memory(3)
  update, memory, kept = jax.jit(rule.update), rule.init(np.ones(7), np.float64(1))[1], []
  for sign in [1, 1, 1, 1, 1, -1, 0, 1, 1, 1, 1]:
    s, grad = rng.normal(size=(2, 7))
    y = sign * rng.uniform(0.5, 5, 7) * s
    kept = kept[-2:] + [(s, y)] * (sign > 0)
    direction, memory = update(memory, jo.Step(s, y, grad, grad - y, s, 1.0, 0.0))
    np.testing.assert_allclose(direction, -dense_bfgs(kept) @ grad, atol=1e-13)


def test_a_million_parameters_need_only_a_few_vectors_beyond_the_history():
  solve = lambda x: jo.minimise(lambda x: jnp.sum(jnp.cosh(x)), x, method=jo.lbfgs(memory_size=5))
  compiled = jax.jit(solve).lower(jax.ShapeDtypeStruct((10**6,), np.float32)).compile()
  assert compiled.memory_analysis().temp_size_in_bytes < 60 * 4 * 10**6


@pytest.mark.parametrize("size", [0, 2.5, None])
def test_the_memory_size_is_checked(size):
  with pytest.raises(ValueError, match="memory_size"):
    jo.lbfgs(memory_size=size)
