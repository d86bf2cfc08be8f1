"""Joins loops over the same elements into one, so that what they share is loaded once.

A method's step is mostly short passes over a few vectors, each waiting on loads and stores. A
`joined` operation has an output for each input: the input itself, or the sum of its elements.
"""

import dataclasses
from collections.abc import Hashable

from jaxopt2.engines.fused.elementwise import ARITHMETIC, CONFIGURED
from jaxopt2.engines.fused.graph import Op, Region, Value, prune, value_like
from jaxopt2.engines.fused.index import last_axis
from jaxopt2.engines.fused.schedule import Schedule
from jaxopt2.engines.fused.views import VIEWS

_PURE = {*ARITHMETIC, *CONFIGURED, *VIEWS}
_SMALLEST = 5  # Elements. Fewer stay in registers anyway.
_MOST_MEMBERS = 8  # More running sums and factors would not fit in the registers.


@dataclasses.dataclass
class _Group:
  """Loops that will run as one, at the `position` of the first."""

  position: int
  kind: Hashable
  members: list[Op]
  arrays: set[Value]  # That they read or write.


def join(step: Region) -> None:
  schedule = Schedule([step], packs=True)
  for region in [step, *(inner for op in step.walk() for inner in op.regions)]:
    _rewrite(region, _groups(region, schedule), schedule)
  prune(step)


def _groups(region: Region, schedule: Schedule) -> list[_Group]:
  """Each loop joins the earliest that it can. None moves later, which could cost a large copy."""
  groups: list[_Group] = []
  ready: dict[Value, int] = {}  # The last position that a value must wait for.

  def wait(value: Value, group: _Group | None = None) -> int:
    """An element of a member of `group` need not be waited for, if it is read in step."""
    if group and value.op in group.members and value.size > 1:
      return -1
    if group and value.op and value in schedule.lazy and value.op.name not in VIEWS:
      inputs = value.op.inputs
      return max(wait(x, group if x.shape == value.shape else None) for x in inputs)
    return ready.get(value, -1)

  for position, op in enumerate(region.ops):
    out, is_sum = op.outputs[0], op.name == "reduce" and op.params["combine"] == "add"
    if op.name in _PURE and (out in schedule.lazy or out.size == 1):
      position = max(map(wait, op.inputs), default=-1)
    elif (is_sum and out.size == 1) or op.name in _PURE - VIEWS.keys():
      shape, size = (op.inputs[0].shape, op.inputs[0].size) if is_sum else (out.shape, out.size)
      kind = shape, all(schedule.is_contiguous(x, last_axis(shape)) for x in op.inputs)
      arrays = set(schedule.op_reads(op))
      for group in groups:
        if group.kind == kind and group.arrays & arrays and len(group.members) < _MOST_MEMBERS:
          if all(wait(x, group if x.shape == shape else None) < group.position for x in op.inputs):
            break
      else:
        group = _Group(position, kind, [], set())
        groups += [group] * (size >= _SMALLEST)
      group.members.append(op)
      group.arrays |= {*arrays, out}
      position = group.position
    ready.update(dict.fromkeys(op.outputs, position))
  return [group for group in groups if len(group.members) > 1]


def _rewrite(region: Region, groups: list[_Group], schedule: Schedule) -> None:
  ops: list[Op] = []
  waiting = set(region.ops)

  def place(op: Op | None) -> None:
    """Brings forward the single numbers that a member needs."""
    if op in waiting:
      waiting.remove(op)
      for value in op.inputs:
        place(value.op)
      ops.append(op)

  def place_group(members: list[Op]) -> None:
    """The loop gets its own copy of each formula, since other loops read the stored results."""
    copies: dict[Value, Value] = {}

    def copy(value: Value) -> Value:
      op = value.op
      if op is None or value.size == 1 or not (value in schedule.lazy or op in members):
        place(op)
        return value
      if value not in copies:
        new = copies[value] = value_like(value)
        new.op = Op(op.name, [*map(copy, op.inputs)], op.params, [new])
        ops.append(new.op)
      return copies[value]

    inputs = [copy(op.inputs[0] if op.name == "reduce" else op.outputs[0]) for op in members]
    ops.append(Op("joined", inputs, {}, [op.outputs[0] for op in members]))
    waiting.difference_update(members)
    for value in ops[-1].outputs:
      value.op = ops[-1]

  firsts = {group.members[0]: group.members for group in groups}
  for op in region.ops:
    place_group(firsts[op]) if op in firsts else place(op)
  region.ops = ops
