"""Beigi's (1993) second recogniser, on images of A-F: Figure 2 and the 100% of section 5."""

import sys
from pathlib import Path

import jax
import numpy as np
from absl import flags

from experiments.launching import launch
from jaxopt2.handwriting import files, letters, report
from jaxopt2.studies.figures import save_figure
from jaxopt2.studies.tables import percent

FEW, FULL = "2 + 2 a character", "Two thirds to train, one third to test"
STARTS = 5  # Of the full training.


def main(trials: int, seed: int, out: Path) -> None:
  path = flags.FLAGS.data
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


if __name__ == "__main__":
  flags.DEFINE_string(
    "data", None, "binaryalphadigs.mat, or strokes as .json. By default, scikit-learn's digits."
  )
  launch(main, 100, "Draws of the paper's protocol.", "results/capitals", (files.DataError,))
