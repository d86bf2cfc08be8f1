"""Takes costly work that does not depend on the state, such as `log(data)`, out of the step."""

from jaxopt2.engines.fused.elementwise import ELEMENTWISE, FUNCTIONS
from jaxopt2.engines.fused.graph import Builder, Op, Region, Value, prune
from jaxopt2.engines.fused.views import FREE_VIEWS

_CHEAP = {*ELEMENTWISE, *FREE_VIEWS, "pad"} - {*FUNCTIONS, "div", "sqrt", "rsqrt"}
_LARGEST = 2**16  # Elements. Reading a larger array back costs about what computing it does.
_LARGEST_CONVERTED = 2**12  # One-hot labels, say, take far more memory than the labels do.


def _is_costly(op: Op) -> bool:
  """A conversion from integers or flags mostly ends a chain of work on labels or indices."""
  from_integers = op.name == "convert_element_type" and op.inputs[0].dtype.kind != "f"
  return op.name not in _CHEAP or (from_integers and 1 < op.outputs[0].size <= _LARGEST_CONVERTED)


def hoist(graph: Builder, step: Region) -> tuple[Region, list[Value]]:
  """A region to run before the steps, and the values in `step` that its results stand for."""
  moving = set(step.params)
  for op in step.ops:
    if op.regions or not moving.isdisjoint(op.inputs):
      moving.update(op.outputs)

  fixed = {op.outputs[0]: op for op in step.ops if op.outputs[0] not in moving}
  costly = [v for v, op in fixed.items() if _is_costly(op) and 0 < v.size <= _LARGEST]
  removed = {fixed[value] for value in costly}
  step.ops = [op for op in step.ops if op not in removed]
  needed = prune(step)
  hoisted = [value for value in costly if value in needed]

  def repeat() -> list[Value]:
    """The step keeps some of the cheap operations, so these are copies."""
    copies: dict[Value, Value] = {}
    for value, op in fixed.items():
      inputs = [copies.get(x, x) for x in op.inputs]
      copies[value] = graph.op(op.name, inputs, value.shape, value.dtype, **op.params)
    return [copies[value] for value in hoisted]

  prepare = graph.region((), repeat)
  prune(prepare)
  for value in hoisted:
    value.op = None
  return prepare, hoisted
