"""The two ways to put a trial on a GPU: on one thread, or on a team that shares memory."""

import collections
import contextlib
import math
from collections.abc import Iterator

import numpy as np

from jaxopt2.engines.fused.index import Index, Indices, unravel
from jaxopt2.engines.fused.ir import I32, I64, Code, Num, Pointer
from jaxopt2.engines.fused.layout import Layout, Reduction, Shape
from jaxopt2.engines.fused.memory import Buffer, stored_dtype

WARP = 32


class ThreadLayout(Layout):
  """A thread a trial. Loops are unrolled, so that every array can become registers."""

  size = 1

  def __init__(self, code: Code, unroll: int):
    super().__init__(code, Pointer("null"), 4, unroll)
    self._spare: dict[tuple[int, np.dtype], list[Pointer]] = collections.defaultdict(list)

  def allocate(self, shape: Shape, dtype: np.dtype, varying: bool) -> Buffer:
    count, stored = math.prod(shape), stored_dtype(dtype, varying)
    if spare := self._spare[count, dtype]:
      return Buffer(self.code, spare.pop(), shape, dtype)
    self.arena.take(count * stored.itemsize)  # The arena only counts the bytes.
    return Buffer(self.code, self.code.alloca(self.code.module.type(stored), count), shape, dtype)

  def release(self, buffer: Buffer) -> None:
    self._spare[math.prod(buffer.shape), buffer.dtype].append(buffer.pointer)


class TeamLayout(Layout):
  """`size` threads a trial: part of a warp, a warp or a block.

  Arrays are in shared memory and their elements are split among the threads, with a barrier
  around each write. Every thread computes all single numbers, so the team branches as one.
  """

  def __init__(self, code: Code, size: int):
    self.size = size
    thread = code.call("llvm.nvvm.read.ptx.sreg.tid.x", I32)
    self._rank = thread % size
    self._members = code.constant(2 ** min(size, WARP) - 1, I32) << (thread - self._rank)
    code.module.definitions["@shared"] = "@shared = external addrspace(3) global [0 x i8], align 16"
    team_bytes = code.result("load i32, ptr @team_bytes", I32)
    memory = code.offset(Pointer("@shared", 3), "i8", thread // size * team_bytes)
    super().__init__(code, memory, 8, unroll=96)

  def shared_bytes(self, float_bytes: int) -> int:
    """Fixes each team's share once all is allocated, and returns what a block needs."""
    skew = max(self.size * float_bytes, 8) % 128  # The teams of a warp start in different banks.
    share = -(-self.arena.size // 128) * 128 + skew
    self.code.module.definitions["@team_bytes"] = f"@team_bytes = private constant i32 {share}"
    return share * max(WARP // self.size, 1)

  def arrange(self, shape: Shape) -> tuple[Shape | None, int]:
    """Rows of odd length, or threads that each walk a row would queue at one memory bank."""
    if len(shape) < 2 or math.prod(shape[:-1]) < 2 or shape[-1] < 4:
      return super().arrange(shape)
    padded = (*shape[:-1], shape[-1] | 1)
    return tuple(math.prod(padded[axis + 1 :]) for axis in range(len(shape))), math.prod(padded)

  def single_numbers(self) -> contextlib.AbstractContextManager[None]:
    """A team that disagreed on one rounding could branch apart and wait for ever at a barrier."""
    return self.code.as_written()

  def _barrier(self) -> None:
    if self.size > WARP:
      text = self.code.external("llvm.nvvm.barrier0", "void")
    else:
      text = self.code.external("llvm.nvvm.bar.warp.sync", "void", self._members)
    if self.code.last_line != text:
      self.code.do(text)

  def _share(self, count: int, rank: Num, threads: int, cost: int) -> Iterator[Index]:
    """This thread's part of `range(count)`."""
    passes, rest = divmod(count, threads)
    own = Index.of(rank, threads)
    for tile in self.tiles((passes,), self._innermost((passes,), cost)):
      for (i,) in tile:
        yield i * threads + own
    if rest:
      with self.code.when(rank < rest):
        yield Index.of(rank, rest) + passes * threads

  def each(
    self, shape: Shape, cost: int, in_turn: bool = False, wide: bool = False
  ) -> Iterator[Indices]:
    self._barrier()
    if in_turn or not shape:
      with self.code.when(self._rank.equals(0)):
        yield from super().each(shape, cost)
    else:
      # A thread keeps to one column, so that what depends only on the column is loaded once.
      rows, columns = math.prod(shape[:-1]), shape[-1]
      across = min(columns, self.size)
      down = min(self.size // across, rows)
      with self.code.when(self._rank < across * down):
        for column in self._share(columns, self._rank % across, across, cost * -(-rows // down)):
          for row in self._share(rows, self._rank // across, down, cost):
            yield (*unravel(row, shape[:-1]), column)
    self._barrier()

  def reduce(self, job: Reduction) -> Iterator[tuple[Indices, Num, Num | None]]:
    results, terms = math.prod(job.shape), math.prod(job.extent)
    group = 1  # Threads on each result. They take turns over its terms, then pool their sums.
    while 2 * group <= min(WARP, self.size // results, terms * job.cost // 6, terms):
      group *= 2

    def total(at: Indices) -> Num:
      sums = [self.code.variable(job.start) for _ in range(2 if terms > 8 * group else 1)]
      for number, k in enumerate(self._share(terms, self._rank % group, group, job.cost)):
        part = sums[number % len(sums)]
        part.set(job.combine(part.get(), job.term(at, unravel(k, job.extent))))
      value = job.combine(sums[0].get(), sums[1].get()) if len(sums) > 1 else sums[0].get()
      with self.single_numbers():
        for level in range(group.bit_length() - 1):
          value = job.combine(value, self._exchange(value, 1 << level))
      return value

    if results == 1:
      at = (Index(),) * len(job.shape)
      yield at, total(at), None
    elif group == 1:
      for at in self.each(job.shape, job.cost * terms):
        yield at, total(at), None
    else:  # Spare threads repeat the last result, since all must take part in an exchange.
      self._barrier()
      number = self._rank // group
      at = unravel(Index.of((number < results).select(number, results - 1), results), job.shape)
      yield at, total(at), (number < results) & (self._rank % group).equals(0)
      self._barrier()

  def _exchange(self, value: Num, distance: int) -> Num:
    """`value` from the thread whose number differs in the bit `distance`."""
    code = self.code

    def word(bits: Num) -> Num:
      arguments = self._members, bits, code.constant(distance, I32), code.constant(WARP - 1, I32)
      return code.result(code.external("llvm.nvvm.shfl.sync.bfly.i32", "i32", *arguments), I32)

    if value.dtype.itemsize < 4:
      return word(value.astype(I32)).astype(value.dtype)
    if value.dtype.itemsize == 4:
      return word(value.bitcast(I32)).bitcast(value.dtype)
    bits = value.bitcast(I64)
    low, high = (word(half.astype(I32)).cast("zext", I64) for half in (bits, bits >> 32))
    return (low | (high << 32)).bitcast(value.dtype)
