"""A trial's loop as graphs, checked against what the compiler supports."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np

from jaxopt2.engines.fused.elementwise import ELEMENTWISE, STAGED
from jaxopt2.engines.fused.graph import Builder, Op, Region, Unsupported, Value, prune, value_like
from jaxopt2.engines.fused.invariants import hoist
from jaxopt2.engines.fused.joining import join
from jaxopt2.engines.fused.rewrites import REWRITES
from jaxopt2.engines.fused.schedule import Schedule
from jaxopt2.engines.fused.stages import split
from jaxopt2.engines.fused.tiling import tile
from jaxopt2.engines.fused.views import VIEWS
from jaxopt2.engines.fused.writers import WRITERS
from jaxopt2.engines.loop import Batch, Loop, Part

_OWN_OPERATIONS = {
  "add_update",
  "softplus_tail",
  "spread",
  "stage",
  "times_complement",
  "unset",
  "windows",
  "accumulate",
  *(n for n in WRITERS if "symmetric" in n),
}
_OPERATIONS = {*ELEMENTWISE, *VIEWS, *WRITERS, "cond", "while"}
SUPPORTED_PRIMITIVES = frozenset({*_OPERATIONS, *REWRITES} - _OWN_OPERATIONS)
_DTYPES = set(map(np.dtype, "bool i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()))
_LARGEST_EMBEDDED_CONSTANT = 64
_NARROW = 200  # Instructions in a pass; about as far as a core looks ahead.
_MOST_OPERATIONS = 20_000  # LLVM would take minutes over more.


@dataclasses.dataclass(eq=False)
class Program:
  """The four parts of a `Loop`. `constants` are large arrays, passed to the kernel as operands.

  `prepare` gives the values `prepared`, which every step reads and none changes.
  """

  operands: list[Value]
  constants: list[Value]
  state: list[Value]
  prepared: list[Value]
  prepare: Region
  init: Region
  step: Region
  done: Region
  finish: Region

  @property
  def regions(self) -> tuple[Region, ...]:
    return self.prepare, self.init, self.step, self.done, self.finish

  @property
  def float_bytes(self) -> int:
    return max((v.dtype.itemsize for v in self.state if v.dtype.kind == "f"), default=4)

  @property
  def state_bytes(self) -> int:
    return sum(value.size * value.dtype.itemsize for value in self.state)

  @functools.cached_property
  def work(self) -> int:
    """Roughly, the instructions in a step."""
    return Schedule([self.step]).work(self.step)

  @functools.cached_property
  def scalar_work(self) -> int:
    """The part of `work` that is not along contiguous axes."""
    return Schedule([self.step]).work(self.step, scalar=True)

  @functools.cached_property
  def chained_work(self) -> int:
    """The part of `work` in loops so narrow that each pass mostly waits for the one before."""
    schedule = Schedule([self.step])
    loops = [op for op in self.step.ops if op.name == "while"]
    passes = [(op.params["trips"] or 1, schedule.work(op.regions[1])) for op in loops]
    return sum(trips * work for trips, work in passes if work < _NARROW)

  def arguments(self, batch: Batch, operands: Sequence[jax.Array]) -> list[jax.Array | np.ndarray]:
    return [*batch.flatten(operands), *(np.asarray(value.constant) for value in self.constants)]

  def results(self, batch: Batch) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct((batch.size, *v.shape), v.dtype) for v in self.finish.results]


@functools.lru_cache(maxsize=32)
def read_loop(loop: Loop, platform: str, block_elements: int, vector: int = 1) -> Program:
  """Raises `Unsupported`, naming the cause, if `loop` cannot be compiled. See `tiling.tile`."""
  graph = Builder(REWRITES, platform)
  operands, state = [*map(value_like, loop.operands)], [*map(value_like, loop.state)]

  def read(part: Part, params: list[Value]) -> Region:
    arguments = [operands[i] for i in part.uses] + params
    return graph.region(params, lambda: graph.inline(part.jaxpr, arguments))

  regions = [read(loop.init, []), *(read(p, state) for p in (loop.step, loop.done, loop.finish))]
  used = {value for region in regions for value in prune(region)}
  ops = [op for region in regions for op in region.walk()]
  for value in [*used, *operands, *state]:
    if value.dtype not in _DTYPES:
      raise Unsupported(f"arrays of type {value.dtype} are not supported")
    if value.size >= 2**31:
      raise Unsupported(f"an array of shape {value.shape} is too large")
  for op in ops:
    _check(op)
  if len(ops) > _MOST_OPERATIONS:
    raise Unsupported(f"the step has {len(ops):,} operations; the limit is {_MOST_OPERATIONS:,}")
  # A GPU has arithmetic to spare, but not on-chip memory.
  prepare, prepared = hoist(graph, regions[1]) if platform == "cpu" else (Region([], [], []), [])
  for region in (prepare, regions[1]):
    tile(graph, region, block_elements, vector)
  if platform == "cpu":
    split(regions[1], STAGED)
    join(regions[1])
  constants = [v for v in graph.constants if v in used and v.size > _LARGEST_EMBEDDED_CONSTANT]
  return Program(operands, constants, state, prepared, prepare, *regions)


def _check(op: Op) -> None:
  reduces = op.name == "reduce" and "combine" in op.params  # Not JAX's general `reduce`.
  update = op.params.get("update_jaxpr") if op.name == "scatter" else None
  applies = update is not None and update.outvars[0] is not update.invars[-1]  # `.at[].apply`.
  reshapes = op.name == "bitcast_convert_type" and op.inputs[0].shape != op.outputs[0].shape
  if (op.name not in _OPERATIONS and not reduces) or applies or reshapes:
    raise Unsupported(f"the primitive {op.name} is not supported")
