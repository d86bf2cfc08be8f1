"""Where one trial's arrays live, and how loops over their elements are written.

`Layout` runs a trial's elements in turn, as a GPU thread or a SIMD lane does. Other layouts
override it to share the elements among a GPU's threads or a core's lanes.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxopt2.engines.fused.index import Index, Indices
from jaxopt2.engines.fused.ir import I32, I64, Code, Num, Pointer
from jaxopt2.engines.fused.memory import Arena, Buffer, stored_dtype

Shape = tuple[int, ...]
_ACCUMULATORS = 12  # With their operands, these fill the 16 registers of AVX2.


@dataclasses.dataclass
class Reduction:
  """For each index into `shape`, `term(index, inner)` combined over all `inner` in `extent`.

  `wide_results` and `wide_terms` say that the last axis of each is contiguous in what `term` reads.
  A `symmetric` result equals its transpose.
  """

  shape: Shape
  extent: Shape
  term: Callable[[Indices, Indices], Num]
  combine: Callable[[Num, Num], Num]
  start: Num
  cost: int
  wide_results: bool
  wide_terms: bool
  symmetric: bool


class Layout:
  """Arrays sit in one block of memory. A loop's body may grow to `unroll` instructions."""

  trials_in_lanes = True

  def __init__(self, code: Code, memory: Pointer, alignment: int, unroll: int, pack: int = 1):
    self.code, self.memory, self.unroll, self.pack = code, memory, unroll, pack
    self.arena = Arena(alignment)
    self.index_dtype = I32 if code.module.gpu else I64
    self._starts: dict[Buffer, int] = {}

  def allocate(self, shape: Shape, dtype: np.dtype, varying: bool) -> Buffer:
    strides, count = self.arrange(shape)
    lanes = self.code.module.lanes if varying else 1
    start = self.arena.take(count * lanes * stored_dtype(dtype, varying).itemsize)
    pointer = self.code.offset(self.memory, "i8", start)
    buffer = Buffer(self.code, pointer, shape, dtype, varying, strides)
    self._starts[buffer] = start
    return buffer

  def arrange(self, shape: Shape) -> tuple[Shape | None, int]:
    """An array's strides, if not the usual ones, and the elements it spans."""
    return None, math.prod(shape)

  def release(self, buffer: Buffer) -> None:
    self.arena.release(self._starts.pop(buffer))

  def written(self, buffer: Buffer) -> None:
    """Called once an operation has filled `buffer`."""

  def single_numbers(self) -> contextlib.AbstractContextManager[None]:
    """The context in which to compute a value of size one."""
    return contextlib.nullcontext()

  def steps(self, start: Index, stop: Index | int, size: int) -> Iterator[Index]:
    """Counts in order, on every thread that gets here. `size` bounds the count."""
    stop = Index() + stop
    if not start.terms and not stop.terms and size**2 <= self.unroll:
      yield from map(Index, range(start.constant, stop.constant))
    else:
      first, end = (i.num(self.code, self.index_dtype) for i in (start, stop))
      with self.code.count(first, end) as i:
        yield Index.of(i, size)

  def sweep(self, stop: Index) -> Iterator[Index]:
    """Counts from 0 along an axis that is contiguous in memory, in any order."""
    return self.steps(Index(), stop, stop.range[1])

  def tiles(self, shape: Sequence[int], tile: Sequence[int]) -> Iterator[list[Indices]]:
    """Covers `shape` with loops. Each item is a tile: indices to handle in one loop body."""
    if not shape:
      yield [()]
      return
    for heads in self._runs(shape[0], tile[0]):
      for tails in self.tiles(shape[1:], tile[1:]):
        yield [(head, *tail) for head in heads for tail in tails]

  def _runs(self, size: int, run: int) -> Iterator[list[Index]]:
    looped = size // run * run if size >= 2 * run else 0
    if looped:
      with self.code.count(self.code.constant(0, self.index_dtype), looped // run) as i:
        yield [Index.of(i, looped // run) * run + k for k in range(run)]
    if looped < size:
      yield [Index(k) for k in range(looped, size)]

  def _innermost(self, shape: Shape, cost: int, most: int = 5) -> list[int]:
    """A tile of whole inner axes while they fit the budget, then a short run of the next."""
    room, tile = max(self.unroll // max(cost, 1), 1), []
    for size in reversed(shape):
      tile.append(max(size, 1) if size <= room else _even_run(size, min(room, most)))
      room = room // max(size, 1) if size <= room else 1
    return tile[::-1]

  def each(
    self, shape: Shape, cost: int, in_turn: bool = False, wide: bool = False
  ) -> Iterator[Indices]:
    """Every index into `shape`, in order. With `wide`, its last axis is contiguous in memory."""
    for tile in self.tiles(shape, self._innermost(shape, cost)):
      yield from tile

  def fills_vectors(self, shape: Shape, wide: bool) -> bool:
    """Whether a loop over `shape` uses every lane throughout."""
    return True

  def packs(self, shape: Shape, wide: bool, short: bool) -> Iterator[list[Indices]]:
    """Every index into `shape`, in groups for `packing`. A `short` function needs less of it."""
    return self._groups(shape, self.pack)

  def _groups(self, shape: Shape, size: int) -> Iterator[list[Indices]]:
    room, tile = size, [1] * len(shape)
    for axis in reversed(range(len(shape))):
      tile[axis] = math.gcd(shape[axis], room)
      room //= tile[axis]
    longest = max(range(len(shape)), key=lambda axis: shape[axis] // tile[axis])
    tile[longest] = min(tile[longest] * room, shape[longest])
    yield from self.tiles(shape, tile)

  def reduce(self, job: Reduction) -> Iterator[tuple[Indices, Num, Num | None]]:
    """Gives each result's index and value, and a condition on storing it."""
    for tile in self._reduce_tiles(job):
      for at, total in tile:
        yield at, total, None

  def _reduce_tiles(self, job: Reduction) -> Iterator[list[tuple[Indices, Num]]]:
    """Several sums always advance together: one alone would wait on each addition."""
    if math.prod(job.shape) == 1:
      at = (Index(),) * len(job.shape)
      totals = [self.code.variable(job.start) for _ in range(4)]
      used = 1
      for tile in self.tiles(job.extent, self._innermost(job.extent, job.cost)):
        ways = 4 if math.prod(job.extent) > 12 else 2 if math.prod(job.extent) > 4 else 1
        for total, inner in zip(itertools.cycle(totals[:ways]), tile):
          total.set(job.combine(total.get(), job.term(at, inner)))
        used = max(used, min(ways, len(tile)))
      sums = [total.get() for total in totals[:used]]
      while len(sums) > 1:
        sums = [*sums[2:], job.combine(sums[0], sums[1])]
      yield [(at, sums[0])]
      return
    mirrored = job.symmetric and job.shape[0] <= _ACCUMULATORS
    for tile in _triangle(job.shape[0]) if mirrored else self.tiles(job.shape, self._block(job)):
      totals = [self.code.variable(job.start) for _ in tile]
      for inner_tile in self.tiles(
        job.extent, self._innermost(job.extent, job.cost * len(tile), 2)
      ):
        for inner, (at, total) in itertools.product(inner_tile, zip(tile, totals, strict=True)):
          total.set(job.combine(total.get(), job.term(at, inner)))
      places = lambda at: dict.fromkeys([at, at[::-1]] if mirrored else [at])
      yield [(p, total.get()) for at, total in zip(tile, totals, strict=True) for p in places(at)]

  def _block(self, job: Reduction) -> list[int]:
    """Which results to sum together: as many as fit in registers, over two axes to share loads."""
    if math.prod(job.shape + job.extent) * job.cost <= self.unroll:
      return [max(size, 1) for size in job.shape]
    block = [1] * len(job.shape)
    axes = [axis for axis, size in enumerate(job.shape) if size > 1][-2:]
    for axis in reversed(axes if job.cost <= 16 else ()):
      room = _ACCUMULATORS // math.prod(block)
      block[axis] = _even_run(job.shape[axis], min(room, 4 if len(axes) == 2 else 10))
    return block


def _triangle(size: int) -> Iterator[list[Indices]]:
  """The indices on and below a diagonal, in even tiles that fit the registers."""
  pairs: list[Indices] = [(Index(i), Index(j)) for i in range(size) for j in range(i + 1)]
  length = math.ceil(len(pairs) / math.ceil(len(pairs) / 10))
  return (pairs[start : start + length] for start in range(0, len(pairs), length))


def _even_run(size: int, most: int) -> int:
  """A run of at most `most`, a little shorter if that leaves no remainder."""
  exact = [run for run in range(most, most // 2, -1) if run > 1 and size % run == 0]
  return min(exact[0] if exact else most, size)
