"""Times one contender: solved trials a second, warm, with its compile time and memory."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.benchmarks import arithmetic

_SECONDS = 0.7  # Timing goes on for about this long.


class Contender(NamedTuple):
  """One way to do a piece of work.

  Attributes:
    name: Its name in the table.
    run: From inputs with a leading axis to the trials' success flags and evaluation counts.
    inputs: The same for all contenders.
    chunk: Inputs a call. A slow contender is timed on as many chunks as the time allows.
    call: "batch" jits `run`. "jit" and "eager" call it on one input at a time, without the axis.
    one_lane: `run` on the fused engine's scalar layout, to have its arithmetic counted.
    stripped: Like `run`, with less work around each evaluation: none, then a bare BFGS's.
  """

  name: str
  run: Callable[[Any], tuple[Any, Any]]
  inputs: Any
  chunk: int | None = None
  call: str = "batch"
  one_lane: Callable[[Any], tuple[Any, Any]] | None = None
  stripped: Sequence[Callable[[Any], tuple[Any, Any]]] = ()


class Timing(NamedTuple):
  name: str
  solved_per_second: float
  success_rate: float
  evaluations: float  # The mean over all trials.
  compile_seconds: float
  memory_bytes: float  # XLA's temporaries and results, the fused engine's workspace included.
  seconds_per_evaluation: float
  operations: float | None = None  # Floating-point, in an evaluation and the method's work on it.
  peak: float | None = None
  stripped_shares: Sequence[float] = ()  # Each one's time for an evaluation, over ours.
  bare_solved_per_second: float | None = None


def measure(contender: Contender, alone: Callable[[], contextlib.AbstractContextManager]) -> Timing:
  """`alone` holds off other jobs' timings."""
  name, run, inputs, chunk, call, one_lane, stripped = contender
  count = len(jax.tree.leaves(inputs)[0])
  chunk = min(chunk or count, count) if call == "batch" else 1
  part = lambda i: slice(i, i + chunk) if call == "batch" else i
  starts = range(0, min(count - chunk + 1, 64 * chunk), chunk)
  host = jax.device_get(inputs)
  chunks = [jax.device_put(jax.tree.map(lambda x, i=i: x[part(i)], host)) for i in starts]

  jax.clear_caches()  # So that the compile time includes tracing.
  began, memory = time.perf_counter(), float("nan")
  if call == "eager":
    jax.block_until_ready(run(chunks[0]))
  else:
    run = jax.jit(run)
    usage = run.lower(chunks[0]).compile().memory_analysis()
    memory = usage.temp_size_in_bytes + usage.output_size_in_bytes if usage else memory
  compile_seconds = time.perf_counter() - began

  best: dict[int, tuple[float, Any]] = {}  # Each chunk's least time, and its results.
  first_call = 0.0
  with alone():
    began = time.perf_counter()
    for number in range(10 * len(chunks)):
      index = (number // 2) % len(chunks)  # Twice each, so that the first call's costs drop out.
      before = time.perf_counter()
      results = jax.block_until_ready(run(chunks[index]))
      seconds = time.perf_counter() - before
      first_call = seconds if number == 0 else first_call
      best[index] = min(seconds, best.get(index, (np.inf,))[0]), results
      if time.perf_counter() - began > _SECONDS and (number % 2 or seconds > 5 * _SECONDS):
        break
  if call != "eager" and jax.default_backend() == "gpu":  # The driver compiles PTX on first use.
    compile_seconds += first_call - best[0][0]
  success, evaluations = np.hstack(
    [np.reshape(jax.device_get(r), (2, -1)) for _, r in best.values()]
  )
  seconds = sum(seconds for seconds, _ in best.values())
  timing = Timing(
    name,
    solved_per_second=float(success.sum() / seconds),
    success_rate=float(success.mean()),
    evaluations=float(evaluations.mean()),
    compile_seconds=compile_seconds,
    memory_bytes=float(memory),
    seconds_per_evaluation=float(seconds / evaluations.sum()),
  )
  if one_lane is None:
    return timing
  few = jax.tree.map(lambda x: x[: max(count // 50, 1)], inputs)
  operations = arithmetic.operations_per_evaluation(one_lane, few)
  with alone():
    peak = arithmetic.peak_operations_per_second(jax.tree.leaves(inputs)[0].dtype.itemsize)
  less = [measure(Contender(name, f, inputs, max(count // 8, 4)), alone) for f in stripped]
  shares = [other.seconds_per_evaluation / timing.seconds_per_evaluation for other in less]
  bare = less[1].solved_per_second if len(less) > 1 else None
  return timing._replace(
    operations=operations, peak=peak, stripped_shares=shares, bare_solved_per_second=bare
  )
