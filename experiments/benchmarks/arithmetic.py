"""How much arithmetic a CPU kernel does, and how much the core can do in a second."""

import ctypes
import re
import time
from collections.abc import Callable
from typing import Any

import jax
import llvmlite.binding as llvm
import numpy as np

from jaxopt2.engines.fused import native
from jaxopt2.engines.fused.index import Index
from jaxopt2.engines.fused.ir import I32, Code, Module, Pointer
from jaxopt2.engines.fused.kernel import optimise
from jaxopt2.engines.fused.memory import Buffer
from jaxopt2.engines.primitive import plans

# Comparisons, selections, loads and stores count for nothing, and a division for only one.
_OPERATION = re.compile(
  r"= (?:f(?:add|sub|mul|div) [a-z ]*(?:<(\d+) x)?|.*@llvm\.(fma|fmuladd|sqrt)\.(?:v(\d+))?)"
)


def operations_per_evaluation(run: Callable[[Any], Any], inputs: Any) -> float:
  """Runs a batch on a copy of its kernel that counts each floating-point operation as it goes.

  `run` gives (success, evaluations). Give it a single lane, so that no idle lane is counted.
  """
  total = ctypes.c_int64(0)
  lines: list[str] = []
  place = f"ptr inttoptr (i64 {ctypes.addressof(total)} to ptr)"
  run = jax.jit(run)  # So that the call below finds this plan.
  kernel: Any = plans(run, inputs)[0].kernel
  pending = 0
  for line in str(optimise(kernel.text, native.host_machine())).splitlines():
    if found := _OPERATION.search(line):
      pending += int(found[1] or found[3] or 1) * (2 if found[2] in ("fma", "fmuladd") else 1)
    elif pending and re.match(r"\s+(br|switch|ret) ", line):
      lines.append(f"%count{len(lines)} = atomicrmw add {place}, i64 {pending} monotonic")
      pending = 0
    lines.append(line)
  kernel.text = "\n".join(lines)
  evaluations = int(run(inputs)[1].sum())
  return total.value / evaluations


def peak_operations_per_second(float_bytes: int) -> float:
  """From a loop of nothing but independent multiply-adds on the widest vectors."""
  lanes, chains, passes = native.vector_bytes() // float_bytes, 12, 10**7
  code = Code(Module(lanes))
  memory = Buffer(code, Pointer("%data"), (chains,), np.dtype(f"f{float_bytes}"), varying=True)
  values = [code.variable(memory.load((Index(i),))) for i in range(chains)]
  with code.count(code.constant(0, I32), passes):
    for value in values:
      value.set(value.get().fma(value.get(), value.get()))
  for i, value in enumerate(values):
    memory.store((Index(i),), value.get())
  code.define("spin", f"void @spin(ptr %data) {native.FULL_WIDTH}", "ret void")
  text = str(code.module)
  machine = native.host_machine()
  engine = llvm.create_mcjit_compiler(optimise(text, machine), machine)
  engine.finalize_object()
  spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
  data, seconds = ctypes.create_string_buffer(lanes * chains * float_bytes), []
  for _ in range(5):
    began = time.perf_counter()
    spin(data)
    seconds.append(time.perf_counter() - began)
  return 2 * lanes * chains * passes / min(seconds)
