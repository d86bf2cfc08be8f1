"""Several trials on a core, one in each SIMD lane."""

import math
from collections.abc import Iterator

import numpy as np

from jaxopt2.engines.fused.index import Indices
from jaxopt2.engines.fused.layout import Layout, Shape
from jaxopt2.engines.fused.memory import Buffer, stored_dtype

_IN_REGISTERS = 4  # Elements.


class LaneLayout(Layout):
  """Each element takes a whole register, so only the smallest arrays are kept in them."""

  def allocate(self, shape: Shape, dtype: np.dtype, varying: bool) -> Buffer:
    count = math.prod(shape)
    if not 1 < count <= _IN_REGISTERS:
      return super().allocate(shape, dtype, varying)
    element = self.code.module.type(stored_dtype(dtype, varying), varying)
    return Buffer(self.code, self.code.alloca(element, count, zeroed=True), shape, dtype, varying)

  def release(self, buffer: Buffer) -> None:
    if buffer in self._starts:
      super().release(buffer)

  def written(self, buffer: Buffer) -> None:
    """Makes readers load it. LLVM would keep what it has stored, and so spill a second copy."""
    if buffer in self._starts:
      self.code.do(f'call void asm sideeffect "", "r,~{{memory}}"({self.memory})')

  def packs(self, shape: Shape, wide: bool, short: bool) -> Iterator[list[Indices]]:
    for pack in super().packs(shape, wide, short):
      yield from (pack[i : i + 2] for i in range(0, len(pack), 2)) if short else [pack]
