"""Joins loops over the same elements into one, so that what they share is loaded once.

A method's step is mostly short passes over a few vectors, each waiting on loads and stores. A
`joined` operation has an output for each input: the input itself, or the sum of its elements.
"""

import dataclasses
from collections.abc import Hashable
from typing import TYPE_CHECKING

from jaxopt2.engines.fused.elementwise import ARITHMETIC, CONFIGURED
from jaxopt2.engines.fused.graph import Op, Region, Value, prune, value_like
from jaxopt2.engines.fused.index import last_axis
from jaxopt2.engines.fused.ir import Num, Total
from jaxopt2.engines.fused.memory import Buffer
from jaxopt2.engines.fused.schedule import Schedule
from jaxopt2.engines.fused.views import VIEWS

if TYPE_CHECKING:
  from jaxopt2.engines.fused.emit import Emitter

_CHEAP = {*ARITHMETIC, *CONFIGURED}
_SMALLEST = 5  # Elements. Fewer stay in registers anyway.
_MOST_MEMBERS = 8  # More running sums and factors would not fit in the registers.
_REACH = 16  # Groups. A result made much sooner takes memory for that much longer.


@dataclasses.dataclass
class _Group:
  """Loops that will run as one, at the `position` of the first."""

  position: int
  kind: Hashable
  members: list[Op]
  arrays: set[Value]  # That they read or write.


def join(step: Region) -> None:
  schedule = Schedule([step], packs=True)
  regions = [step, *(inner for op in step.walk() for inner in op.regions)]
  for region, groups in [(region, _groups(region, schedule)) for region in regions]:
    _rewrite(region, groups, schedule.lazy)
  prune(step)


def _groups(region: Region, schedule: Schedule) -> list[_Group]:
  """Each loop joins the earliest that it can. None moves later, which could cost a large copy."""
  groups: list[_Group] = []
  # The first position at which a loop can read a value: anyhow, and each element as it is made.
  whole: dict[Value, int] = {}
  in_step: dict[Value, int] = {}

  def earliest(op: Op, shape: tuple[int, ...] | None) -> int:
    times = (in_step if x.shape == shape else whole for x in op.inputs)
    return max((time.get(x, 0) for x, time in zip(op.inputs, times, strict=True)), default=0)

  def group_for(op: Op, position: int, shape: tuple[int, ...]) -> _Group:
    kind = shape, all(schedule.is_contiguous(x, last_axis(shape)) for x in op.inputs)
    arrays, soonest = set(schedule.op_reads(op)), earliest(op, shape)
    for group in groups[-_REACH:]:
      has_room = group.kind == kind and len(group.members) < _MOST_MEMBERS
      if has_room and group.position >= soonest and group.arrays & arrays:
        break
    else:
      groups.append(group := _Group(position, kind, [], set()))
    group.members.append(op)
    group.arrays |= {*arrays, *op.outputs}
    return group

  for position, op in enumerate(region.ops):
    out = op.outputs[0]
    is_sum = op.name == "reduce" and op.params["combine"] == "add" and out.size == 1
    covered = op.inputs[0] if is_sum else out
    if (op.name in _CHEAP or op.name in VIEWS) and (out in schedule.lazy or out.size == 1):
      whole[out] = earliest(op, None)
      in_step[out] = earliest(op, out.shape if op.name in _CHEAP else None)
    elif (is_sum or op.name in _CHEAP) and covered.size >= _SMALLEST:
      position = group_for(op, position, covered.shape).position
      whole[out], in_step[out] = position + 1, position + is_sum
    else:
      for value in op.outputs:
        whole[value] = in_step[value] = position + 1
  return [group for group in groups if len(group.members) > 1]


def _rewrite(region: Region, groups: list[_Group], lazy: set[Value]) -> None:
  """Brings forward with each group the single numbers that it needs."""
  members = {op for group in groups for op in group.members}
  due = {op: position for position, op in enumerate(region.ops) if op not in members}
  others = list(due)
  joined = {op: group.position for group in groups for op in _joined(group.members, lazy)}
  due |= joined
  for op in [*joined, *reversed(others)]:
    for value in op.inputs:
      if value.op in due:
        due[value.op] = min(due[value.op], due[op])
  region.ops = sorted([*others, *joined], key=due.__getitem__)


def _joined(members: list[Op], lazy: set[Value]) -> list[Op]:
  """The loop, after its own copy of each formula: other loops must read the stored results."""
  ops: list[Op] = []
  copies: dict[Value, Value] = {}

  def copy(value: Value) -> Value:
    op = value.op
    if op is None or value.size == 1 or not (value in lazy or op in members):
      return value
    if value not in copies:
      new = copies[value] = value_like(value)
      new.op = Op(op.name, [*map(copy, op.inputs)], op.params, [new])
      ops.append(new.op)
    return copies[value]

  inputs = [copy(op.inputs[0] if op.name == "reduce" else op.outputs[0]) for op in members]
  loop = Op("joined", inputs, {}, [op.outputs[0] for op in members])
  for value in loop.outputs:
    value.op = loop
  return [*ops, loop]


def write(emit: "Emitter", op: Op, buffers: dict[Value, Buffer]) -> dict[Value, Num]:
  """Writes the loop, which fills `buffers`. Returns the sums."""
  shape, schedule = op.inputs[0].shape, emit.schedule
  sums = [out for out in op.outputs if out not in buffers]

  def new_total(out: Value) -> Total:
    zero = emit.code.constant(0, out.dtype)
    return Total(zero.spread() if out in schedule.varying else zero)

  # A few sums would wait on each addition, so each gets two totals.
  ways = [{out: new_total(out) for out in sums} for _ in range(2 if len(sums) <= 3 else 1)]
  wide = schedule.reads_contiguously(op, last_axis(shape))
  for number, at in enumerate(emit.each(shape, schedule.op_cost(op) // 2, wide=wide)):
    several = any(term.num.varying for index in at for term in index.terms)
    elements = [emit.element(x, at) for x in op.inputs]  # All before any array is overwritten.
    for out, element in zip(op.outputs, elements, strict=True):
      if out in buffers:
        emit.store(buffers[out], at, element)
      else:
        ways[number % len(ways)][out].add(element.spread() if several else element)
  return {out: sum((way[out].get() for way in ways[1:]), ways[0][out].get()) for out in sums}
