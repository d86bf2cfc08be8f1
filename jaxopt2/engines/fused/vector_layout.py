"""One trial on a core, with neighbouring elements of its arrays in the SIMD lanes."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator

from jaxopt2.engines.fused.index import Index, Indices, last_axis
from jaxopt2.engines.fused.ir import Num
from jaxopt2.engines.fused.layout import Layout, Reduction, Shape

Part = tuple[Shape, Callable[[Indices], Indices], bool]  # Its shape, its indices, whether vectors.


class VectorLayout(Layout):
  """Splits a loop along an axis that is contiguous in memory, into vectors and a scalar rest."""

  trials_in_lanes = False

  def _parts(self, shape: Shape, wide: bool) -> Iterator[Part]:
    """With `wide`, the last axis longer than 1 is split."""
    width, axis = self.code.module.lanes, last_axis(shape)
    if not wide or axis is None or shape[axis] < width:
      yield shape, lambda at: at, False
      return
    vectors, rest = divmod(shape[axis], width)
    with_axis = lambda items, item: (*items[:axis], item, *items[axis + 1 :])
    lanes = Index.of(self.code.lane_numbers(), width)
    yield with_axis(shape, vectors), lambda at: with_axis(at, at[axis] * width + lanes), True
    if rest:
      yield with_axis(shape, rest), lambda at: with_axis(at, at[axis] + vectors * width), False

  def sweep(self, stop: Index) -> Iterator[Index]:
    width, most, vectors = self.code.module.lanes, stop.range[1], Index()
    if most >= 16:
      vectors, _ = stop.divmod(width, most // width + 1)
      for i in self.steps(Index(), vectors, most // width + 1):
        yield i * width + Index.of(self.code.lane_numbers(), width)
    yield from self.steps(vectors * width, stop, most)

  def each(
    self, shape: Shape, cost: int, in_turn: bool = False, wide: bool = False
  ) -> Iterator[Indices]:
    for part, place, _ in self._parts(shape, wide):
      yield from map(place, super().each(part, cost))

  def fills_vectors(self, shape: Shape, wide: bool) -> bool:
    return all(vectors for _, _, vectors in self._parts(shape, wide))

  def packs(self, shape: Shape, wide: bool, short: bool) -> Iterator[list[Indices]]:
    size = self.pack // 2 if short else self.pack
    for part, place, vectors in self._parts(shape, wide):
      for pack in self._groups(part, size if vectors else size * self.code.module.lanes):
        yield [*map(place, pack)]

  def reduce(self, job: Reduction) -> Iterator[tuple[Indices, Num, Num | None]]:
    """Vectors run across the results if they can. Failing that, across the terms of each."""
    length = lambda shape, wide: wide * next((n for n in reversed(shape) if n > 1), 0)
    across, along = length(job.shape, job.wide_results), length(job.extent, job.wide_terms)
    if across < min(along, 2 * self.code.module.lanes):
      yield from self._reduce_along(job)
      return
    for shape, place, vectors in self._parts(job.shape, job.wide_results):
      term = lambda at, inner, place=place: job.term(place(at), inner)
      start = job.start.spread() if vectors else job.start
      part = dataclasses.replace(job, shape=shape, term=term, start=start, symmetric=False)
      for at, total, _ in super().reduce(part):
        yield place(at), total, None

  def _reduce_along(self, job: Reduction) -> Iterator[tuple[Indices, Num, Num | None]]:
    (extent, place, vectors), *rest = self._parts(job.extent, True)
    term = lambda at, inner: job.term(at, place(inner))
    start = job.start.spread() if vectors else job.start
    for tile in self._reduce_tiles(dataclasses.replace(job, extent=extent, term=term, start=start)):
      totals = [total for _, total in tile]
      totals = _across_lanes(totals, job.combine) if vectors else totals
      for (at, _), total in zip(tile, totals, strict=True):
        for shape, beyond, _ in rest:
          last = lambda _, inner, at=at, beyond=beyond: job.term(at, beyond(inner))
          ((_, tail, _),) = super().reduce(
            dataclasses.replace(job, shape=(), extent=shape, term=last)
          )
          total = job.combine(total, tail)
        yield at, total, None


def _across_lanes(vectors: list[Num], combine: Callable[[Num, Num], Num]) -> list[Num]:
  """Each vector's lanes combined. Every round merges two vectors into one, so no lane is idle."""
  count, width, span = len(vectors), vectors[0].code.module.lanes, 1
  while span < width:
    own = [i if i & span == 0 else width + i - span for i in range(width)]
    other = [i + span for i in own]
    pairs = itertools.zip_longest(vectors[::2], vectors[1::2], fillvalue=vectors[-1])
    vectors = [combine(x.shuffle(y, own), x.shuffle(y, other)) for x, y in pairs]
    span *= 2
  return [lane for vector in vectors for lane in vector.lanes()][:count]
