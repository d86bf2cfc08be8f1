"""Evaluates an elementary function at several elements with one call on a wider vector.

A processor overlaps such long chains of instructions only if they are interleaved. For a single
trial, this is also what puts them in SIMD registers.
"""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from jaxopt2.engines.fused import elementwise
from jaxopt2.engines.fused.graph import Op
from jaxopt2.engines.fused.ir import Num, positions
from jaxopt2.engines.fused.memory import Buffer

if TYPE_CHECKING:
  from jaxopt2.engines.fused.emit import Emitter


def write_function(emit: "Emitter", op: Op, buffers: dict[int, Buffer], wide: bool) -> None:
  """Writes an elementary function, or one of its stages, to the buffers of its wanted outputs."""
  shape, is_stage = op.outputs[0].shape, op.name == "stage"
  homes = map(emit.homes.get, op.inputs)
  sources = [home for home in homes if isinstance(home, Buffer) and home.shape == shape]
  if is_stage and not sources and len(op.inputs) == 1:
    if not emit.layout.fills_vectors(shape, wide):
      sources = [*buffers.values()][:1]
      emit.copy(op.inputs[0], sources[0])
  flat = len(sources) == len(op.inputs)  # One long axis leaves no short rows.

  def results(*inputs: Num) -> Sequence[Num]:
    result = elementwise.apply(op, *inputs)
    return result if len(op.outputs) > 1 else [result]

  with emit.stage():
    for pack in emit.layout.packs((op.outputs[0].size,) if flat else shape, flat or wide, is_stage):
      calls = [[x.flat().load(at) for x in sources] if flat else emit.inputs(op, at) for at in pack]
      for at, values in zip(pack, _call_packed(results, calls), strict=True):
        for i, buffer in buffers.items():
          (buffer.flat() if flat else buffer).store(at, values[i], emit.mask(buffer))


def _join(parts: Sequence[Num], lanes: int) -> Num:
  """Concatenates a power of two of scalars, or of vectors of `lanes`."""
  code, dtype = parts[0].code, parts[0].dtype
  element = code.module.type(dtype)
  if lanes == 1:
    whole, vector = Num(code, "poison", dtype, True, None), f"<{len(parts)} x {element}>"
    for i, part in enumerate(parts):
      text = f"insertelement {vector} {whole.text}, {part}, i32 {i}"
      whole = code.pure(text, dtype, True, whole, part)
    return whole
  while len(parts) > 1:
    vector, both = f"<{lanes} x {element}>", positions(range(2 * lanes))
    parts = [
      code.pure(f"shufflevector {vector} {x.text}, {vector} {y.text}, {both}", dtype, True, x, y)
      for x, y in zip(parts[::2], parts[1::2], strict=True)
    ]
    lanes *= 2
  return parts[0]


def _call_packed(
  function: Callable[..., Sequence[Num]], calls: Sequence[Sequence[Num]]
) -> list[Sequence[Num]]:
  """`[function(*arguments) for arguments in calls]`."""
  if len(calls) == 1:
    return [function(*calls[0])]
  code, count = calls[0][0].code, 1 << (len(calls) - 1).bit_length()
  varying = any(x.varying for arguments in calls for x in arguments)
  narrow, lanes = code.module, code.module.lanes if varying else 1
  padded = [*calls, *[calls[-1]] * (count - len(calls))]
  columns = [[x.spread() if varying else x for x in column] for column in zip(*padded, strict=True)]
  wide_arguments = [_join(column, lanes) for column in columns]
  code.module = copy.copy(narrow)  # The same definitions, seen with more lanes.
  code.module.lanes = lanes * count
  wholes = [(whole, str(whole)) for whole in function(*wide_arguments)]
  code.module = narrow

  def pick(whole: Num, typed: str, i: int) -> Num:
    own = positions(range(i * lanes, (i + 1) * lanes))
    shuffle, extract = f"shufflevector {typed}, {typed}, {own}", f"extractelement {typed}, i32 {i}"
    return code.pure(shuffle if varying else extract, whole.dtype, varying, whole)

  return [[pick(*whole, i) for whole in wholes] for i in range(len(calls))]
