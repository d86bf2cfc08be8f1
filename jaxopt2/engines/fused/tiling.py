"""Runs a loss's forward and backward passes a block of samples at a time.

JAX computes each intermediate array for all samples before the next. Where those arrays only feed
sums over the samples, one loop over blocks gives the same sums from arrays that stay in cache.
"""

import collections
import functools
import math

from jaxopt2.engines.fused.elementwise import ELEMENTWISE, identity
from jaxopt2.engines.fused.graph import Builder, Op, Region, Value, prune
from jaxopt2.engines.fused.ir import I32

_VIEWS = ("spread", "reshape", "slice", "windows")
_SHORTEST_BLOCK = 8  # Each block reads and writes every running sum.
Axes = list[int | None]


def tile(graph: Builder, region: Region, budget: int, vector: int) -> None:
  """Rewrites `region` so that a block's arrays have about `budget` elements, if they have more.

  `vector` is how many neighbouring elements the layout handles at once.
  """
  for op in region.ops:
    for inner in op.regions:
      tile(graph, inner, budget, vector)
  sums = [op for op in region.ops if op.name == "reduce"]
  lengths = {op.inputs[0].shape[axis] for op in sums for axis in op.params["axes"]}
  options = [_Samples(region, n) for n in sorted(lengths) if n >= 4 * _SHORTEST_BLOCK]
  best = max(options, key=lambda samples: samples.saved, default=None)
  if best is not None and best.saved > 2 * budget:
    best.rewrite(
      graph, max(budget * best.length // best.saved, _SHORTEST_BLOCK, 4 * vector), vector
    )


def _input_axes(op: Op, axis: int) -> Axes | None:
  """Which axis of each input runs with this axis of the result; None if they cannot be split."""
  shape, x = op.outputs[0].shape, op.inputs[0] if op.inputs else None
  if op.name in ELEMENTWISE or (op.name == "concatenate" and op.params["dimension"] != axis):
    return [axis if v.shape and v.shape[axis] == shape[axis] else None for v in op.inputs]
  if op.name == "add_update" and axis > 0:
    return [axis, axis]
  if x is None:
    return None
  if op.name == "reduce":
    return [[a for a in range(len(x.shape)) if a not in op.params["axes"]][axis]]
  same_length = [a for a, size in enumerate(x.shape) if size == shape[axis]]
  if op.name == "spread":
    return [next((a for a in same_length if op.params["axes"][a] == axis), None)]
  if op.name == "reshape":
    before = math.prod(shape[:axis])
    matching: Axes = [a for a in same_length if math.prod(x.shape[:a]) == before]
    return matching[:1] or None
  if op.name == "slice" and axis in same_length and op.params["strides"][axis] == 1:
    return [axis]
  if op.name == "windows" and axis in same_length and shape[axis + len(x.shape)] == 1:
    return [axis]
  if op.name == "pad" and not any(op.params["padding_config"][axis]):
    return [axis, None]
  return None


def _behind_views(value: Value, axis: int | None) -> tuple[Value, int | None]:
  while axis is not None and value.op and value.op.name in _VIEWS:
    if (axes := _input_axes(value.op, axis)) is None:
      break
    value, axis = value.op.inputs[0], axes[0]
  return value, axis


def _reads(op: Op) -> list[Value]:
  """Inputs, and everything that nested regions use."""
  inner = [v for region in op.regions for o in region.ops for v in _reads(o)]
  return [*op.inputs, *inner, *(v for region in op.regions for v in region.results)]


class _Samples:
  """The operations of a region that can be split along axes of one `length`.

  Members are sums over such an axis, and what they are computed from. A member that needs a
  finished sum belongs to a later pass over the samples.
  """

  def __init__(self, region: Region, length: int):
    self.region, self.length = region, length
    self.axis: dict[Value, int] = {}  # Of members' results; a sum over the samples has none.
    self.members: dict[Op, Axes] = {}
    for op in reversed(region.ops):
      self._consider(op)
    self.passes: dict[Op, int] = {}  # A member's pass; for any other, the pass that it precedes.
    whole = set(region.results)
    for op in region.ops:
      sources = [
        _behind_views(*pair) for pair in zip(op.inputs, self.members.get(op, ()), strict=False)
      ]
      sources = sources if op in self.members else [(value, None) for value in _reads(op)]
      self.passes[op] = max((self._earliest(*source) for source in sources), default=0)
      if op.name not in _VIEWS:
        whole |= {_base(v) for v, axis in sources if not self._flows(v, axis, self.passes[op])}
    self.saved = self._saving(whole)

  def _consider(self, op: Op) -> None:
    out, axes = op.outputs[0], None
    if op.name not in _VIEWS and out in self.axis:
      axes = _input_axes(op, self.axis[out])
    if axes is None:
      self.axis.pop(out, None)
      if op.name == "reduce":
        axes = [a for a in op.params["axes"] if op.inputs[0].shape[a] == self.length][:1]
    if axes:
      self.members[op] = axes
      for value, axis in map(_behind_views, op.inputs, axes):
        if axis is not None:
          self.axis.setdefault(value, axis)

  def _earliest(self, value: Value, axis: int | None) -> int:
    if value.op is None or value.op not in self.passes:
      return 0
    in_step = axis is not None and self.axis.get(value) == axis
    return self.passes[value.op] + (value.op in self.members and not in_step)

  def _flows(self, value: Value, axis: int | None, number: int) -> bool:
    """Whether a block of `value` is made in this pass."""
    made_here = value.op in self.members and self.passes[value.op] == number
    return made_here and axis is not None and self.axis.get(value) == axis

  def _saving(self, whole: set[Value]) -> int:
    """Elements that are read more than once and need no longer all be kept, less those that do."""
    readers: collections.Counter[Value] = collections.Counter()
    for op, axes in self.members.items():
      sources = {v for v, axis in map(_behind_views, op.inputs, axes) if axis is not None}
      readers.update(sources)
    reread = sum(v.size for v, n in readers.items() if n > 1 or (v.op and v.op.name == "reduce"))
    return reread - 2 * sum(v.size for v in whole if v.op in self.members and v in self.axis)

  def rewrite(self, graph: Builder, block: int, vector: int) -> None:
    block = min(block, self.length // 2)
    # Best is a block of whole vectors, and next best one that leaves no remainder.
    sizes = range(block, block // 2, -1)
    block = min(sizes, key=lambda size: (size % vector != 0, self.length % size != 0))
    ops: list[Op] = []
    needed = set(self.region.results)
    for number in reversed(range(max(self.passes.values()) + 1)):
      present = [op for op in self.region.ops if self.passes[op] == number]
      wanted = [op.outputs[0] for op in present if op in self.members and op.outputs[0] in needed]
      if wanted:
        loop = graph.region((), functools.partial(self._loop, graph, number, wanted, block))
        prune(loop, needed)
        ops = loop.ops + ops
      others = Region([], [op for op in present if op not in self.members], list(needed))
      prune(others, needed)
      ops = others.ops + ops
    self.region.ops = ops

  def _loop(self, graph: Builder, number: int, wanted: list[Value], block: int) -> list[Value]:
    """One pass. Its results take the places of `wanted`, so that their readers need no change."""
    zero = graph.constant(0, I32)

    def advance(carried: list[Value], count: Value, size: int) -> list[Value]:
      start = graph.op("mul", [count, graph.constant(block, I32)], (), I32)
      corner = lambda value, axis: [start if a == axis else zero for a in range(len(value.shape))]
      made: dict[Value, Value] = {}

      def copy(op: Op, axis: int | None, axes: Axes) -> Value:
        (out,) = op.outputs
        shape = [size if a == axis else n for a, n in enumerate(out.shape)]
        return graph.op(op.name, [*map(part, op.inputs, axes)], shape, out.dtype, **op.params)

      def part(value: Value, axis: int | None) -> Value:
        if axis is None:
          return value
        if self._flows(value, axis, number):
          return made[value]
        if value.op and value.op.name in _VIEWS and (axes := _input_axes(value.op, axis)):
          return copy(value.op, axis, axes)
        shape = [size if a == axis else n for a, n in enumerate(value.shape)]
        return graph.op("dynamic_slice", [value, *corner(value, axis)], shape, value.dtype)

      for op in self.region.ops:
        if op in self.members and self.passes[op] == number:
          made[op.outputs[0]] = copy(op, self.axis.get(op.outputs[0]), self.members[op])
      results = []
      for value, so_far in zip(wanted, carried, strict=True):
        name, inputs, params = combines[value], [so_far, made[value]], {}
        if value in self.axis:
          inputs += corner(value, self.axis[value])
        elif value.size > 1 and (summed := made[value].op):
          name, inputs, params = "reduce", [*summed.inputs, so_far], summed.params
        results.append(graph.op(name, inputs, value.shape, value.dtype, **params))
      return results

    combines = {
      v: v.op.params["combine"] if v.op and v not in self.axis else "dynamic_update_slice"
      for v in wanted
    }
    initial = [
      graph.unset(v) if v in self.axis else graph.full(v, identity(combines[v], v.dtype))
      for v in wanted
    ]
    blocks, rest = divmod(self.length, block)
    results = graph.repeat(blocks, initial, lambda count, carried: advance(carried, count, block))
    if rest:
      results = advance(results, graph.constant(blocks, I32), rest)
    for old, new in zip(wanted, results, strict=True):
      assert new.op is not None
      old.op = new.op
      new.op.outputs[new.op.outputs.index(new)] = old
    return wanted


def _base(value: Value) -> Value:
  while value.op and value.op.name in _VIEWS:
    value = value.op.inputs[0]
  return value
