"""Runs a program's trials on every device, in calls that end soon enough to save and show progress.

All calls have one shape, so there is one compilation. A call that should do less fills its spare
slots with trials whose budget is a single evaluation.
"""

import collections
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxopt2.engines import explain
from jaxopt2.experimental import multihost_utils
from jaxopt2.studies.programs import Plan, Program

# For each device, the most slots in a call, and the most work in one evaluation of them all.
_CPU_LIMITS = 2**14, 2**24
_ACCELERATOR_LIMITS = 2**20, 2**32
_VMAP_SLOTS = 256  # Under this engine a spare slot costs as much as the slowest trial.
_FIRST_CALL_SHARE = 1 / 128
# Lanes idle at the end of each call, so calls lengthen as a run goes on.
_SHORTEST_SECONDS, _LONGEST_SECONDS, _SHARE_OF_ELAPSED = 1.0, 15.0, 0.25


class Piece(NamedTuple):
  """The results of consecutive trials of one cell."""

  cell: int
  first: int
  columns: dict[str, np.ndarray]


class Runner:
  """One program, laid out over all the devices of all the processes."""

  def __init__(self, plan: Plan, program: Program):
    self.plan, self.program = plan, program
    self.mesh = Mesh(np.array(jax.devices()), ("trials",))
    self.sharding = NamedSharding(self.mesh, PartitionSpec("trials"))
    self.on_cpu = jax.default_backend() == "cpu"
    self.slots = self._slots_per_device() * self.mesh.size

  def _slots_per_device(self) -> int:
    most, work = _CPU_LIMITS if self.on_cpu else _ACCELERATOR_LIMITS
    slots = min(most, max(1, work // self.program.work))
    if self.plan.study.engine == "vmap":
      slots = min(slots, _VMAP_SLOTS)
    if self.on_cpu:
      return slots  # Whatever the trial count, so that extending a study keeps its engine.
    return min(slots, math.ceil(self.plan.study.trials * len(self.program.cells) / self.mesh.size))

  def _shapes(self, one_trial: Any, slots: int, sharding: Any = None) -> Any:
    stacked = lambda x: jax.ShapeDtypeStruct((slots, *x.shape), x.dtype, sharding=sharding)
    return jax.tree.map(stacked, one_trial)

  def _compile(self, batch: Any, one_trial: Any, out_spec: PartitionSpec) -> Any:
    if self.mesh.size == 1:  # With no mesh in the types, the traces made so far serve again.
      return jax.jit(batch).lower(*self._shapes(one_trial, self.slots)).compile()
    split = self.sharding.spec
    batch = jax.shard_map(batch, mesh=self.mesh, in_specs=split, out_specs=split, check_vma=False)
    batch = jax.jit(batch, out_shardings=NamedSharding(self.mesh, out_spec))
    return batch.lower(*self._shapes(one_trial, self.slots, self.sharding)).compile()

  @property
  def _draw_inputs(self) -> tuple[Any, Any]:
    return np.int32(0), self.program.swept[0, self.program.problem_columns]

  def compile_draw(self) -> Any:
    return self._compile(jax.vmap(self.program.draw), self._draw_inputs, self.sharding.spec)

  def compile_trial(self) -> tuple[Any, str]:
    """The executable, and the engine inside it."""
    inputs = self.program.draw.eval_shape(*self._draw_inputs), np.int32(1), self.program.swept[0]
    batch = jax.vmap(self.program.trial)
    choices = explain(batch, *self._shapes(inputs, self.slots // self.mesh.size))
    engine = choices[0].engine if choices else "vmap"  # A loss with side effects gets no engine.
    out_spec = PartitionSpec() if jax.process_count() > 1 else self.sharding.spec
    return self._compile(batch, inputs, out_spec), engine

  def pieces(
    self, draw: Any, trial: Any, stored: Sequence[int], run_began: float
  ) -> Iterator[list[Piece]]:
    """Runs each cell's trials from `stored[cell]` on. Yields after every call."""
    wanted = enumerate(range(stored[cell], self.plan.study.trials) for cell in self.program.cells)
    waiting = collections.deque((row, trials) for row, trials in wanted if trials)
    count = math.ceil(self.slots * _FIRST_CALL_SHARE) if self.on_cpu else self.slots
    while waiting:
      began = time.monotonic()
      pieces = self._call(draw, trial, _take(waiting, count))
      seconds = time.monotonic() - began
      elapsed = began + seconds - run_began
      aim = np.clip(_SHARE_OF_ELAPSED * elapsed, _SHORTEST_SECONDS, _LONGEST_SECONDS)
      count = int(np.clip(count * aim / max(seconds, aim / 32), count / 2, self.slots))
      count = int(agree(np.array(max(count, self._fewest()))))
      yield pieces

  def _fewest(self) -> int:
    """Fewer trials than this would take as long, with lanes or devices left empty."""
    return max(self.mesh.size, self.slots // (64 if self.on_cpu else 8))

  def _call(self, draw: Any, trial: Any, spans: list[tuple[int, range]]) -> list[Piece]:
    cells, lengths = self.program.cells, [len(trials) for _, trials in spans]
    rows = np.repeat([row for row, _ in spans], lengths)
    used = np.arange(len(rows)) * self.slots // len(rows)  # Spread evenly over the devices.
    indices, budgets = np.zeros(self.slots, np.int32), np.ones(self.slots, np.int32)
    swept = np.repeat(self.program.swept[:1], self.slots, axis=0)
    indices[used] = np.concatenate([np.arange(t.start, t.stop) for _, t in spans])
    budgets[used] = self.plan.cells[cells[0]].max_evaluations
    swept[used] = self.program.swept[rows]

    place = lambda x: jax.make_array_from_callback(x.shape, self.sharding, x.__getitem__)
    drawn = draw(place(indices), place(swept[:, self.program.problem_columns]))
    outputs = jax.device_get(trial(drawn, place(budgets), place(swept)))
    return [
      Piece(cells[row], trials.start, {name: x[slots] for name, x in outputs.items()})
      for (row, trials), slots in zip(spans, np.split(used, np.cumsum(lengths)[:-1]), strict=True)
    ]


def agree(value: np.ndarray) -> np.ndarray:
  """The first process's `value`, in every process."""
  return value if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(value)


def _take(waiting: collections.deque[tuple[int, range]], count: int) -> list[tuple[int, range]]:
  spans = []
  while waiting and count > 0:
    row, trials = waiting.popleft()
    spans.append((row, trials[:count]))
    if trials[count:]:
      waiting.appendleft((row, trials[count:]))
    count -= len(trials)
  return spans
