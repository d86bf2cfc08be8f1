"""Primitives for which XLA calls a library, written in plain JAX for small arrays.

Each function takes a primitive's inputs and parameters. They avoid branches, so that lanes keep in
step, at the price of arithmetic that grows faster with the size than the library's does.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxopt2.engines.fused.graph import Unsupported

Array = jax.Array
_LONGEST_SORT, _LARGEST_LU, _LARGEST_POOL = 256, 32, 64


def _check_size(name: str, size: int, limit: int) -> None:
  if size > limit:
    raise Unsupported(f"{name} is supported up to a size of {limit}, and this one has {size}")


def _position_of(extreme: Callable[..., Array], x: Array, **params: Any) -> Array:
  """argmax or argmin: the first extreme element, with NaN beating all."""
  (axis,) = params["axes"]
  found = (x == extreme(x, axis=axis, keepdims=True)) | (x != x)
  positions = lax.broadcasted_iota(params["index_dtype"], x.shape, axis)
  return jnp.min(jnp.where(found, positions, x.shape[axis] - 1), axis=axis)


def _in_total_order(x: Array) -> Array:
  """Integers in the order -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
  if not jnp.issubdtype(x.dtype, jnp.floating):
    return x
  bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
  return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _compare_totally(compare: Callable[..., Array], x: Array, y: Array) -> Array:
  return compare(_in_total_order(x), _in_total_order(y))


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
  """An element's place is the number of elements that come before it."""
  size = operands[0].shape[dimension]
  _check_size("sort", size, _LONGEST_SORT)
  rows = [jnp.moveaxis(x, dimension, -1) for x in operands]
  before = lax.iota(np.int32, size)[None, :] < lax.iota(np.int32, size)[:, None]
  before = lax.expand_dims(before, range(rows[0].ndim - 1))
  for key in reversed(rows[:num_keys]):
    if jnp.issubdtype(key.dtype, jnp.floating):  # Zeros tie, and every NaN comes last.
      key = _in_total_order(jnp.where(key == 0, 0, jnp.where(key == key, key, np.nan)))
    other, own = key[..., None, :], key[..., None]
    before = (other < own) | ((other == own) & before)
  places = jnp.sum(before, -1, np.int32)
  placed = (jnp.put_along_axis(x, places, x, -1, inplace=False) for x in rows)
  return [jnp.moveaxis(x, -1, dimension) for x in placed]


def _top_k(x: Array, k: int, axis: int = -1, **_: Any) -> list[Array]:
  axis %= x.ndim
  positions = lax.broadcasted_iota(np.int32, x.shape, axis)
  ranked = _sort(~_in_total_order(x), x, positions, dimension=axis, num_keys=1)[1:]
  return [lax.slice_in_dim(y, 0, k, axis=axis) for y in ranked]


def _swap(x: Array, first: Array, second: Array) -> Array:
  row = lax.broadcasted_iota(np.int32, x.shape, 0)
  take = lambda i: lax.dynamic_index_in_dim(x, i)
  return jnp.where(row == first, take(second), jnp.where(row == second, take(first), x))


def _lu(matrix: Array) -> tuple[Array, Array, Array]:
  """Gaussian elimination with partial pivoting: the factors, the pivots and the permutation."""
  if matrix.ndim > 2:
    return jax.vmap(_lu)(matrix)
  _check_size("lu", max(matrix.shape), _LARGEST_LU)
  row, column = (lax.broadcasted_iota(np.int32, matrix.shape, axis) for axis in (0, 1))

  def eliminate(carry: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
    a, order = carry
    sizes = jnp.where(row[:, 0] >= k, jnp.abs(lax.dynamic_index_in_dim(a, k, 1, False)), -1)
    chosen = lax.argmax(sizes, 0, np.int32)
    a = _swap(a, k, chosen)
    top, left = (lax.dynamic_index_in_dim(a, k, axis) for axis in (0, 1))
    pivot = lax.dynamic_index_in_dim(left, k)
    factors = left / jnp.where(pivot == 0, 1, pivot)
    below = jnp.where(column == k, factors, a - factors * top)
    return (jnp.where((row > k) & (column >= k), below, a), _swap(order, k, chosen)), chosen

  steps = lax.iota(np.int32, min(matrix.shape))
  (factors, order), pivots = lax.scan(eliminate, (matrix, row[:, 0]), steps)
  return factors, pivots, order


def _pooling_gradient(source: Array, x: Array, **params: Any) -> Array:
  """Each element of `source` goes to the first extreme element of its window."""
  window, strides, padding = (params[p] for p in ("window_dimensions", "window_strides", "padding"))
  _check_size("the gradient of pooling", int(np.prod(window)), _LARGEST_POOL)
  extreme, edge = (
    (jnp.maximum, -np.inf) if params["select_prim"] is lax.ge_p else (jnp.minimum, np.inf)
  )
  x = lax.pad(x, x.dtype.type(edge), [(low, high, 0) for low, high in padding])
  spans = (np.array(source.shape) - 1) * strides + 1
  corners = [*itertools.product(*map(range, window))]
  parts = [lax.slice(x, corner, (spans + corner).tolist(), strides) for corner in corners]
  best, total = functools.reduce(extreme, parts), x.dtype.type(0)
  for corner, part in zip(corners, parts, strict=True):
    axes = zip(corner, spans.tolist(), x.shape, strides, padding, strict=True)
    sides = [(c - low, n - c - span - high, step - 1) for c, span, n, step, (low, high) in axes]
    total += lax.pad(jnp.where(part == best, source, 0), x.dtype.type(0), sides)
    source = jnp.where(part == best, 0, source)
  return total


def _of_half_turns(cosine: bool, x: Array, **_: Any) -> Array:
  """sin(pi x) or cos(pi x), exact at its zeros."""
  whole = jnp.round(x)
  rest = 0.5 - jnp.abs(x - whole) if cosine else x - whole
  return jnp.where(jnp.round(whole / 2) == whole / 2, 1, -1) * jnp.sin(np.pi * rest)


EXPANSIONS: dict[str, Callable[..., Any]] = {
  "argmax": functools.partial(_position_of, jnp.max),
  "argmin": functools.partial(_position_of, jnp.min),
  "lt_to": functools.partial(_compare_totally, lax.lt),
  "le_to": functools.partial(_compare_totally, lax.le),
  "sort": _sort,
  "top_k": _top_k,
  "lu": _lu,
  "select_and_scatter_add": _pooling_gradient,
  "sinpi": functools.partial(_of_half_turns, False),
  "cospi": functools.partial(_of_half_turns, True),
}
