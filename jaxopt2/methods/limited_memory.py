"""Limited-memory BFGS: BFGS's direction from the last few steps alone.

With a step in each row of S and Y, and R holding s_i'y_j wherever step i is no later than step j,

  H = gamma (I - S'R^-T Y) (I - Y'R^-1 S) + S'R^-T diag(R) R^-1 S.

This is the usual two-loop recursion as matrix-vector products, which XLA runs without copying rows.
"""

import numbers
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxopt2.line_searches import LineSearch, strong_wolfe
from jaxopt2.methods.base import Method, Scalar, factory
from jaxopt2.methods.descent import Direction, Step, descent


class _Pairs(NamedTuple):
  """The latest steps, one a row, in a ring."""

  s: jax.Array
  y: jax.Array
  b: jax.Array  # The diagonal of R.
  inverse: jax.Array  # Of R. A pair whose row and column are zero has no effect.
  next_row: jax.Array
  scale: jax.Array  # gamma


def _remember(pairs: _Pairs, step: Step) -> _Pairs:
  """Overwrites the oldest pair. Without positive curvature its row is left free for the next."""
  put = lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, pairs.next_row, 0)
  s, y = put(pairs.s, step.s), put(pairs.y, step.y)
  products = s @ step.y
  newest = jnp.arange(products.size, dtype=jnp.int32) == pairs.next_row
  b = jnp.sum(jnp.where(newest, products, 0))
  # R is triangular, so its inverse loses and gains a row and a column as it does.
  inverse = jnp.where(newest[:, None] | newest, 0, pairs.inverse)
  column = jnp.where(newest, 1, -(inverse @ products)) / b
  curved = (b > 0) & jnp.all(jnp.isfinite(column))
  return _Pairs(
    s=s,
    y=y,
    b=jnp.where(newest, b, pairs.b),
    inverse=jnp.where(newest & curved, column[:, None], inverse),
    next_row=jnp.where(curved, (pairs.next_row + 1) % products.size, pairs.next_row),
    scale=jnp.where(curved, 1 / ((step.y / b) @ step.y), pairs.scale),
  )


def _direction(pairs: _Pairs, grad: jax.Array) -> jax.Array:
  alpha = pairs.inverse @ (pairs.s @ grad)
  scaled = pairs.scale * (alpha @ pairs.y - grad)
  return scaled - (pairs.b * alpha + pairs.y @ scaled) @ pairs.inverse @ pairs.s


def limited_memory(memory_size: int) -> Direction:
  """The direction `-h @ grad`, where `h` is built from the last `memory_size` steps."""
  if not isinstance(memory_size, numbers.Integral) or memory_size < 1:
    raise ValueError(f"memory_size must be a positive Python integer; got {memory_size!r}.")

  def init(grad: jax.Array, scale: jax.Array) -> tuple[jax.Array, _Pairs]:
    rows = jnp.zeros((memory_size, grad.size), grad.dtype)
    square = jnp.zeros((memory_size, memory_size), grad.dtype)
    return -scale * grad, _Pairs(rows, rows, square[0], square, jnp.int32(0), scale)

  def update(pairs: _Pairs, step: Step) -> tuple[jax.Array, _Pairs]:
    pairs = _remember(pairs, step)
    return _direction(pairs, step.grad), pairs

  return Direction(init, update, newton_like=True)


@factory
def lbfgs(
  line_search: LineSearch | None = None, memory_size: int = 10, max_step: Scalar | None = None
) -> Method:
  """Limited-memory BFGS, which keeps `2 * memory_size` vectors and no matrix. See `descent`."""
  return descent(limited_memory(memory_size), line_search or strong_wolfe(), max_step=max_step)
