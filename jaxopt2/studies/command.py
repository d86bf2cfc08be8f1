"""Compares minimisers over many random starts.

With no flags it runs van der Smagt's five methods on XOR, 10,000 trials each. For example:

  jaxopt2 --problem=xor,tan --method=powell_cg,dfp --trials=10000 --out=DIR
  jaxopt2 --method=backprop,adam --learning_rate=0.01,0.03,0.1 --momentum=0,0.9
  jaxopt2 --flagfile=study.flags

Running a command again resumes it. With the same --out, a higher --trials extends it.
"""

import errno
import os
import signal
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import jax
from absl.flags import FlagValues

from jaxopt2.studies import options, programs, running, storage
from jaxopt2.studies.progress import ProgressLine
from jaxopt2.studies.results import Results

_DEFAULT_PARENT = "jaxopt2-results"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RESUME = "Finished trials are kept: the same command resumes."


def run() -> None:
  """The entry point."""
  signal.signal(signal.SIGINT, _interrupted)
  if status := main(sys.argv[1:]):
    _leave(status)


def main(arguments: Sequence[str]) -> int:
  """Returns the exit status."""
  flags = options.define()
  try:
    options.parse(flags, arguments)
    if flags.help:
      print(__doc__, flags.module_help("jaxopt2"), sep="")
    elif flags.replot:
      if flags.out is None:
        raise ValueError("--replot needs --out, the folder of a stored study.")
      _show(running.replot(flags.out), Path(flags.out), report=True)
    else:
      _run_study(flags, arguments)
  except Exception as error:
    if flags.is_parsed() and flags.traceback:
      raise
    print(f"{_fresh_line()}jaxopt2: {_one_line(error)}", file=sys.stderr)
    return 1
  return 0


def _run_study(flags: FlagValues, arguments: Sequence[str]) -> None:
  study = options.study(flags)
  jax.config.update("jax_enable_x64", flags.dtype == "float64")
  _join_other_hosts(flags)
  plan = programs.plan(study)
  out = Path(flags.out) if flags.out else running.own_folder(plan, _DEFAULT_PARENT)
  spelt_out = flags.read_flags_from_files(list(arguments), force_gnu=True)
  results = running.run(plan, out, report=flags.report, progress=ProgressLine(), flags=spelt_out)
  if results is not None:
    _show(results, out, flags.report)


def _join_other_hosts(flags: FlagValues) -> None:
  given = [flags.coordinator, flags.processes, flags.process_id]
  if given == [None] * 3:
    return
  if None in given or not flags.coordinator.rpartition(":")[2].isdigit():
    raise ValueError("Several hosts need --coordinator=HOST:PORT, --processes and --process_id.")
  jax.distributed.initialize(
    flags.coordinator,
    flags.processes,
    flags.process_id,
    cluster_detection_method="deactivate",
    shutdown_timeout_seconds=24 * 3600,  # The others wait while the first draws the report.
  )


def _show(results: Results, out: Path, report: bool) -> None:
  print(f"{results}\n\nTrials and {storage.SUMMARY}: {out}")
  if report:
    print(f"Histograms and other figures: {out / storage.FIGURES}\nReport: {out / storage.REPORT}")


def _one_line(error: Exception) -> str:
  """The cause, and the line of the user's own code that it came from, if it did."""
  text = " ".join(str(error).strip().partition("\n")[0].split())
  folders = sysconfig.get_path("stdlib"), Path(jax.__file__).parents[1], Path(__file__).parents[1]
  libraries = ("<", *(f"{folder}{os.sep}" for folder in folders))
  frames = traceback.extract_tb(error.__traceback__)
  if own := [frame for frame in frames if not frame.filename.startswith(libraries)]:
    return f"{own[-1].filename}, line {own[-1].lineno}: {type(error).__name__}: {text}"
  if isinstance(error, OSError):
    return f"{text}. {_RESUME}" if error.errno in _NO_ROOM else text
  return text if isinstance(error, ValueError | TypeError) else f"{type(error).__name__}: {text}"


def _fresh_line() -> str:
  return "\r\033[K" if sys.stderr.isatty() else ""


def _interrupted(*_: Any) -> None:
  os.write(sys.stderr.fileno(), f"{_fresh_line()}jaxopt2: Interrupted. {_RESUME}\n".encode())
  os._exit(128 + signal.SIGINT)


def _leave(status: int) -> NoReturn:
  """Exits without waiting for a compilation or a device call. Every write is atomic anyway."""
  sys.stdout.flush()
  sys.stderr.flush()
  os._exit(status)
