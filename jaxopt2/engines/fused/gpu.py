"""The GPU kernel: workers that stay resident and draw trials from a queue, launched as PTX."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import jax
import llvmlite.binding as llvm
import numpy as np

from jaxopt2.engines.fused.gpu_layouts import WARP, TeamLayout, ThreadLayout
from jaxopt2.engines.fused.graph import Unsupported
from jaxopt2.engines.fused.ir import I32, Code, Module, Num, Pointer
from jaxopt2.engines.fused.kernel import Worker, optimise
from jaxopt2.engines.fused.program import Program
from jaxopt2.engines.loop import Batch

MAX_THREAD_BYTES = 16 * 2**10  # The driver reserves this much for every thread that could run.
_THREAD_UNROLL = 4096


class Card(NamedTuple):
  capability: int
  processors: int

  @property
  def shared_bytes(self) -> int:
    """The most that a block may have, by the CUDA programming guide's table of capabilities."""
    return 1024 * {75: 64, 80: 163, 90: 227, 100: 227}.get(self.capability, 96)


def card() -> Card:
  """The default GPU; an H100 if there is none, for looking at kernels without one."""
  if jax.default_backend() != "gpu":
    return Card(90, 132)
  device = jax.local_devices()[0]
  return Card(int(device.compute_capability.replace(".", "")), device.core_count)


@dataclasses.dataclass
class Kernel:
  program: Program
  batch: Batch
  team: int  # Threads a trial.
  text: str
  workspace: int  # Bytes of arrays for each trial.
  shared_bytes: int

  @property
  def layout(self) -> str:
    return f"{self.team} threads a trial" if self.team > 1 else "a thread a trial"

  @property
  def ptx(self) -> tuple[str, str]:
    """The kernel's name and code."""
    return _assemble(self.text, card().capability)

  def launch(self, operands: Sequence[jax.Array], devices: int) -> Sequence[jax.Array]:
    name, ptx = self.ptx
    block = max(self.team, WARP)
    blocks = min(-(-self.batch.size * self.team // block), 32 * card().processors)
    queue = np.array([0, self.batch.size], np.int32)  # The next trial, and how many there are.
    arguments = [queue, *self.program.arguments(self.batch, operands)]
    results = [jax.ShapeDtypeStruct(queue.shape, queue.dtype), *self.program.results(self.batch)]
    escaped = (
      ptx.replace("\\", "\\5C").replace('"', "\\22").replace("\n", "\\0A").replace("\t", " ")
    )
    config = (
      f'{{name = "{name}", kernel_type = "ptx", kernel_data = "{escaped}", grid_x = {blocks}, '
      f"grid_y = 1, grid_z = 1, block_x = {block}, block_y = 1, block_z = 1, "
      f"shared_mem_bytes = {self.shared_bytes}, "
      f"output_indices = {list(range(len(arguments), len(arguments) + len(results)))}}}"
    )
    call = jax.ffi.ffi_call(
      "__gpu$xla.gpu.ptx",
      results,
      input_output_aliases={0: 0},
      custom_call_api_version=2,
      legacy_backend_config=config,
    )
    return call(*arguments)[1:]


def build(program: Program, batch: Batch, team: int) -> Kernel:
  if card().capability < 70:
    raise Unsupported("it needs a GPU of compute capability 7.0 or later")
  code = Code(Module(gpu=True), " contract")
  layout = ThreadLayout(code, _THREAD_UNROLL) if team == 1 else TeamLayout(code, team)
  inputs = [Pointer(f"%input{i}", 1) for i in range(len(program.operands + program.constants))]
  outputs = [Pointer(f"%output{i}", 1) for i in range(len(program.finish.results))]
  if len(inputs + outputs) > 500:  # Older cards allow a kernel 4 KiB of parameters.
    raise Unsupported("it takes at most 500 arrays in and out on a GPU")
  queue = Pointer("%queue", 1)
  worker = Worker(program, batch, layout, inputs + outputs)
  drawn = layout.allocate((), I32, False)

  def take() -> Num:
    for at in layout.each((), 1):  # One thread draws for its team.
      drawn.store(at, code.result(f"atomicrmw add {queue}, i32 1 monotonic", I32))
    return drawn.load(())

  worker.run_trials(take, code.result(f"load i32, {code.offset(queue, 'i32', 1)}", I32))
  shared = layout.shared_bytes(program.float_bytes) if isinstance(layout, TeamLayout) else 0
  used, limit = (shared, card().shared_bytes) if shared else (layout.arena.size, MAX_THREAD_BYTES)
  if used > limit:
    raise Unsupported(
      f"its working set is too large: {used / 1024:,.0f} KiB of on-chip memory, "
      f"and the limit is {limit // 1024}"
    )
  parameters = [
    f"{queue.type} %unused",  # The queue as an input; it is the same memory as the output.
    *(f"{p.type} noalias readonly {p.text}" for p in inputs),
    *map(str, (queue, *outputs)),  # Not noalias: a team's threads read what the others write.
  ]
  limits = f'"nvvm.maxntid"="{max(team, WARP)}"'
  code.define("trials", f"ptx_kernel void @trials({', '.join(parameters)}) {limits}", "ret void")
  return Kernel(program, batch, team, str(code.module), layout.arena.size, shared)


@functools.lru_cache(maxsize=64)
def _assemble(text: str, capability: int) -> tuple[str, str]:
  llvm.initialize_all_targets()
  llvm.initialize_all_asmprinters()
  name = "jaxopt2_" + hashlib.sha256(text.encode()).hexdigest()[:32]
  # The driver compiles PTX for an older card onto any newer one.
  target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
  machine = target.create_target_machine(f"sm_{80 if capability >= 80 else 70}", opt=2)
  return name, machine.emit_assembly(optimise(text.replace("@trials(", f"@{name}("), machine))
