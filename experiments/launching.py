"""The flags and the set-up that the experiments share."""

import sys
from collections.abc import Callable
from pathlib import Path

import jax
from absl import app, flags, logging

from jaxopt2 import studies


def launch(
  main: Callable[[int, int, Path], None],
  trials: int,
  meaning: str,
  folder: str = "results",
  bad_data: tuple[type[Exception], ...] = (),
) -> None:
  """Runs `main(trials, seed, out)` in float64.

  `meaning` says what a trial is. An error in `bad_data` ends the run with its message alone.
  """
  count = flags.DEFINE_integer("trials", trials, meaning, lower_bound=1)
  seed = flags.DEFINE_integer("seed", 0, "Decides everything random.", lower_bound=0)
  out = flags.DEFINE_string("out", folder, "The folder for figures and stored trials.")

  def run(arguments: list[str]) -> None:
    if arguments[1:]:
      raise app.UsageError(f"Unexpected argument {arguments[1]!r}. Flags look like --trials=100.")
    logging.set_verbosity(logging.WARNING)  # JAX lists every backend that it did not find.
    jax.config.update("jax_enable_x64", True)
    try:
      main(count.value, seed.value, Path(out.value))
    except bad_data as error:
      sys.exit(str(error))

  app.run(run)


def run_study(study: studies.Study, out: Path) -> studies.Results:
  """Stores it in a folder of its own under `out`, from which an interrupted run resumes."""
  plan = studies.plan(study)
  folder = studies.own_folder(plan, out)
  return studies.run(plan, folder, report=False, progress=studies.ProgressLine())
