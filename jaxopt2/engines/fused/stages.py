"""Runs an elementary function over an array in stages, each with a loop of its own.

A processor looks only so far ahead, so it overlaps short chains of instructions better than one
long one. Functions of the same array also share their common stages, as a sine and its cosine do.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from jaxopt2.engines.fused.graph import Op, Region, Value, value_like
from jaxopt2.engines.fused.ir import Num

# A smaller array gains nothing, and a larger one's stages leave the cache.
_SIZES = range(8, 2**12)


@dataclasses.dataclass
class _Array:
  """Stands in for a `Num`, to record the stages that a function calls."""

  value: Value
  stages: dict[tuple[Any, ...], Op]

  @property
  def dtype(self) -> Any:
    return self.value.dtype


def stage(results: int = 1) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
  """Marks a step of a function that does nothing but call such steps. Its roundings are kept."""

  def decorate(body: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(body)
    def call(*arguments: Any) -> Any:
      first = arguments[0]
      if isinstance(first, Num):
        with first.code.as_written():
          return body(*arguments)
      inputs, outputs = [x.value for x in arguments], [first.value] * results
      new = Op("stage", inputs, {"function": call}, [*map(value_like, outputs)])
      arrays = [
        _Array(v, first.stages) for v in first.stages.setdefault((call, *inputs), new).outputs
      ]
      return arrays if results > 1 else arrays[0]

    return call

  return decorate


def split(region: Region, functions: Mapping[str, Callable[..., Any]]) -> None:
  """Replaces each of `functions` in `region` by its stages."""
  ops: list[Op] = []
  stages: dict[tuple[Any, ...], Op] = {}
  renamed: dict[Value, Value] = {}
  for op in region.ops:
    for inner in op.regions:
      split(inner, functions)
    out = op.outputs[0]
    if op.name not in functions or out.size not in _SIZES or op.inputs[0].shape != out.shape:
      ops.append(op)
      continue
    known = len(stages)
    result = functions[op.name](*(_Array(x, stages) for x in op.inputs)).value
    renamed[result] = out  # So that its readers need no change.
    ops += list(stages.values())[known:]
  for op in stages.values():
    op.inputs, op.outputs = ([renamed.get(v, v) for v in vs] for vs in (op.inputs, op.outputs))
    for value in op.outputs:
      value.op = op
  region.ops = ops
