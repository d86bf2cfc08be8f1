"""Beigi's (1993) second recogniser, on images of A-F: Figure 2 and the 100% of section 5."""

import sys
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

from jaxopt2.handwriting import files, letters, report
from jaxopt2.studies.figures import save_figure
from jaxopt2.studies.tables import percent

FEW, FULL = "2 + 2 a character", "Two thirds to train, one third to test"
STARTS = 5  # Of the full training.


def run(path: str | None, trials: int, seed: int, out: Path) -> None:
  if path is None:
    print("No --data given: reading scikit-learn's digits in place of A-F.", file=sys.stderr)
  data = letters.split(files.bundled_digits() if path is None else files.read_capitals(path))
  few, full = letters.score_draws(data, trials, seed), letters.score_all(data, STARTS, seed)
  paper = {} if path is None else {FEW: "100, with 4 units"}
  print(report.accuracy_table({FEW: few, FULL: full}, paper))
  print(f"\nDraws of 2 + 2 with no mistake: {percent(np.mean(few.accuracy == 1))}%")
  picture = out / ("digits.png" if path is None else "capitals.png")
  first_start = jax.tree.map(lambda leaf: leaf[0], full)
  save_figure(report.growth_and_confusion(few, first_start, data.names), picture)
  print(f"Figure: {picture}")


def main(_: list[str]) -> None:
  jax.config.update("jax_enable_x64", True)
  options = flags.FLAGS
  try:
    run(options.data, options.trials, options.seed, Path(options.out))
  except files.DataError as error:
    sys.exit(str(error))


if __name__ == "__main__":
  flags.DEFINE_string(
    "data", None, "binaryalphadigs.mat, or strokes as .json. By default, scikit-learn's digits."
  )
  flags.DEFINE_integer("trials", 100, "Draws of the paper's protocol.", lower_bound=1)
  flags.DEFINE_integer("seed", 0, "Decides the draws and the starts.", lower_bound=0)
  flags.DEFINE_string("out", "results/capitals", "The folder for the figure.")
  app.run(main)
