"""Convolutions and pooling, as reductions over a view of every window of an array."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxopt2.engines.fused.elementwise import identity
from jaxopt2.engines.fused.graph import Builder, Value

Sizes = Sequence[int]


def _windows(graph: Builder, x: Value, window: Sizes, strides: Sizes, dilations: Sizes) -> Value:
  """Its axes are those of the window's position, then those of the window."""
  spans = (np.array(window) - 1) * dilations + 1
  shape = [*np.maximum((x.shape - spans) // strides + 1, 0), *window]
  return graph.op("windows", [x], shape, x.dtype, steps=tuple(map(int, (*strides, *dilations))))


def _padded(x: jax.Array, filler: Any, padding: Sequence[Sizes], dilations: Sizes) -> jax.Array:
  sides = [(low, high, step - 1) for (low, high), step in zip(padding, dilations, strict=True)]
  return lax.pad(x, np.array(filler, x.dtype), sides)


def pool(
  combine: str, graph: Builder, inputs: list[Value], types: list[Value], params: dict[str, Any]
) -> list[Value]:
  filler, rank = identity(combine, inputs[0].dtype), len(inputs[0].shape)
  (x,) = graph.trace(
    lambda x: _padded(x, filler, params["padding"], params["base_dilation"]), inputs
  )
  sizes = (params[f"window_{name}"] for name in ("dimensions", "strides", "dilation"))
  return [graph.reduce(_windows(graph, x, *sizes), combine, range(rank, 2 * rank))]


def convolve(
  graph: Builder, inputs: list[Value], types: list[Value], params: dict[str, Any]
) -> list[Value]:
  x_order, kernel_order, out_order = params["dimension_numbers"]
  by_batch, rank = params["batch_group_count"] > 1, len(x_order) - 2
  groups = params["batch_group_count"] * params["feature_group_count"]
  outer = lambda sizes, one=1: [one] * 3 + list(sizes)

  def grouped(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """With axes (group, sample or output, input, space...)."""
    x, kernel, axis = x.transpose(x_order), kernel.transpose(kernel_order), int(not by_batch)
    x = x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    x = _padded(
      x.swapaxes(0, axis), 0, outer(params["padding"], (0, 0)), outer(params["lhs_dilation"])
    )
    return x, kernel.reshape(groups, len(kernel) // groups, *kernel.shape[1:])

  def contract(patches: jax.Array, kernel: jax.Array) -> jax.Array:
    patches = jnp.squeeze(patches, range(3 + rank, 6 + rank))
    summed = (2, *range(3 + rank, 3 + 2 * rank)), tuple(range(2, 3 + rank))
    y = lax.dot_general(patches, kernel, (summed, ((0,), (0,))), None, types[0].dtype)
    y = jnp.moveaxis(y, (0, -1), (1, 2))
    y = y.reshape(len(y), groups * kernel.shape[1], *y.shape[3:])
    return y.transpose(np.argsort(out_order))

  x, kernel = graph.trace(grouped, inputs)
  sizes = kernel.shape[3:], params["window_strides"], params["rhs_dilation"]
  return graph.trace(contract, [_windows(graph, x, *map(outer, sizes)), kernel])
