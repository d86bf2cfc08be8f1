"""Runs a CPU kernel as an XLA custom call, on several threads, with no Python in the way.

The handler is IR too. It follows `xla/ffi/api/c_api.h`, which jaxlib ships and keeps ABI-stable.
"""

import ctypes
import functools
import hashlib
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import llvmlite.binding as llvm
import numpy as np

from jaxopt2.engines.fused.graph import Unsupported
from jaxopt2.engines.fused.ir import I32, I64, Code, Num, Pointer
from jaxopt2.engines.fused.kernel import optimise
from jaxopt2.staging import shape_of

# Offsets in bytes, into XLA_FFI_CallFrame unless named otherwise.
_EXTENSION, _ARGUMENTS, _RESULTS = 8, 72, 112
_BUFFER_DATA = 24
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_EXTENSION = 8, 24, 1
_METADATA_MAJOR, _METADATA_MINOR, _METADATA_TRAITS = 24, 28, 32
_PAGE = 4096
FULL_WIDTH = '"prefer-vector-width"="512" "min-legal-vector-width"="512"'  # Or LLVM halves AVX-512.


class Job(NamedTuple):
  """What the handler is told at run time, so that one kernel serves every batch size."""

  trials: int
  share: int  # How many trials a thread takes from the queue at once.
  threads: int
  workspace: int  # Bytes for each thread.


class Queue:
  """Hands out trial numbers to a thread, from a counter that all threads share."""

  def __init__(self, code: Code, counter: Pointer, job: Pointer):
    self._code, self._counter = code, counter
    self.count, self._share = _job_field(code, job, "trials"), _job_field(code, job, "share")
    self._next, self._end = (code.variable(code.constant(0, I64)) for _ in range(2))

  def take(self) -> Num:
    code = self._code
    with code.when(self._next.get() >= self._end.get()):
      first = code.result(f"atomicrmw add {self._counter}, {self._share} monotonic", I64)
      self._next.set(first)
      self._end.set(first + self._share)
    trial = self._next.get()
    self._next.set(trial + 1)
    return trial


def _field(code: Code, base: Pointer, offset: Num | int) -> Pointer:
  return code.pointer(f"load ptr, {code.offset(base, 'i8', offset)}")


def _job_field(code: Code, job: Pointer, name: str) -> Num:
  return code.result(f"load i32, {code.offset(job, 'i32', Job._fields.index(name))}", I32).astype(
    I64
  )


def _array(code: Code, frame: Pointer, group: int, number: int) -> Pointer:
  return _field(code, _field(code, _field(code, frame, group), 8 * number), _BUFFER_DATA)


def worker_inputs(code: Code, inputs: int, outputs: int) -> tuple[list[Pointer], Queue]:
  """Starts the worker function. The job is argument 0 and the workspace result 0."""
  frame = Pointer("%frame")
  arrays = [_array(code, frame, _ARGUMENTS, i + 1) for i in range(inputs)]
  arrays += [_array(code, frame, _RESULTS, i + 1) for i in range(outputs)]
  return arrays, Queue(code, Pointer("%counter"), _array(code, frame, _ARGUMENTS, 0))


def finish_module(worker: Code) -> str:
  """Ends the worker function, and adds the thread entry and the handler."""
  signature = "ptr %frame, ptr %counter, ptr noalias align 64 %memory"
  attributes = f"noinline nounwind alignstack(64) {FULL_WIDTH}"  # Spills are vectors too.
  worker.define("work", f"internal void @work({signature}) {attributes}", "ret void")

  # A thread's record holds the three arguments of `work`, then its handle and whether it started.
  code = Code(worker.module)
  arguments = [_field(code, Pointer("%record"), 8 * i) for i in range(3)]
  code.do(code.external("work", "void", *arguments))
  code.define("thread", "internal ptr @thread(ptr %record)", "ret ptr null")

  code, frame = Code(worker.module), Pointer("%frame")
  extension = _field(code, frame, _EXTENSION)
  with code.when(code.result(f"icmp ne {extension}, null", np.dtype(bool))):
    kind = code.result(f"load i32, {code.offset(extension, 'i8', _EXTENSION_TYPE)}", I32)
    with code.when(kind.equals(_METADATA_EXTENSION)):  # XLA asks this once, on registration.
      metadata = _field(code, extension, _EXTENSION_METADATA)
      for offset, value in zip(
        (_METADATA_MAJOR, _METADATA_MINOR, _METADATA_TRAITS), (*_api_version(), 0), strict=True
      ):
        code.do(f"store i32 {value}, {code.offset(metadata, 'i8', offset)}")
      code.do(f"ret ptr null\n{code.name()}:")
  _run_threads(code, frame)
  code.define("handler", "ptr @handler(ptr %frame)", "ret ptr null")
  return str(worker.module)


