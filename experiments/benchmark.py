"""Times every interface beside the best peer. Needs the `peers` extra.

Each case runs in a process of its own, under a time limit; on a CPU, pinned to one core.
"""

import contextlib
import fcntl
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
from absl import app, flags, logging

from experiments.benchmarks.suites import SUITES
from experiments.benchmarks.timing import Timing, measure
from jaxopt2.studies.tables import count, markdown_table

_SUITES = flags.DEFINE_list("suites", [*SUITES, "command"], "Which tables to make.")
_CASES = flags.DEFINE_list("cases", [], "Only these rows.")
_DTYPES = flags.DEFINE_list("dtypes", ["float64"], "float64, float32 or both.")
_JOBS = flags.DEFINE_integer("jobs", 1, "Cases that compile at once. They are timed in turn.", 1)
_LIMIT = flags.DEFINE_float("limit", 180, "Seconds for a case; a peer that hangs is left out.")
_EVERY = flags.DEFINE_bool("every_peer", False, "Show all peers, not only the best.")
_CHILD = flags.DEFINE_list("child", None, "Internal: the suite, case, dtype and lock file to run.")


def _run_case(suite: str, case: str, dtype: str, lock: str) -> None:
  @contextlib.contextmanager
  def alone() -> Iterator[None]:
    with open(lock, "w") as file:
      fcntl.flock(file, fcntl.LOCK_EX)
      yield

  jax.config.update("jax_enable_x64", dtype == "float64")
  jax.config.update("jax_default_matmul_precision", "highest")
  for contender in SUITES[suite][case]():
    print(json.dumps(measure(contender, alone)), flush=True)


def _launch(suite: str, case: str, dtype: str, lock: str) -> list[Timing]:
  command = [
    sys.executable,
    "-m",
    "experiments.benchmark",
    f"--child={suite},{case},{dtype},{lock}",
  ]
  if jax.default_backend() == "cpu" and suite != "cores":
    command = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), *command]
  try:
    output = subprocess.run(command, stdout=subprocess.PIPE, timeout=_LIMIT.value).stdout
  except subprocess.TimeoutExpired as expired:
    print(f"{suite}/{case}: stopped at the time limit", file=sys.stderr)
    output = expired.stdout or b""
  return [Timing(*json.loads(line)) for line in output.splitlines()]


def _table(rows: dict[str, list[Timing]]) -> str:
  def describe(t: Timing) -> list[str]:
    memory = "-" if t.memory_bytes != t.memory_bytes else f"{t.memory_bytes / 2**20:.2f}"
    outcome = f"{t.success_rate:.0%} / {t.evaluations:,.0f}"
    return [t.name, count(t.solved_per_second), outcome, f"{t.compile_seconds:.1f}", memory]

  lines, ratios = [], []
  for case, timings in rows.items():
    if len(timings) < 2:
      lines.append([case, "not measured", *[""] * 10])
      continue
    ours, *others = timings
    others.sort(key=lambda t: -t.solved_per_second)
    ratio = lambda peer, ours=ours: (
      ours.solved_per_second / (peer.solved_per_second or float("nan"))
    )
    ratios.append(ratio(others[0]))
    for peer in others if _EVERY.value else others[:1]:
      lines.append([case, f"{ratio(peer):.3g}", *describe(ours), *describe(peer)])
  columns = ["solved/s", "success / evaluations", "compile s", "MiB"]
  table = markdown_table(["work", "ratio", "ours", *columns, "best other", *columns], lines)
  if len(ratios) > 1 and all(ratio > 0 for ratio in ratios):
    table += f"\n\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.3g}"
  return "\n\n".join([table, *_limits_table(rows)])


def _limits_table(rows: dict[str, list[Timing]]) -> list[str]:
  """Ceilings on the ratio. docs/performance.md defines them."""
  lines = []
  for case, timings in rows.items():
    if len(timings) > 1 and (ours := timings[0]).operations and ours.peak:
      peer = max(t.solved_per_second for t in timings[1:]) or float("nan")
      rate = ours.operations / ours.seconds_per_evaluation
      shares = [rate / ours.peak, *ours.stripped_shares]
      speeds = f"{1e9 * ours.seconds_per_evaluation:,.0f}", f"{rate / 1e9:.1f}"
      ratios = [ours.solved_per_second / peer / share for share in shares]
      ratios += [] if ours.bare_solved_per_second is None else [ours.bare_solved_per_second / peer]
      lines.append(
        [case, f"{ours.operations:,.0f}", *speeds, f"{ours.peak / 1e9:.1f}"]
        + [f"{share:.0%}" for share in shares[:2]]
        + [f"{ratio:.3g}" for ratio in ratios]
        + ["-"] * (4 - len(ratios))
      )
  header = ["work", "operations an evaluation", "ns", "GFLOP/s", "peak", "share of peak"]
  header += [
    "objective's share",
    "ceiling: peak",
    "objective",
    "bare BFGS",
    "bare BFGS's own ratio",
  ]
  return [markdown_table(header, lines)] if lines else []


def _time_command(*arguments: str) -> list[str]:
  with tempfile.TemporaryDirectory() as folder:
    began = time.perf_counter()
    command = [sys.executable, "-m", "jaxopt2", f"--out={folder}/study", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = "failed" if status else f"{time.perf_counter() - began:.1f}"
  return [" ".join(["jaxopt2", *arguments]), seconds, f"{usage.ru_maxrss / 1024:,.0f}"]


def main(argv: list[str]) -> None:
  logging.set_verbosity(logging.WARNING)  # JAX lists every backend that it did not find.
  if _CHILD.value:
    return _run_case(*_CHILD.value)
  known = {"suite": [*SUITES, "command"], "dtype": ["float64", "float32"]}
  known["case"] = sorted({case for cases in SUITES.values() for case in cases})
  for kind, given in {"suite": _SUITES.value, "dtype": _DTYPES.value, "case": _CASES.value}.items():
    if unknown := set(given) - set(known[kind]):
      sys.exit(f"Unknown {kind} {unknown.pop()!r}. Choose from {', '.join(known[kind])}.")
  os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The cases share the GPU.
  print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")

  with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(_JOBS.value) as pool:
    tables = {
      f"{suite}, {dtype}": {
        case: pool.submit(_launch, suite, case, dtype, lock.name)
        for case in SUITES.get(suite, ())
        if case in _CASES.value or not _CASES.value
      }
      for suite in _SUITES.value
      for dtype in _DTYPES.value
    }
    for title, cases in tables.items():
      if cases:
        rows = {case: future.result() for case, future in cases.items()}
        print(f"\n## {title}\n\n{_table(rows)}", flush=True)
  if "command" in _SUITES.value:
    many = [["--method=bfgs", f"--trials={trials}"] for trials in (1_000_000, 10_000_000)]
    runs = [_time_command(*arguments) for arguments in [[], *many]]
    print(f"\n## command\n\n{markdown_table(['command', 'seconds', 'peak MiB'], runs)}")


if __name__ == "__main__":
  app.run(main)
