"""Operations that must write their whole result to memory, each in its own order."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from jax import lax

from jaxopt2.engines.fused import triangles
from jaxopt2.engines.fused.elementary import divide, sqrt
from jaxopt2.engines.fused.elementwise import ARITHMETIC, identity
from jaxopt2.engines.fused.graph import Op
from jaxopt2.engines.fused.index import Index, Indices
from jaxopt2.engines.fused.ir import Num, Total
from jaxopt2.engines.fused.memory import Buffer
from jaxopt2.engines.fused.views import locate, window_start

if TYPE_CHECKING:
  from jaxopt2.engines.fused.emit import Emitter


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


def _less_products(start: Num, out: Buffer, products: Iterator[Num]) -> Num:
  total = Total(start.spread() if out.varying else start)
  for product in products:
    total.add(-product)
  return total.get()


def _cholesky(emit: "Emitter", op: Op, out: Buffer) -> None:
  """Reads the lower triangle. As in JAX, a matrix that is not positive definite gives NaN there."""
  (a,), steps = op.inputs, emit.layout.steps
  *batch, n, _ = a.shape

  def factor(at: Indices) -> None:
    def reduced(i: Index, j: Index) -> Num:
      products = (out.load((*at, i, k)) * out.load((*at, j, k)) for k in emit.layout.sweep(j))
      return _less_products(emit.element(a, (*at, i, j)), out, products)

    for j in steps(Index(), n, n):
      pivot = reduced(j, j)
      root = sqrt((pivot > 0).select(pivot, float("nan")))
      emit.store(out, (*at, j, j), root)
      for i in steps(j + 1, n, n):
        emit.store(out, (*at, i, j), reduced(i, j) * divide(root.like(1), root))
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
  for *batch, column in emit.each((*b.shape[:-2], b.shape[-1 if left else -2]), cost=n * n):
    entry = lambda i, k, z=batch: emit.element(a, (*z, k, i) if transposed else (*z, i, k))
    place = lambda i, z=batch, c=column: (*z, i, c) if left else (*z, c, i)
    for done in emit.layout.steps(Index(), n, n):
      i = order(done)
      earlier = map(order, emit.layout.steps(Index(), done, n))
      products = (entry(i, k) * out.load(place(k)) for k in earlier)
      value = _less_products(emit.element(b, place(i)), out, products)
      emit.store(out, place(i), value if params["unit_diagonal"] else divide(value, entry(i, i)))


WRITERS: dict[str, Callable[["Emitter", Op, Buffer], None]] = {
  "concatenate": _concatenate,
  "dynamic_update_slice": _update_slice,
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
