"""The operations of `jaxopt2.symmetric`, on the lower triangle alone."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from jaxopt2.engines.fused.graph import Op
from jaxopt2.engines.fused.index import Index
from jaxopt2.engines.fused.ir import Num, Total
from jaxopt2.engines.fused.memory import Buffer

if TYPE_CHECKING:
  from jaxopt2.engines.fused.emit import Emitter

_ROWS = 4  # They share each column's loads.
_LARGEST_UNROLLED = 10


def _bands(emit: "Emitter", size: int) -> Iterator[list[Index]]:
  """The rows, a few at a time."""
  with emit.stage():
    if size <= _LARGEST_UNROLLED:
      for first in range(0, size, _ROWS):
        yield [Index(row) for row in range(first, min(first + _ROWS, size))]
    else:
      for tile in emit.layout.tiles((size,), (_ROWS,)):
        yield [row for (row,) in tile]


def _columns(emit: "Emitter", rows: list[Index]) -> Iterator[tuple[Index, int]]:
  """Each column that a band has in the triangle, and how many of its rows lie above that."""
  for column in emit.layout.sweep(rows[0]):
    yield column, 0
  for above, column in enumerate(rows):
    yield column, above


def diagonal(emit: "Emitter", op: Op, out: Buffer) -> None:
  for rows in _bands(emit, out.shape[0]):
    for column, above in _columns(emit, rows):
      for row in rows[above:]:
        value = emit.element(op.inputs[0], (row,))
        emit.store(out, (row, column), value if row is column else value.like(0))


def product(emit: "Emitter", op: Op, out: Buffer) -> None:
  """An entry below the diagonal adds to its row's sum, and for its mirror image to its column's."""
  (matrix, vector), zero = op.inputs, emit.code.constant(0, out.dtype)
  for rows in _bands(emit, out.shape[0]):
    sums = {row: Total(zero.spread() if out.varying else zero) for row in rows}
    own = {row: emit.element(vector, (row,)) for row in rows}
    for column, above in _columns(emit, rows):
      total = sums[column].get() if column in sums else out.load((column,))
      for row in rows[above:]:
        entry = emit.element(matrix, (row, column))
        total += entry * own[row]
        if row is not column:
          sums[row].add(entry * emit.element(vector, (column,)))
      emit.store(out, (column,), total)


def update(emit: "Emitter", op: Op, out: Buffer) -> None:
  """A lane that must keep its matrix adds zero to it, which costs less than masking each entry."""
  (matrix, factor, *vectors), mask = op.inputs, emit.mask(out)
  emit.copy(matrix, out)

  def unless_idle(value: Num, neutral: float) -> Num:
    return value if mask is None else mask.select(value, neutral)

  scale = unless_idle(emit.element(factor, ()), 1)
  for rows in _bands(emit, out.shape[0]):
    lefts = [[unless_idle(emit.element(v, (row,)), 0) for v in vectors[::2]] for row in rows]
    for column, above in _columns(emit, rows):
      rights = [unless_idle(emit.element(v, (column,)), 0) for v in vectors[1::2]]
      for row, left in zip(rows[above:], lefts[above:], strict=True):
        entry = out.load((row, column)) * scale
        for x, y in zip(left, rights, strict=True):
          entry = x.intrinsic("fmuladd", y, entry)
        out.store((row, column), entry)
