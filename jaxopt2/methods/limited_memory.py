"""Limited-memory BFGS (Nocedal, 1980): BFGS's direction from the last few steps alone."""

import numbers
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxopt2.line_searches import LineSearch, strong_wolfe
from jaxopt2.methods.base import Method, Scalar, factory
from jaxopt2.methods.descent import Direction, Step, descent
from jaxopt2.trees import norm


class _Pairs(NamedTuple):
  """The latest steps, one a row, in a ring."""

  s: jax.Array
  y: jax.Array
  rho: jax.Array  # 1 / s'y. A row whose rho is 0 has no effect.
  next_row: jax.Array
  scale: jax.Array  # The BFGS updates start from this multiple of the identity.


def _remember(pairs: _Pairs, step: Step) -> _Pairs:
  """Overwrites the oldest row. Without positive curvature the row is left free for the next."""
  b, row = step.s @ step.y, pairs.next_row
  rho, length = 1 / b, norm(step.y)
  curved = (rho > 0) & (rho < jnp.inf)
  return _Pairs(
    s=lax.dynamic_update_index_in_dim(pairs.s, step.s, row, 0),
    y=lax.dynamic_update_index_in_dim(pairs.y, step.y, row, 0),
    rho=lax.dynamic_update_index_in_dim(pairs.rho, jnp.where(curved, rho, 0), row, 0),
    next_row=jnp.where(curved, (row + 1) % pairs.rho.size, row),
    scale=jnp.where(curved, b / length / length, pairs.scale),
  )


def _times_inverse_hessian(pairs: _Pairs, vector: jax.Array) -> jax.Array:
  """The two-loop recursion."""
  size = pairs.rho.size
  oldest_first = (pairs.next_row + jnp.arange(size, dtype=jnp.int32)) % size

  def back(q: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
    alpha = pairs.rho[row] * (pairs.s[row] @ q)
    return q - alpha * pairs.y[row], alpha

  def forth(r: jax.Array, item: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
    row, alpha = item
    return r + (alpha - pairs.rho[row] * (pairs.y[row] @ r)) * pairs.s[row], None

  q, alphas = lax.scan(back, vector, oldest_first, reverse=True)
  return lax.scan(forth, pairs.scale * q, (oldest_first, alphas))[0]


def limited_memory(memory_size: int) -> Direction:
  """The direction `-h @ grad`, where `h` is built from the last `memory_size` steps."""
  if not isinstance(memory_size, numbers.Integral) or memory_size < 1:
    raise ValueError(f"memory_size must be a positive Python integer; got {memory_size!r}.")

  def init(grad: jax.Array, scale: jax.Array) -> tuple[jax.Array, _Pairs]:
    rows = jnp.zeros((memory_size, grad.size), grad.dtype)
    return -scale * grad, _Pairs(rows, rows, rows[:, 0], jnp.int32(0), scale)

  def update(pairs: _Pairs, step: Step) -> tuple[jax.Array, _Pairs]:
    pairs = _remember(pairs, step)
    return _times_inverse_hessian(pairs, -step.grad), pairs

  return Direction(init, update, newton_like=True)


@factory
def lbfgs(
  line_search: LineSearch | None = None, memory_size: int = 10, max_step: Scalar | None = None
) -> Method:
  """Limited-memory BFGS, which keeps `2 * memory_size` vectors and no matrix. See `descent`."""
  return descent(limited_memory(memory_size), line_search or strong_wolfe(), max_step=max_step)
