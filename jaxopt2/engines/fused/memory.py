"""Arrays in memory, and the allocator that packs them."""

import math
from collections.abc import Sequence

import numpy as np

from jaxopt2.engines.fused.index import Indices, ravel, strides_of
from jaxopt2.engines.fused.ir import BOOL, I8, I32, I64, Code, Num, Pointer


def stored_dtype(dtype: np.dtype, varying: bool) -> np.dtype:
  """Flags take a byte, as in XLA; across lanes they take the size that vector masks have."""
  return (I32 if varying else I8) if dtype == BOOL else dtype


class Buffer:
  """An array in memory. If it is `varying`, each element is a vector with one number a lane."""

  def __init__(
    self,
    code: Code,
    pointer: Pointer,
    shape: Sequence[int],
    dtype: np.dtype,
    varying: bool = False,
    strides: Sequence[int] | None = None,
  ):
    self.code, self.pointer, self.shape, self.dtype = code, pointer, tuple(shape), dtype
    self.varying, self.strides = varying, strides or strides_of(shape)
    self._stored = stored_dtype(dtype, varying)
    self._scalar_type = code.module.type(self._stored)
    self._type = code.module.type(self._stored, varying)
    self.index_dtype = I32 if code.module.gpu else I64

  def lane(self, lane: Num) -> "Buffer":
    """One lane's numbers, as an array of its own."""
    pointer = self.code.offset(self.pointer, self._scalar_type, lane)
    strides = [stride * self.code.module.lanes for stride in self.strides]
    view = Buffer(self.code, pointer, self.shape, self.dtype, strides=strides)
    view._stored, view._type, view._scalar_type = self._stored, self._scalar_type, self._scalar_type
    return view

  def flat(self) -> "Buffer":
    """The same elements along one axis. The strides must be the usual ones."""
    return Buffer(self.code, self.pointer, [math.prod(self.shape)], self.dtype, self.varying)

  def row(self, row: Num) -> "Buffer":
    """The array that follows this one `row` times, as in a batch."""
    pointer = self.code.offset(self.pointer, self._type, row.astype(I64) * math.prod(self.shape))
    return Buffer(self.code, pointer, self.shape, self.dtype)

  def _position(self, indices: Indices) -> tuple[Num, bool]:
    """Where an element is, and whether the lanes want it and those that follow it."""
    flat = ravel(indices, self.strides)
    first = None if self.varying else flat.first_lane
    return (first or flat).num(self.code, self.index_dtype), first is not None

  def load(self, indices: Indices, version: int | None = None) -> Num:
    return self.load_at(*self._position(indices), version)

  def load_at(self, position: Num, onwards: bool = False, version: int | None = None) -> Num:
    """Loads with one `version` promise to see the same contents, so they are merged and hoisted."""
    code, varying = self.code, self.varying or position.varying or onwards
    loaded = code.module.type(self._stored, varying)
    if position.varying:
      address, everywhere = self._addresses(position), code.constant(True, BOOL).spread()
      unused = Num(code, "poison", self._stored, True, None)
      text = code.external(self._intrinsic("gather"), loaded, address, everywhere, unused)
    else:
      address = code.offset(self.pointer, self._type, position)
      text = f"load {loaded}, {address}, align {self._stored.itemsize}"
    if version is None:
      return code.result(text, self._stored, varying).astype(self.dtype)
    return code.pure(f"{text} ; {version}", self._stored, varying, address).astype(self.dtype)

  def store(self, indices: Indices, value: Num, mask: Num | None = None) -> None:
    """Stores `value` where `mask` is set."""
    code, (position, onwards) = self.code, self._position(indices)
    varying = self.varying or position.varying or onwards
    value = (value.spread() if varying else value).astype(self._stored)
    if position.varying:
      mask = code.constant(True, BOOL) if mask is None else mask
      address = self._addresses(position)
      code.do(code.external(self._intrinsic("scatter"), "void", value, address, mask.spread()))
      return
    address = code.offset(self.pointer, self._type, position)
    place = f"{address}, align {self._stored.itemsize}"
    if mask is not None and mask.varying:
      old = code.result(f"load {value.type}, {place}", self._stored, True)
      value, mask = mask.select(value, old), None
    if mask is None:
      # Or LLVM turns a blend into a masked store, which is ten times slower on AMD before Zen 4.
      volatile = "volatile " if varying and value.text in code.blends else ""
      code.do(f"store {volatile}{value}, {place}")
    else:
      with code.when(mask):
        code.do(f"store {value}, {place}")

  def _addresses(self, position: Num) -> Pointer:
    """A pointer for each lane."""
    lanes = self.code.module.lanes
    if self.varying:
      position = position * lanes + self.code.lane_numbers()
    addresses = self.code.offset(self.pointer, self._scalar_type, position)
    addresses.type = f"<{lanes} x ptr>"
    return addresses

  def _intrinsic(self, name: str) -> str:
    lanes, kind = self.code.module.lanes, "f" if self.dtype.kind == "f" else "i"
    return f"llvm.masked.{name}.v{lanes}{kind}{8 * self._stored.itemsize}.v{lanes}p0"


class Arena:
  """Hands out byte ranges, lowest first, so that dead arrays' cache lines are used again."""

  def __init__(self, alignment: int):
    self.alignment, self.size = alignment, 0
    self._taken: dict[int, int] = {}

  def take(self, size: int) -> int:
    size = max(-(-size // self.alignment), 1) * self.alignment
    start = 0
    for begin, end in sorted(self._taken.items()):
      if begin - start >= size:
        break
      start = end
    self._taken[start] = start + size
    self.size = max(self.size, start + size)
    return start

  def release(self, start: int) -> None:
    del self._taken[start]
