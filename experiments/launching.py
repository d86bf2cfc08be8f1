"""The flags and the set-up that the small experiments share."""

from collections.abc import Callable
from pathlib import Path

import jax
from absl import app, flags, logging


def launch(main: Callable[[int, jax.Array, Path], None], trials: int, meaning: str) -> None:
  """Runs `main(trials, key, out)` in float64. `meaning` says what a trial is."""
  count = flags.DEFINE_integer("trials", trials, meaning, lower_bound=1)
  seed = flags.DEFINE_integer("seed", 0, "Decides everything random.", lower_bound=0)
  out = flags.DEFINE_string("out", "results", "The folder for the figure.")

  def run(arguments: list[str]) -> None:
    if arguments[1:]:
      raise app.UsageError(f"Unexpected argument {arguments[1]!r}. Flags look like --trials=100.")
    logging.set_verbosity(logging.WARNING)  # JAX lists every backend that it did not find.
    jax.config.update("jax_enable_x64", True)
    main(count.value, jax.random.key(seed.value), Path(out.value))

  app.run(run)
