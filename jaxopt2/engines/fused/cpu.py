"""The CPU kernel: a trial in each SIMD lane, refilled as lanes end, on every core."""

import dataclasses
import os
from collections.abc import Sequence

import jax
import numpy as np

from jaxopt2.engines.fused import native
from jaxopt2.engines.fused.graph import Unsupported
from jaxopt2.engines.fused.in_place import Passage, passages
from jaxopt2.engines.fused.ir import BOOL, I64, Code, Module, Num, Pointer
from jaxopt2.engines.fused.kernel import Worker
from jaxopt2.engines.fused.lane_layout import LaneLayout
from jaxopt2.engines.fused.memory import Buffer
from jaxopt2.engines.fused.program import Program
from jaxopt2.engines.fused.vector_layout import VectorLayout
from jaxopt2.engines.loop import Batch

MAX_WORKSPACE_BYTES = 2**30  # For each thread.


def thread_count(devices: int = 1) -> int:
  """The cores that this process may use, shared among `devices`, unless JAXOPT2_THREADS is set."""
  if setting := os.environ.get("JAXOPT2_THREADS"):
    if not setting.isdecimal() or int(setting) < 1:
      raise ValueError(f"JAXOPT2_THREADS must be a positive integer; got {setting!r}.")
    return int(setting)
  cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
  return max((cores or 1) // devices, 1)


@dataclasses.dataclass
class Kernel:
  """IR for a worker thread, which is compiled when first launched."""

  program: Program
  batch: Batch
  lanes: int
  text: str
  workspace: int
  in_place: Sequence[Passage]

  @property
  def layout(self) -> str:
    return f"{self.lanes} SIMD lanes a core" if self.lanes > 1 else "one trial a core"

  def launch(self, operands: Sequence[jax.Array], devices: int) -> Sequence[jax.Array]:
    size = self.batch.size
    threads = min(thread_count(devices), -(-size // self.lanes))
    # Taking several trials at a time spares the shared counter; too many would unbalance the end.
    share = int(np.clip(size // (threads * self.lanes * 64), 1, 32))
    arguments = self.program.arguments(self.batch, operands)
    job = native.Job(size, share, threads, self.workspace)
    aliases = {passage.operand: passage.result for passage in self.in_place}
    results = self.program.results(self.batch)
    return native.call(self.text, self.lanes == 1, job, arguments, results, aliases)


def build(program: Program, batch: Batch, lanes: int) -> Kernel:
  if os.name != "posix":
    raise Unsupported("it needs POSIX threads, which this system lacks")
  width = lanes if lanes > 1 else native.vector_bytes() // program.float_bytes
  module = Module(width, program.float_bytes, quick_division=native.vector_bytes() < 64)
  code = Code(module, " contract")
  inputs = len(program.operands) + len(program.constants)
  pointers, queue = native.worker_inputs(code, inputs, len(program.finish.results))
  pack = max(4 * native.vector_bytes() // (width * program.float_bytes), 2)  # Four registers.
  layout = (
    LaneLayout(code, Pointer("%memory"), alignment=64, unroll=24, pack=pack)
    if lanes > 1
    else VectorLayout(code, Pointer("%memory"), native.vector_bytes(), unroll=48, pack=pack)
  )
  in_place = passages(program) if lanes == 1 and not batch.shape else []
  worker = Worker(program, batch, layout, pointers, in_place)
  if lanes == 1:
    worker.run_trials(queue.take, queue.count)
  else:
    _run_in_lanes(worker, queue)
  if layout.arena.size > MAX_WORKSPACE_BYTES:
    raise Unsupported(
      f"its working set is too large: {layout.arena.size / 2**20:,.0f} MiB a core, "
      f"and the limit is {MAX_WORKSPACE_BYTES // 2**20}"
    )
  return Kernel(program, batch, lanes, native.finish_module(code), layout.arena.size, in_place)


def _run_in_lanes(worker: Worker, queue: native.Queue) -> None:
  code, emit, lanes = worker.code, worker.emit, worker.code.module.lanes
  own = {value: emit.buffer_for(value, True) for value in worker.own}
  trials = emit.layout.allocate((), I64, True)  # Each lane's trial; the count if it has none.
  trials.store((), queue.count)
  ended = code.variable(code.constant(True, BOOL).spread())
  running = code.variable(code.constant(True, BOOL).spread())

  def move(source: Buffer, destination: Buffer) -> None:
    for at in emit.each(source.shape):
      destination.store(at, source.load(at))

  def replace_trial(lane: Num, results: Sequence[Buffer]) -> None:
    old = trials.lane(lane).load(())
    with code.when(old < queue.count):
      for result, output in zip(results, worker.outputs, strict=True):
        move(result.lane(lane), output.row(old))
    new = queue.take()
    trials.lane(lane).store((), new)
    with code.when(new < queue.count):
      for value, buffer in own.items():
        move(worker.operand(value, new), buffer.lane(lane))

  with code.loop() as go_on_if, code.pinned():
    refill = ended.get()
    with code.when(refill.any()):
      emit.running = refill & (trials.load(()) < queue.count)
      emit.bind_all(list(own), list(own.values()))
      results = [emit.buffer_for(value, True) for value in worker.program.finish.results]
      worker.finish(results)
      with code.count(code.constant(0, I64), lanes) as lane:
        with code.when(code.result(f"extractelement {refill}, {lane}", BOOL)):
          replace_trial(lane, results)
      for result in results:
        emit.layout.release(result)
      running.set(trials.load(()) < queue.count)
      emit.bind_all(list(own), list(own.values()))
      with emit.masked(refill & running.get()):
        worker.init()
    emit.running = running.get()
    go_on_if(emit.running.any())
    emit.bind_all(list(own), list(own.values()))
    ended.set(emit.running.select(worker.step(), False))
