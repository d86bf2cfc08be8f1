"""The part of a kernel that all processors share: workers that take trial after trial."""

from collections.abc import Callable, Sequence

import llvmlite.binding as llvm

from jaxopt2.engines.fused.emit import Emitter
from jaxopt2.engines.fused.graph import Value
from jaxopt2.engines.fused.in_place import Passage
from jaxopt2.engines.fused.ir import BOOL, Num, Pointer
from jaxopt2.engines.fused.layout import Layout
from jaxopt2.engines.fused.memory import Buffer
from jaxopt2.engines.fused.program import Program
from jaxopt2.engines.fused.schedule import Schedule
from jaxopt2.engines.loop import Batch


class Worker:
  """Writes the pieces of a worker's loop. `arrays` are the operands, constants and results."""

  def __init__(
    self,
    program: Program,
    batch: Batch,
    layout: Layout,
    arrays: Sequence[Pointer],
    in_place: Sequence[Passage] = (),
  ):
    self.program, self.batch, self.code = program, batch, layout.code
    self.own = {v: axes for v, axes in zip(program.operands, batch.axes, strict=True) if axes}
    in_lanes = layout.trials_in_lanes and self.code.module.lanes > 1
    varying = [*self.own, *program.state] if in_lanes else []
    schedule = Schedule(program.regions, layout.pack > 1)
    schedule.spread_varying(program.prepare, varying)
    pairs = zip(program.prepared, program.prepare.results, strict=True)
    varying = [value for value, result in pairs if result in schedule.varying]
    for region in program.regions:
      schedule.spread_varying(region, varying)
    self.emit = Emitter(layout, schedule)
    given = [*program.operands, *program.constants]
    values = [*given, *program.finish.results]
    buffers = [Buffer(self.code, p, v.shape, v.dtype) for v, p in zip(values, arrays, strict=True)]
    self.inputs, self.outputs = dict(zip(given, buffers, strict=False)), buffers[len(given) :]
    for value, buffer in self.inputs.items():
      if value not in self.own:
        self.emit.bind(value, buffer)
    self.in_place = in_place
    shared = {passage.state: self.outputs[passage.result] for passage in in_place}
    self.state = [shared.get(i) or self.emit.place_for(v) for i, v in enumerate(program.state)]
    self.prepared = [self.emit.place_for(value) for value in program.prepared]
    self.prepares_each = any(x in self.own for op in program.prepare.walk() for x in op.inputs)
    if not self.prepares_each:
      self.emit.region(program.prepare, self.prepared)

  def operand(self, value: Value, trial: Num) -> Buffer:
    return self.inputs[value].row(self.batch.row(self.own[value], trial))

  def init(self) -> None:
    if self.prepares_each:
      self.emit.region(self.program.prepare, self.prepared)
    held = {passage.state: self.program.operands[passage.operand] for passage in self.in_place}
    self.emit.bind_all(list(held.values()), [self.state[i] for i in held])
    self.emit.region(self.program.init, self.state, [*map(held.get, range(len(self.state)))])

  def step(self) -> Num:
    """Advances the state, and says whether the trial is done."""
    self.emit.bind_all(self.program.state, self.state)
    self.emit.bind_all(self.program.prepared, self.prepared)
    self.emit.region(self.program.step, self.state, self.program.state)
    self.emit.bind_all(self.program.state, self.state)
    return self.emit.flag(self.program.done)

  def finish(self, places: Sequence[Buffer]) -> None:
    self.emit.bind_all(self.program.state, self.state)
    there = {passage.result for passage in self.in_place}
    self.emit.region(self.program.finish, [None if i in there else p for i, p in enumerate(places)])

  def run_trials(self, take: Callable[[], Num], count: Num) -> None:
    """The loop of a worker with one trial at a time. `take` draws the next trial's number.

    It is one flat loop, so that GPU threads of a warp step together although their trials differ.
    """
    code = self.code
    trial, fresh = code.variable(take()), code.variable(code.constant(True, BOOL))
    with code.loop() as go_on_if, code.pinned():
      number = trial.get()
      go_on_if(number < count)
      for value in self.own:
        self.emit.bind(value, self.operand(value, number))
      with code.when(fresh.get()):
        self.init()
      done = self.step()
      fresh.set(done)
      with code.when(done):
        self.finish([output.row(number) for output in self.outputs])
        trial.set(take())


def optimise(text: str, machine: llvm.TargetMachine, vectorise: bool = False) -> llvm.ModuleRef:
  """Parses and optimises IR, in a context of its own so that threads can compile at once."""
  module = llvm.parse_assembly(text, llvm.create_context())
  module.triple, module.data_layout = machine.triple, str(machine.target_data)
  module.verify()
  options = llvm.create_pipeline_tuning_options(speed_level=2)
  options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = False
  options.slp_vectorization = vectorise  # Joins the scalar sums of a tile into vectors.
  builder = llvm.create_pass_builder(machine, options)
  builder.getModulePassManager().run(module, builder)
  return module
