"""Which engine runs a batch, and in which layout. docs/performance.md has the measurements."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from jax.extend import core

from jaxopt2.engines.fused import cpu, gpu, native
from jaxopt2.engines.fused.graph import Unsupported
from jaxopt2.engines.fused.program import Program, read_loop
from jaxopt2.engines.loop import Batch, Loop

ENGINES = ("auto", "fused", "pool", "vmap")
_MOST_ARRAYS = 256  # That go in or come out.


class Choice(NamedTuple):
  """An engine, how it lays the trials out, and why it was chosen."""

  engine: str
  layout: str
  reason: str


class Plan(NamedTuple):
  choice: Choice
  kernel: cpu.Kernel | gpu.Kernel | None = None
  lanes: int = 0  # Of the pool.


def check_name(engine: str) -> None:
  _parse(engine)


def _parse(engine: str) -> tuple[str, int | None]:
  """A number after a colon fixes the pool's lanes, the SIMD lanes or the GPU threads a trial."""
  match = re.fullmatch(r"(auto|vmap)|(fused|pool)(?::([1-9]\d*))?", str(engine))
  if not match:
    raise ValueError(f"Unknown engine {engine!r}. Choose from {', '.join(ENGINES)}.")
  name, width = match[1] or match[2], int(match[3] or 0)
  if name == "fused" and (width & (width - 1) or width > 512):
    raise ValueError(f"The fused engine's width must be a power of two up to 512; got {width}.")
  return name, width or None


@functools.lru_cache(maxsize=16)
def plan(loop: Loop, batch: Batch, engine: str, platform: str) -> Plan:
  name, width = _parse(engine)
  reason = "asked for"
  if name == "vmap" or batch.size == 0:
    return Plan(Choice("vmap", "all trials at once", reason), lanes=batch.size)
  if name != "pool":
    try:
      if platform not in _KERNELS:
        raise Unsupported(f"it has no code for the platform {platform}")
      if name == "auto" and len(loop.operands) + len(loop.outputs) > _MOST_ARRAYS:
        raise Unsupported(f"XLA compiles a loop over more than {_MOST_ARRAYS} arrays sooner")
      kernel = _KERNELS[platform](loop, batch, width, name == "auto")
      reason = "every primitive is supported and the working set fits" if name == "auto" else reason
      return Plan(Choice("fused", kernel.layout, reason), kernel)
    except Unsupported as error:
      if name == "fused":
        message = f'The fused engine cannot run this: {error}. Use engine="auto".'
        raise Unsupported(message) from None
      reason = str(error)
    except Exception as error:  # A fault in the compiler must not cost the user the result.
      if name == "fused":
        raise
      reason = f"the fused engine failed with {error!r}"
  lanes = min(batch.size, width or _pool_lanes(loop, platform))
  return Plan(Choice("pool", f"{lanes} lanes" if lanes > 1 else "in turn", reason), lanes=lanes)


def _cpu_kernel(loop: Loop, batch: Batch, width: int | None, only_if_faster: bool) -> cpu.Kernel:
  """The layout ignores the size of the batch, so that a trial's result does too."""
  program = read_loop(loop, "cpu", block_elements=512)
  vector = native.vector_bytes() // program.float_bytes
  lanes = width or (vector if batch.shape else 1)
  # Several large trials at once overflow the cache, and one alone may have vectors enough.
  if not width and program.state_bytes * lanes > 2**21 and program.scalar_work < program.work / 8:
    lanes = 1
  # A second register of trials fills the waits in a short recurrence, if their data are small.
  if not width and lanes > 1 and program.work < min(2 * program.chained_work, 1e5):
    own = (v.size for v, axes in zip(program.operands, batch.axes, strict=True) if axes)
    lanes *= 2 if sum(own) < 1e5 else 1
  if lanes == 1:
    program = read_loop(loop, "cpu", block_elements=2048, vector=vector)
  cores = cpu.thread_count()
  if only_if_faster and lanes == 1:
    if cores > batch.size and program.work * cores > 3e8 * batch.size:
      raise Unsupported("XLA spreads a step of this size over the cores")
    if program.work > 2e9 or (min(cores, batch.size) == 1 and _has_large_matrices(program)):
      raise Unsupported("XLA's matrix kernels run a step of this size faster")
  kernel = cpu.build(program, batch, lanes)
  most = 2**25 if lanes > 1 else max(2**25, cpu.MAX_WORKSPACE_BYTES // min(cores, batch.size))
  if only_if_faster and kernel.workspace > most:
    raise Unsupported("its working set is too large")
  return kernel


def _has_large_matrices(program: Program) -> bool:
  """Whether much of a step is a product or a factorisation that outgrows the nearest caches."""
  shapes = lambda name: [
    sorted(op.inputs[0].shape) for op in program.step.walk() if op.name == name
  ]
  if factored := [shape[-1] for shape in shapes("cholesky") if shape[-1] > 150]:
    return max(factored) ** 3 > program.work / 15  # With many residuals, blocks of them win.
  # With few samples most of the time goes to the method's own vectors, where a kernel is faster.
  if program.work < 72 * sum(value.size for value in program.state):
    return False
  return any(len(s) == 3 and s[0] >= 8 and s[1] * s[2] >= 2**16 for s in shapes("reduce"))


def _gpu_kernel(loop: Loop, batch: Batch, width: int | None, only_if_faster: bool) -> gpu.Kernel:
  program = read_loop(loop, "cuda", block_elements=2048)
  if only_if_faster and program.work > 1e7:
    raise Unsupported("XLA's matrix kernels run a step of this size faster")
  kernel = gpu.build(program, batch, width or 32)
  team = width or _team(kernel.workspace, batch.size)
  return kernel if team == kernel.team else gpu.build(program, batch, team)


def _team(workspace: int, trials: int) -> int:
  """Threads for each trial: as few as keep a processor busy when memory limits its trials."""
  if trials < 1000:  # The card has threads to spare, so only a step's latency counts.
    return 32 if workspace <= 2**14 else 256
  # A thread has 1 KiB of registers. What spills beyond them must stay in the first-level cache.
  limits = {1: 1800, 4: 2400, 8: 5600, 32: 2**15, 128: 2**16}
  return next((team for team, limit in limits.items() if workspace <= limit), 256)


_KERNELS: dict[str, Callable[..., cpu.Kernel | gpu.Kernel]] = {
  "cpu": _cpu_kernel,
  "cuda": _gpu_kernel,
}


def _pool_lanes(loop: Loop, platform: str) -> int:
  """Enough lanes to hide the cost of starting each operation, within a bound on memory."""
  elements = _elements(loop.step.jaxpr)
  if platform != "cpu":
    return max(min(2**31 // elements, 2**16), 1)
  lanes = min(2**22 // elements, 64)
  return lanes if lanes >= 16 else 1  # A few lanes gain less than skipping branches does.


def _elements(jaxpr: core.Jaxpr) -> int:
  own = sum(getattr(v.aval, "size", 0) for eqn in jaxpr.eqns for v in eqn.outvars)
  inner = (j for eqn in jaxpr.eqns for j in core.jaxprs_in_params(eqn.params))
  return 1 + own + sum(map(_elements, inner))
