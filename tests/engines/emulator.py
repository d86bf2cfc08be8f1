"""Runs a GPU kernel's IR on the CPU: one block, with a system thread for each GPU thread.

Threads drift apart between barriers far more than a warp's do, so a missing barrier shows.
"""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor

import jax
import llvmlite.binding as llvm
import numpy as np

from jaxopt2.engines.fused import native
from jaxopt2.engines.fused.kernel import optimise

_INTRINSICS = """
@barriers = global [32 x [8 x i64]] zeroinitializer
@mailboxes = global [1024 x i32] zeroinitializer
declare i32 @pthread_barrier_wait(ptr)
define internal void @barrier(i32 %thread) {
  %team = udiv i32 %thread, TEAM
  %own = getelementptr [8 x i64], ptr @barriers, i32 %team
  call i32 @pthread_barrier_wait(ptr %own)
  ret void
}
define internal i32 @shuffle(i32 %thread, i32 %members, i32 %value, i32 %distance, i32 %last) {
  %own = getelementptr i32, ptr @mailboxes, i32 %thread
  store i32 %value, ptr %own
  call void @barrier(i32 %thread)
  %partner = xor i32 %thread, %distance
  %other = getelementptr i32, ptr @mailboxes, i32 %partner
  %received = load i32, ptr %other
  call void @barrier(i32 %thread)
  ret i32 %received
}
"""


def _for_the_cpu(kernel):
  replacements = {
    r"declare .*@llvm\.nvvm\..*": "",
    r"external addrspace\(3\) global \[0 x i8\]": f"global [{kernel.shared_bytes} x i8] undef",
    r" addrspace\(\d\)| noalias": "",
    r"ptx_kernel void @trials\(": "void @trials(i32 %thread, ",
    r"call i32 @llvm.nvvm.read.ptx.sreg.tid.x\(\)": "add i32 %thread, 0",
    r"@llvm.nvvm.bar[\w.]*\(.*\)": "@barrier(i32 %thread)",
    r"@llvm.nvvm.shfl.sync.bfly.i32\(": "@shuffle(i32 %thread, ",
    r"call float @llvm.nvvm.div.full\(float (.*), float (.*)\)": r"fdiv float \1, \2",
  }
  text = kernel.text
  for pattern, replacement in replacements.items():
    text = re.sub(pattern, replacement, text)
  return text + _INTRINSICS.replace("TEAM", str(kernel.team))


def launch(kernel, operands, devices):
  """Stands in for `gpu.Kernel.launch`."""
  machine = native.host_machine()
  engine = llvm.create_mcjit_compiler(optimise(_for_the_cpu(kernel), machine), machine)
  engine.finalize_object()
  teams = 2 if kernel.team < 32 else 1
  for team in range(teams):
    barrier = ctypes.c_void_p(engine.get_global_value_address("barriers") + 64 * team)
    ctypes.CDLL(None).pthread_barrier_init(barrier, None, kernel.team)
  results = kernel.program.results(kernel.batch)

  def run(*arguments):
    queue = np.array([0, kernel.batch.size], np.int32)
    outputs = [np.full(y.shape, 77, y.dtype) for y in results]
    arrays = [queue, *map(np.ascontiguousarray, arguments), queue, *outputs]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int, *[ctypes.c_void_p] * len(arrays))
    function = signature(engine.get_function_address("trials"))
    threads = teams * kernel.team
    with ThreadPoolExecutor(threads) as pool:
      list(pool.map(lambda t: function(t, *(x.ctypes.data for x in arrays)), range(threads)))
    return outputs

  return jax.pure_callback(run, results, *kernel.program.arguments(kernel.batch, operands))