def _run_threads(code: Code, frame: Pointer) -> None:
  """The caller is thread 0. A thread that cannot start leaves its trials to the others."""
  job, null = _array(code, frame, _ARGUMENTS, 0), Pointer("null")
  threads, workspace = _job_field(code, job, "threads"), _job_field(code, job, "workspace")
  memory = _array(code, frame, _RESULTS, 0)
  address = code.result(f"ptrtoint {memory} to i64", I64)
  counter = code.offset(memory, "i8", -address & (_PAGE - 1))
  code.do(f"store i64 0, {counter}")
  record = lambda thread: code.offset(counter, "i8", thread * workspace + _PAGE)
  word = lambda thread, i: code.offset(record(thread), "ptr", i)
  zero, one = code.constant(0, I64), code.constant(1, I64)
  with code.count(zero, threads) as thread:
    for i, pointer in enumerate((frame, counter, word(thread, 8))):
      code.do(f"store {pointer}, {word(thread, i)}")
  # New threads inherit XLA's floating-point mode, so a result does not depend on its thread.
  with code.count(one, threads) as thread:
    start = code.external(
      "pthread_create", "i32", word(thread, 3), null, Pointer("@thread"), record(thread)
    )
    code.do(f"store {code.result(start, I32)}, {word(thread, 4)}")
  code.do(code.external("thread", "ptr", record(zero)))
  with code.count(one, threads) as thread:
    with code.when(code.result(f"load i32, {word(thread, 4)}", I32).equals(0)):
      code.do(code.external("pthread_join", "i32", _field(code, record(thread), 24), null))


@functools.cache
def _api_version() -> tuple[int, int]:
  header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
  major, minor = (int(n) for n in re.findall(r"#define XLA_FFI_API_(?:MAJOR|MINOR) (\d+)", header))
  if major != 0:
    raise Unsupported(f"this jaxlib has version {major} of XLA's custom call interface")
  return major, minor


@functools.cache
def _host_features() -> Any:
  llvm.initialize_native_target()
  llvm.initialize_native_asmprinter()
  return llvm.get_host_cpu_features()


def host_machine() -> llvm.TargetMachine:
  features = _host_features().flatten()
  target = llvm.Target.from_triple(llvm.get_process_triple())
  return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=2, jit=True)


def vector_bytes() -> int:
  features = _host_features()
  return 64 if features.get("avx512f") else 32 if features.get("avx") else 16


_engines: dict[str, Any] = {}  # XLA cannot forget a handler, so their code is kept.
_lock = threading.Lock()


def _register(text: str, vectorise: bool) -> str:
  name = "jaxopt2_" + hashlib.sha256(text.encode()).hexdigest()[:32]
  with _lock:
    if name not in _engines:
      machine = host_machine()
      engine = llvm.create_mcjit_compiler(optimise(text, machine, vectorise), machine)
      engine.finalize_object()
      handler = ctypes.c_void_p(engine.get_function_address("handler"))
      jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
      _engines[name] = engine
  return name


def call(
  text: str,
  vectorise: bool,
  job: Job,
  arguments: Sequence[Any],
  results: Sequence[jax.ShapeDtypeStruct],
  aliases: dict[int, int],
) -> Sequence[jax.Array]:
  """Compiles the kernel if it is new, and calls it from the function being traced.

  `aliases` maps each argument that the kernel overwrites to the result that it becomes.
  """
  stride = (job.workspace + 64) // _PAGE * _PAGE + _PAGE  # A thread's record, then its arrays.
  memory = jax.ShapeDtypeStruct((job.threads * stride // _PAGE + 2, _PAGE), np.uint8)
  settings = np.array(job._replace(workspace=stride), np.int32)
  types, arguments = [memory, *results], [settings, *arguments]
  aliases = {argument + 1: result + 1 for argument, result in aliases.items()}
  for argument, result in aliases.items():  # XLA shares memory only between arrays of one shape.
    types[result] = shape_of(arguments[argument])
  call = jax.ffi.ffi_call(_register(text, vectorise), types, input_output_aliases=aliases)
  return [y.reshape(like.shape) for y, like in zip(call(*arguments)[1:], results, strict=True)]
