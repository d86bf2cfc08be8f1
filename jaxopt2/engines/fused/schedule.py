"""Decides which arrays are stored, until when, and which values differ between lanes.

An elementwise result whose elements are each wanted once is not stored: it is computed inside the
loop that wants it. Single numbers live in registers and need no decisions.
"""

import collections
import math
from collections.abc import Hashable, Iterable

from jaxopt2.engines.fused.elementwise import ELEMENTWISE, FUNCTIONS
from jaxopt2.engines.fused.graph import Op, Region, Value
from jaxopt2.engines.fused.index import last_axis
from jaxopt2.engines.fused.views import FREE_VIEWS, VIEWS
from jaxopt2.engines.fused.writers import UPDATES, WRITERS

# In additions.
_COSTS = dict.fromkeys(FREE_VIEWS, 0) | dict.fromkeys(FUNCTIONS, 20) | {"stage": 10}
_DEEPEST = 40  # A longer chain of unstored values is cut, to bound recursion.
_VECTOR = 8  # Elements; a shorter axis fills few vectors.
_REPEATED = {*FREE_VIEWS, "abs", "neg"}  # Cheaper to do again than to store.
_AGAIN = "again"  # Stands for a reader that may want an element more than once.


class Schedule:
  """The decisions for a set of regions."""

  def __init__(self, regions: Iterable[Region], packs: bool = False):
    """With `packs`, an elementary function gets a loop of its own, for `packing`."""
    self._fusable = {*ELEMENTWISE, *VIEWS} - {"stage", *(FUNCTIONS if packs else ())}
    self.lazy: set[Value] = set()
    self.varying: set[Value] = set()
    self._reads: dict[Value, dict[Value, bool]] = {}
    self._op_reads: dict[Op, dict[Value, bool]] = {}
    self._costs: dict[Value, int] = {}
    for region in regions:
      self._choose_lazy(region, collections.defaultdict(set), {})

  def _choose_lazy(
    self, region: Region, readers: dict[Value, set[Hashable]], depths: dict[Value, int]
  ) -> None:
    """A reader is a storing operation with the chain of views between it and the value."""
    for value in region.results:
      readers[value].add(_AGAIN)
    for op in reversed(region.ops):
      out = op.outputs[0]
      wanted, depth = readers[out], depths.get(out, 0) + 1
      once = len(wanted) == 1 and _AGAIN not in wanted
      fusable = op.name in _REPEATED or (once and op.name in self._fusable)
      if out.size == 0 and not op.regions or (fusable and out.size > 1 and depth < _DEEPEST):
        self.lazy.add(out)
      else:
        wanted, depth = {op}, 0
      for inner in op.regions:
        self._choose_lazy(inner, readers, depths)
        own = {value for inner_op in inner.ops for value in inner_op.outputs}
        for value in {v for inner_op in inner.ops for v in inner_op.inputs} - own:
          readers[value].add(_AGAIN)
      for position, value in enumerate(op.inputs):
        depths[value] = max(depths.get(value, 0), depth)
        if _reads_again(op, position) or _AGAIN in wanted:
          readers[value].add(_AGAIN)
        elif op.name in ELEMENTWISE or op.name == "joined":
          readers[value] |= wanted
        else:
          readers[value] |= {(reader, op, position) for reader in wanted}

  def spread_varying(self, region: Region, sources: Iterable[Value] = ()) -> None:
    """Marks `sources`, and all in `region` that depends on a marked value, as varying."""
    self.varying.update(sources)
    varies = lambda values: any(value in self.varying for value in values)
    for op in region.ops:
      if op.name == "cond":
        for branch in op.regions:
          self.spread_varying(branch)
        for i, out in enumerate(op.outputs):
          if varies([*op.inputs, *(branch.results[i] for branch in op.regions)]):
            self.varying.add(out)
      elif op.name == "while":
        test, body = op.regions
        count = -1
        while count != (count := len(self.varying)):
          for first, carried, last, out in zip(
            op.inputs, body.params, body.results, op.outputs, strict=True
          ):
            if varies([first, last, *test.results]):
              self.varying.update([carried, out])
          self.spread_varying(test)
          self.spread_varying(body)
      elif op.name == "joined":
        self.varying.update(y for x, y in zip(op.inputs, op.outputs, strict=True) if varies([x]))
      elif varies(op.inputs):
        self.varying.update(op.outputs)

  def reads(self, value: Value) -> dict[Value, bool]:
    """The stored arrays behind `value`; True for those read only at the same index."""
    if value not in self._reads:
      if value.size <= 1 or value.constant is not None:
        self._reads[value] = {}
      elif value in self.lazy:
        assert value.op is not None
        self._reads[value] = self.op_reads(value.op)
      else:
        self._reads[value] = {value: True}
    return self._reads[value]

  def op_reads(self, op: Op) -> dict[Value, bool]:
    """The stored arrays that `op` reads; True for those that its result may overwrite."""
    if op not in self._op_reads:
      found: dict[Value, bool] = {}
      for position, value in enumerate(op.inputs):
        in_step = value.shape == op.outputs[0].shape and (
          op.name in ELEMENTWISE
          or (op.name in UPDATES and position == 0)
          or (op.name == "reduce" and position == 1)
        )
        in_step |= op.name == "joined"
        for source, aligned in self.reads(value).items():
          found[source] = found.get(source, True) and aligned and in_step
      for region in op.regions:
        found.update(dict.fromkeys(self.last_reads(region), False))
      self._op_reads[op] = found
    return self._op_reads[op]

  def overwritable(self, op: Op) -> set[Value]:
    return {value for value, aligned in self.op_reads(op).items() if aligned}

  def last_reads(self, region: Region) -> dict[Value, int]:
    """For each stored array that `region` reads, the position of its last reader."""
    last: dict[Value, int] = {}
    for position, op in enumerate(region.ops):
      if op.outputs[0] not in self.lazy:
        last.update(dict.fromkeys(self.op_reads(op), position))
    for result in region.results:
      last.update(dict.fromkeys(self.reads(result), len(region.ops)))
    return last

  def is_contiguous(self, value: Value, axis: int | None) -> bool:
    """Whether a step along `axis` moves each stored array behind `value` by one element or none."""
    if axis is None or not value.shape or value.shape[axis] == 1:
      return True
    if value.op is None or value not in self.lazy:
      return axis == last_axis(value.shape)
    return self.reads_contiguously(value.op, axis)

  def reads_contiguously(self, op: Op, axis: int | None) -> bool:
    if axis is None or op.name in ELEMENTWISE or op.name == "joined" or not op.inputs:
      return all(self.is_contiguous(x, axis) for x in op.inputs)
    x, shape = op.inputs[0], op.outputs[0].shape
    if op.name == "spread":
      axes = op.params["axes"]
      return axis not in axes or self.is_contiguous(x, axes.index(axis))
    if op.name == "reshape":
      after = math.prod(shape[axis + 1 :])
      alike = [a for a, n in enumerate(x.shape) if n > 1 and math.prod(x.shape[a + 1 :]) == after]
      return bool(alike) and self.is_contiguous(x, alike[0])
    if op.name == "windows":
      return op.params["steps"][axis] == 1 and self.is_contiguous(x, axis % len(x.shape))
    in_step = op.name == "dynamic_slice" or (op.name == "slice" and op.params["strides"][axis] == 1)
    return in_step and self.is_contiguous(x, axis)

  def cost(self, value: Value) -> int:
    """Roughly, the instructions that it takes to get one element."""
    if value not in self._costs:
      lazy = value.op is not None and value in self.lazy
      self._costs[value] = self.op_cost(value.op) if value.op and lazy else int(value.size > 1)
    return self._costs[value]

  def op_cost(self, op: Op) -> int:
    if op.name == "joined":  # Its inputs share most of their work.
      return 2 * len(op.inputs) + len(self.op_reads(op))
    own = _COSTS.get(op.name, 1)
    return min(own + sum(map(self.cost, set(op.inputs))), 10_000)

  def has_vectors(self, op: Op) -> bool:
    """Whether a layout for one trial could run `op` on vectors of neighbouring elements."""
    if op.name in WRITERS:
      return op.name.startswith(("symmetric", "dynamic_update", "add_update", "concatenate"))
    if op.name == "reduce":
      x = op.inputs[0]
      return any(n >= _VECTOR and self.is_contiguous(x, axis) for axis, n in enumerate(x.shape))
    shape = (op.inputs if op.name == "joined" else op.outputs)[0].shape
    axis = last_axis(shape)
    return axis is not None and shape[axis] >= _VECTOR and self.reads_contiguously(op, axis)

  def work(self, region: Region, scalar: bool = False) -> int:
    """Roughly, the instructions that `region` runs, with all branches taken.

    With `scalar`, only those of operations without `has_vectors`.
    """
    total = 0
    for op in region.ops:
      if op.regions:
        trips = op.params.get("trips") or 1
        total += trips * sum(self.work(inner, scalar) for inner in op.regions)
      elif op.outputs[0] not in self.lazy and not (scalar and self.has_vectors(op)):
        size = op.inputs[0].size if op.name in ("reduce", "joined") else op.outputs[0].size
        if op.name.startswith("symmetric"):
          size = max(size, op.inputs[0].size) // 2
        elif op.name in UPDATES:
          size = op.inputs[2 if op.name.startswith("scatter") else 1].size
        elif op.name in ("cholesky", "triangular_solve"):
          size = size * op.inputs[0].shape[-1] // 2
        total += size * (2 if op.name == "concatenate" else self.op_cost(op))
    return total


def _reads_again(op: Op, position: int) -> bool:
  """Whether `op` may read an element of this input more than once."""
  if op.name in ELEMENTWISE or op.name == "spread":
    return op.inputs[position].size < op.outputs[0].size
  if op.name.startswith("scatter"):
    return position == 1
  if op.name.startswith("symmetric"):
    return True
  return op.name in ("gather", "pad", "windows", "cond", "triangular_solve")
