"""Operations that only move data. Each gives one element of its result from its inputs."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from jax import lax

from jaxopt2.engines.fused.elementwise import maximum, minimum
from jaxopt2.engines.fused.graph import Op
from jaxopt2.engines.fused.index import Index, Indices, ravel, strides_of, unravel
from jaxopt2.engines.fused.ir import BOOL, I32, Num

if TYPE_CHECKING:
  from jaxopt2.engines.fused.emit import Emitter


def clamp(emit: "Emitter", start: Num, last: int) -> tuple[Index, Num]:
  """`start` held to [0, last], so that no data can reach outside an array; and if it was inside."""
  start = start.unary("freeze")  # A lane that is not running may hold anything.
  if start.dtype.itemsize < 4:
    start = start.astype(I32)
  held = minimum(maximum(start, start.like(0)), start.like(last))
  return Index.of(held.astype(emit.layout.index_dtype), last + 1), held.equals(start)


def window_start(emit: "Emitter", op: Op, first: int, window: tuple[int, ...]) -> Indices:
  """Where a dynamic slice begins, given as the inputs from number `first` on."""
  starts = [emit.element(start, ()) for start in op.inputs[first:]]
  limits = np.subtract(op.inputs[0].shape, window).tolist()
  return tuple(clamp(emit, start, last)[0] for start, last in zip(starts, limits, strict=True))


def locate(
  emit: "Emitter",
  op: Op,
  at: Indices,
  shape: tuple[int, ...],
  dimensions: tuple[tuple[int, ...], ...],
) -> tuple[Indices, Num]:
  """The operand's element for element `at` of a gather's result or of a scatter's updates.

  Also whether its window lies inside the operand. The two primitives' dimension numbers match.
  """
  operand, starts = op.inputs[:2]
  window_axes, collapsed, start_axes, operand_batch, starts_batch = dimensions
  row = tuple(i for axis, i in enumerate(at) if axis not in window_axes)
  position, window = [Index()] * len(operand.shape), [1] * len(operand.shape)
  kept = [axis for axis in range(len(position)) if axis not in (*collapsed, *operand_batch)]
  for axis, source in zip(kept, window_axes, strict=True):
    position[axis], window[axis] = at[source], shape[source]
  for axis, source in zip(operand_batch, starts_batch, strict=True):
    position[axis] = row[source]
  inside = emit.code.constant(True, BOOL)
  for column, axis in enumerate(start_axes):
    start = emit.element(starts, (*row, Index(column)))
    offset, fits = clamp(emit, start, operand.shape[axis] - window[axis])
    position[axis] += offset
    inside &= fits
  return tuple(position), inside


def _spread(emit: "Emitter", op: Op, at: Indices) -> Num:
  (x,) = op.inputs
  pairs = zip(x.shape, op.params["axes"], strict=True)
  return emit.element(x, tuple(at[axis] if size > 1 else Index() for size, axis in pairs))


def _reshape(emit: "Emitter", op: Op, at: Indices) -> Num:
  (x,), shape = op.inputs, op.outputs[0].shape
  if [size for size in shape if size > 1] == [size for size in x.shape if size > 1]:
    moving = (i for i, size in zip(at, shape, strict=True) if size > 1)
    return emit.element(x, tuple(next(moving) if size > 1 else Index() for size in x.shape))
  return emit.element(x, unravel(ravel(at, strides_of(shape)), x.shape))


def _slice(emit: "Emitter", op: Op, at: Indices) -> Num:
  axes = zip(at, op.params["strides"], op.params["starts"], strict=True)
  return emit.element(op.inputs[0], tuple(i * stride + start for i, stride, start in axes))


def _dynamic_slice(emit: "Emitter", op: Op, at: Indices) -> Num:
  starts = window_start(emit, op, 1, op.outputs[0].shape)
  return emit.element(op.inputs[0], tuple(i + start for i, start in zip(at, starts, strict=True)))


def _windows(emit: "Emitter", op: Op, at: Indices) -> Num:
  moves, rank = [i * step for i, step in zip(at, op.params["steps"], strict=True)], len(at) // 2
  return emit.element(op.inputs[0], tuple(moves[a] + moves[rank + a] for a in range(rank)))


def _iota(emit: "Emitter", op: Op, at: Indices) -> Num:
  position = at[op.params["dimension"]].num(emit.code, emit.layout.index_dtype)
  return position.astype(op.outputs[0].dtype)


def _unset(emit: "Emitter", op: Op, at: Indices) -> Num:
  return emit.code.constant(0, op.outputs[0].dtype)


def _pad(emit: "Emitter", op: Op, at: Indices) -> Num:
  (x, filler), code = op.inputs, emit.code
  position, inside = [], code.constant(True, BOOL)
  for i, size, (before, _, between) in zip(at, x.shape, op.params["padding_config"], strict=True):
    i, step = i + -before, int(between) + 1
    (low, high), last = i.range, (size - 1) * step
    if size == 0 or high < 0 or low > last or (low == high and low % step):
      return emit.element(filler, ())
    if low < 0 or high > last:
      i, fits = clamp(emit, i.num(code, emit.layout.index_dtype), last)
      inside &= fits
    if step > 1:
      i, between_elements = i.divmod(step, size)
      inside &= between_elements.num(code, emit.layout.index_dtype).equals(0)
    position.append(i)
  return inside.select(emit.element(x, tuple(position)), emit.element(filler, ()))


def _gather(emit: "Emitter", op: Op, at: Indices) -> Num:
  position, inside = locate(emit, op, at, op.outputs[0].shape, op.params["dimension_numbers"])
  value = emit.element(op.inputs[0], position)
  fills = op.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
  return inside.select(value, op.params["fill_value"]) if fills else value


View = Callable[["Emitter", Op, Indices], Num]

# These cost no more than a load, so their results need never be stored.
FREE_VIEWS: dict[str, View] = {
  "spread": _spread,
  "reshape": _reshape,
  "slice": _slice,
  "dynamic_slice": _dynamic_slice,
  "windows": _windows,
  "iota": _iota,
  "unset": _unset,
}
VIEWS: dict[str, View] = {**FREE_VIEWS, "pad": _pad, "gather": _gather}
