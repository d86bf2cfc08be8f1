"""Runs a study into its folder."""

import contextlib
import functools
import hashlib
import importlib
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxopt2.experimental import multihost_utils
from jaxopt2.studies import manifest, programs, storage, summaries
from jaxopt2.studies.batches import Runner, agree
from jaxopt2.studies.files import safe_name, write_text
from jaxopt2.studies.programs import Plan
from jaxopt2.studies.results import Results, Source, load
from jaxopt2.studies.study import Study

Progress = Callable[[int, int, str], None]
_MOST_COMPILERS = 8
_TICK_SECONDS = 0.5


def run(
  study: Study | Plan,
  out: str | os.PathLike[str] | None = None,
  *,
  report: bool = True,
  progress: Progress | None = None,
  flags: Sequence[str] | None = None,
) -> Results:
  """Runs the trials that `out` does not hold yet, on all devices.

  Args:
    study: What to run, or its `plan`.
    out: The folder to store it in. With None, a temporary one lasts as long as the results do.
    report: Whether to put the figures and report.html in `out`.
    progress: Called about twice a second with the trials done, their total, and what is running.
    flags: The command line, for the manifest.

  Returns:
    The `Results`. Under `jax.distributed` the first process alone stores them; the others get None.
  """
  plan = study if isinstance(study, Plan) else programs.plan(study)
  runners = [Runner(plan, program) for program in plan.programs]
  _check_processes_match(plan)
  if jax.process_index() > 0:
    stored = agree(np.zeros(len(plan.cells), np.int32))
    if stored[0] < 0:
      raise ValueError("The first process could not use the folder; see its message.")
    _run_trials(plan, runners, stored.tolist(), None, None, ())
    return None  # type: ignore[return-value]

  keep = tempfile.TemporaryDirectory(prefix="jaxopt2-") if out is None else None
  folder = Path(keep.name if keep else out or ".").expanduser().absolute()
  report = (report and keep is None) or (folder / storage.REPORT).exists()  # Never a stale one.
  store = storage.Store(folder, manifest.describe(plan, flags), int(plan.study.trials))
  with contextlib.ExitStack() as stack:
    try:
      stack.enter_context(store.claimed())
    except Exception:
      agree(np.full(len(plan.cells), -1, np.int32))
      raise
    stored = agree(np.array(store.stored, np.int32)).tolist()
    slow_imports = ["scipy.stats", *["jaxopt2.studies.report"] * report]
    _run_trials(plan, runners, stored, store, progress, slow_imports)
    store.finish()
    results = Results(Source(folder, manifest.read(folder), keep))
    if keep is None:
      _publish(results, report)
  return results


def replot(folder: str | os.PathLike[str]) -> Results:
  """Writes a stored study's summary.csv, figures and report again. No trial is rerun."""
  with storage.locked(load(folder).folder):
    results = load(folder)
    _publish(results, report=True)
  return results


def own_folder(plan: Plan, parent: str | os.PathLike[str]) -> Path:
  """A folder in `parent` that no other study, nor another size of this one, is given."""
  return Path(parent, f"{safe_name(plan.cells[0].problem)}-{_digest(plan)}")


def _digest(plan: Plan) -> str:
  contents = repr((manifest.identity(plan), int(plan.study.trials)))
  return hashlib.sha256(contents.encode()).hexdigest()[:8]


def _publish(results: Results, report: bool) -> None:
  write_text(results.folder / storage.SUMMARY, summaries.csv_text(results))
  if report:
    from jaxopt2.studies.report import write_report  # Matplotlib is slow to import.

    write_report(results)


def _check_processes_match(plan: Plan) -> None:
  if jax.process_count() > 1:
    names = multihost_utils.process_allgather(np.uint32(int(_digest(plan), 16)))
    if len(set(names.ravel().tolist())) > 1:
      raise ValueError("The processes differ in their flags, their code or their JAX version.")


def _run_trials(
  plan: Plan,
  runners: list[Runner],
  stored: list[int],
  store: storage.Store | None,
  progress: Progress | None,
  slow_imports: Sequence[str],
) -> None:
  """Threads compile and call the device. This one only waits and writes, so Ctrl-C is prompt."""
  trials, began = plan.study.trials, time.monotonic()
  done, total = sum(stored), trials * len(stored)
  runners = [r for r in runners if any(stored[cell] < trials for cell in r.program.cells)]
  compilers = futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_COMPILERS))
  caller = futures.ThreadPoolExecutor(1)

  def wait(future: futures.Future[Any], doing: str) -> Any:
    while True:
      if progress is not None:
        progress(done, total, doing)
      if futures.wait([future], _TICK_SECONDS).done:
        return future.result()

  in_this_precision = functools.partial(_in_precision, jax.enable_x64.value)
  try:
    draws, compiled = {}, []
    for runner in runners:
      if (key := (runner.program.draw, runner.slots)) not in draws:
        draws[key] = compilers.submit(in_this_precision, runner.compile_draw)
      compiled.append((draws[key], compilers.submit(in_this_precision, runner.compile_trial)))
    for module in slow_imports:  # Now, while there is nothing else for this thread to do.
      importlib.import_module(module)
    for runner, compilations in zip(runners, compiled, strict=True):
      cell = plan.cells[runner.program.cells[0]]
      name = f"{cell.method} on {cell.problem}"
      draw, (trial, engine) = (wait(future, f"compiling {name}") for future in compilations)
      if store is not None:
        store.note_engine(runner.program.cells, engine)
      calls = runner.pieces(draw, trial, stored, began)
      call = caller.submit(in_this_precision, next, calls, None)
      while pieces := wait(call, name):
        call = caller.submit(in_this_precision, next, calls, None)
        for piece in pieces:
          if store is not None:
            store.add(*piece)
          done += len(piece.columns["value"])
    if progress is not None:
      progress(done, total, "done")
  finally:
    for pool in (compilers, caller):
      pool.shutdown(wait=False, cancel_futures=True)


def _in_precision(x64: bool, function: Callable[..., Any], *args: Any) -> Any:
  with jax.enable_x64(x64):  # A thread does not inherit its parent's `with`.
    return function(*args)
