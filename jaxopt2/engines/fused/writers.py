"""Operations that must write their whole result to memory, each in its own order."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from jax import lax

from jaxopt2.engines.fused import triangles
from jaxopt2.engines.fused.elementary import divide, sqrt
from jaxopt2.engines.fused.elementwise import ARITHMETIC, identity
from jaxopt2.engines.fused.graph import Op
from jaxopt2.engines.fused.index import Index, Indices, last_axis
from jaxopt2.engines.fused.ir import Num, Total
from jaxopt2.engines.fused.memory import Buffer
from jaxopt2.engines.fused.views import clamp, locate, window_start

if TYPE_CHECKING:
  from jaxopt2.engines.fused.emit import Emitter

_BAND = 4


def _insert(at: Indices, axis: int, index: Index) -> Indices:
  return (*at[:axis], index, *at[axis:])


def _concatenate(emit: "Emitter", op: Op, out: Buffer) -> None:
  starts = [Index()] * len(out.shape)
  for piece in op.inputs:
    emit.copy(piece, out, tuple(starts))
    starts[op.params["dimension"]] += piece.shape[op.params["dimension"]]


def _update_slice(emit: "Emitter", op: Op, out: Buffer) -> None:
  emit.copy(op.inputs[0], out)
  emit.copy(op.inputs[1], out, window_start(emit, op, 2, op.inputs[1].shape))


def _add_rows(emit: "Emitter", op: Op, out: Buffer) -> None:
  total, rows = op.inputs
  emit.copy(total, out)
  axis = last_axis(rows.shape)
  wide = axis == last_axis(out.shape) and emit.schedule.is_contiguous(rows, axis)
  for at in emit.each(rows.shape, emit.schedule.cost(rows) + 2, wide=wide):
    position = (at[0] + op.params["first"], *at[1:])
    emit.store(out, position, out.load(position) + emit.element(rows, at))


def _scatter(combine: str | None, emit: "Emitter", op: Op, out: Buffer) -> None:
  operand, _, updates = op.inputs
  emit.copy(operand, out)
  if operand.size == 0:
    return
  # Updates that may meet at one element go in turn, so that their order is fixed.
  for at in emit.each(updates.shape, in_turn=not op.params["unique_indices"]):
    position, inside = locate(emit, op, at, updates.shape, op.params["dimension_numbers"])
    value = emit.element(updates, at)
    if combine:
      value = ARITHMETIC[combine](out.load(position), value)
    clips = op.params["mode"] == lax.GatherScatterMode.CLIP
    emit.store(out, position, value, None if clips else inside)


def _accumulate(emit: "Emitter", op: Op, out: Buffer) -> None:
  (x,), axis, combine = op.inputs, op.params["axis"], op.params["combine"]
  length = x.shape[axis]
  for at in emit.each(x.shape[:axis] + x.shape[axis + 1 :], cost=length):
    start = emit.code.constant(identity(combine, x.dtype), x.dtype)
    total = emit.code.variable(start.spread() if out.varying else start)
    for i in emit.layout.steps(Index(), length, length):
      position = _insert(at, axis, i * -1 + (length - 1) if op.params["reverse"] else i)
      total.set(ARITHMETIC[combine](total.get(), emit.element(x, position)))
      emit.store(out, position, total.get())


def _total(start: Num, out: Buffer) -> Total:
  return Total(start.spread() if out.varying else start)


def _band(emit: "Emitter", first: Index, count: int, size: int) -> list[Index]:
  """Rows or columns whose sums advance together. Any beyond `size` repeat the last."""
  held = lambda i: clamp(emit, i.num(emit.code, emit.layout.index_dtype), size - 1)[0]
  return [i if i.range[1] < size else held(i) for i in (first + k for k in range(count))]


def _cholesky(emit: "Emitter", op: Op, out: Buffer) -> None:
  """Reads the lower triangle. As in JAX, a matrix that is not positive definite gives NaN there."""
  (a,), steps = op.inputs, emit.layout.steps
  *batch, n, _ = a.shape

  def bands_below(j: Index) -> Iterator[list[Index]]:
    if n < 4 * _BAND:
      yield from ([i] for i in steps(j + 1, n, n))
      return
    count, _ = (j * -1 + (n + _BAND - 2)).divmod(_BAND, n // _BAND + 2)
    for band in steps(Index(), count, n // _BAND + 1):
      yield _band(emit, j + band * _BAND + 1, _BAND, n)

  def factor(at: Indices) -> None:
    def reduced(rows: list[Index], j: Index) -> list[Num]:
      totals = [_total(emit.element(a, (*at, i, j)), out) for i in rows]
      for k in emit.layout.sweep(j):
        for i, total in zip(rows, totals, strict=True):
          total.add(-(out.load((*at, i, k)) * out.load((*at, j, k))))
      return [total.get() for total in totals]

    for j in steps(Index(), n, n):
      (pivot,) = reduced([j], j)
      root = sqrt((pivot > 0).select(pivot, float("nan")))
      emit.store(out, (*at, j, j), root)
      for rows in bands_below(j):
        for i, value in zip(rows, reduced(rows, j), strict=True):
          emit.store(out, (*at, i, j), value * divide(root.like(1), root))
          emit.store(out, (*at, j, i), root.like(0))
    last = out.load((*at, Index(n - 1), Index(n - 1)))  # Any failed pivot has reached it.
    with emit.code.when(last.differs(last).any()):
      for j in steps(Index(), n, n):
        for i in steps(j, n, n):
          emit.store(out, (*at, i, j), last, last.differs(last))

  for at in emit.each(tuple(batch), cost=n**3):
    factor(at)


def _solve_triangle(emit: "Emitter", op: Op, out: Buffer) -> None:
  """Substitution. A system on the right is the transposed system on the left."""
  (a, b), params = op.inputs, op.params
  n, left = a.shape[-1], params["left_side"]
  transposed = params["transpose_a"] == left
  forwards = params["lower"] != transposed
  order = lambda i: i if forwards else i * -1 + (n - 1)

  def substitute(batch: Indices, columns: list[Index]) -> None:
    entry = lambda i, k: emit.element(a, (*batch, k, i) if transposed else (*batch, i, k))
    places = lambda i: [(*batch, i, c) if left else (*batch, c, i) for c in columns]
    for done in emit.layout.steps(Index(), n, n):
      i = order(done)
      totals = [_total(emit.element(b, at), out) for at in places(i)]
      for k in map(order, emit.layout.steps(Index(), done, n)):
        for at, total in zip(places(k), totals, strict=True):
          total.add(-(entry(i, k) * out.load(at)))
      for at, value in zip(places(i), map(Total.get, totals), strict=True):
        emit.store(out, at, value if params["unit_diagonal"] else divide(value, entry(i, i)))

  count = b.shape[-1 if left else -2]
  band = 1 if emit.code.module.gpu else min(_BAND, max(count, 1))  # A GPU shares out the columns.
  for at in emit.each((*b.shape[:-2], -(-count // band)), cost=band * n * n):
    substitute(at[:-1], _band(emit, at[-1] * band, band, count))


WRITERS: dict[str, Callable[["Emitter", Op, Buffer], None]] = {
  "concatenate": _concatenate,
  "dynamic_update_slice": _update_slice,
  "add_update": _add_rows,
  "scatter": functools.partial(_scatter, None),
  **{
    f"scatter-{name}": functools.partial(_scatter, name) for name in "add sub mul min max".split()
  },
  "accumulate": _accumulate,
  "symmetric_diagonal": triangles.diagonal,
  "symmetric_product": triangles.product,
  "symmetric_update": triangles.update,
  "cholesky": _cholesky,
  "triangular_solve": _solve_triangle,
}
# These change their first input where it stands, if nothing else needs it.
UPDATES = {name for name in WRITERS if "scatter" in name or "update" in name}
