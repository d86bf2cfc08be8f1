"""Which engine runs a batch, and in which layout."""

import functools
import re
from typing import NamedTuple

from jaxopt2.engines.fused import cpu, gpu, native
from jaxopt2.engines.fused.graph import Unsupported
from jaxopt2.engines.fused.program import Program, read_loop
from jaxopt2.engines.loop import Batch, Loop

ENGINES = ("auto", "fused", "pool", "vmap")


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
  """ "pool:64" fixes the lanes; "fused:8" the SIMD lanes on a CPU, or a GPU's threads a trial."""
  match = re.fullmatch(r"(auto|vmap)|(fused|pool)(?::([1-9]\d*))?", str(engine))
  if not match:
    raise ValueError(f"Unknown engine {engine!r}. Choose from {', '.join(ENGINES)}.")
  name, width = match[1] or match[2], match[3] and int(match[3])
  if name == "fused" and width and (width & (width - 1) or width > 512):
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
      program = read_loop(loop)
      kernel = _fused(program, batch, platform, width, name == "auto")
      return Plan(Choice("fused", kernel.layout, reason), kernel)
    except Unsupported as error:
      if name == "fused":
        raise Unsupported(
          f'The fused engine cannot run this: {error}. Use engine="auto".'
        ) from None
      reason = str(error)
  lanes = min(batch.size, width or (32 if platform == "cpu" else 32768))
  return Plan(Choice("pool", f"{lanes} lanes", reason), lanes=lanes)


def _fused(program: Program, batch: Batch, platform: str, width: int | None, auto: bool):
  if platform == "cpu":
    if auto and not batch.shape and sum(v.size for v in program.state) > 5000:
      raise Unsupported("one large solve is faster in XLA")
    lanes = native.vector_bytes() // program.float_bytes if batch.shape else 1
    return cpu.build(program, batch, width or lanes)
  return gpu.build(program, batch, width or 32)
