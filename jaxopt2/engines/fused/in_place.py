"""Finds arrays that a loop takes in, changes and hands back, such as an optimiser's history.

One trial can work on those where they are, which saves two copies in every call.
"""

from collections.abc import Iterator
from typing import NamedTuple

from jaxopt2.engines.fused.graph import Value
from jaxopt2.engines.fused.program import Program


class Passage(NamedTuple):
  """One array's positions among the operands, the state and the results."""

  operand: int
  state: int
  result: int


def passages(program: Program) -> list[Passage]:
  """Each operand among them is read by `init` alone."""
  later = program.prepare, program.step, program.done, program.finish
  regions = [*later, *(inner for r in later for op in r.walk() for inner in op.regions)]
  taken = {v for r in regions for v in (*r.results, *(x for op in r.ops for x in op.inputs))}
  found = []
  for i, (value, first) in enumerate(zip(program.state, program.init.results, strict=True)):
    free = [v for v in _origins(first) if v in program.operands and v not in taken]
    if free and value.size > 1 and value in program.finish.results:
      taken.add(free[0])
      found.append(Passage(program.operands.index(free[0]), i, program.finish.results.index(value)))
  return found


def _origins(value: Value) -> Iterator[Value]:
  """`value`, and what it is if a branch or a loop leaves it alone."""
  yield value
  if (op := value.op) is not None and op.regions:
    i = op.outputs.index(value)
    for source in [op.inputs[i]] if op.name == "while" else [r.results[i] for r in op.regions]:
      yield from _origins(source)
