"""1,051 weights solve -laplacian(u) + u^3 = f on the unit square, with u = 0 around it.

Run: python -m examples.physics_informed
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt2 as jo

NETWORK = jo.Network(
  (2, 30, 30, 1), activation=jnp.tanh, initialiser=jax.nn.initializers.glorot_uniform()
)


def grid(count: int) -> np.ndarray:
  """Points inside the square, denser near its edges."""
  line = (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
  return np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)


def exact(point: jax.Array) -> jax.Array:
  x, y = point
  return jnp.sin(jnp.pi * x) * jnp.sin(2 * jnp.pi * y) * jnp.exp(x * y)


def model(params: Any, point: jax.Array) -> jax.Array:
  """The first factor makes it zero on the boundary."""
  return 16 * jnp.prod(point * (1 - point)) * NETWORK.apply(params, 2 * point - 1)[0]


def operator(u: Callable[[jax.Array], jax.Array], points: Any) -> jax.Array:
  def at(point: jax.Array) -> jax.Array:
    slope = lambda axis: lambda p: jax.jvp(u, (p,), (axis,))[1]
    second = lambda axis: jax.jvp(slope(axis), (point,), (axis,))[1]
    return u(point) ** 3 - jnp.sum(jax.vmap(second)(jnp.eye(2)))

  return jax.vmap(at)(points)


def make_loss() -> Callable[[Any], jax.Array]:
  """The mean squared residual of the equation, which starts near 1,000."""
  points = grid(16)
  f = jax.jit(lambda: operator(exact, points))()
  return lambda params: jnp.mean((operator(lambda p: model(params, p), points) - f) ** 2)


def largest_error(params: Any) -> jax.Array:
  """Against the exact solution, at points that training never saw."""
  return jnp.max(jnp.abs(jax.jit(jax.vmap(lambda p: model(params, p) - exact(p)))(grid(51))))


def main(target: float = 1e-9) -> tuple[jo.Result, jax.Array]:
  start = NETWORK.init(jax.random.key(0))
  result = jo.minimise(make_loss(), start, method=jo.ssbroyden(), target=target)
  error = largest_error(result.params)
  print(f"{jo.Status(int(result.status)).name} after {result.evaluations} evaluations")
  print(f"loss {result.value:.1e}, largest error in u {error:.1e}")
  return result, error


if __name__ == "__main__":
  jax.config.update("jax_enable_x64", True)  # float32 cannot reach so low a loss.
  main()
