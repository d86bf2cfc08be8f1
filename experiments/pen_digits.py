"""Beigi's (1993) first recogniser, on the UCI pen digits: Figure 1 and the 87% of section 5."""

import sys
from pathlib import Path

import numpy as np
from absl import flags

from experiments.launching import launch
from jaxopt2.handwriting import files, pen, report
from jaxopt2.studies.figures import save_figure
from jaxopt2.studies.tables import markdown_table, percent

ONE_WRITER, ACROSS = "5 + 6 a digit, one writer", "5 + 6 a digit, across writers"
FULL = "Full training set, unseen writers"
PAPER = {ONE_WRITER: "over 87, with 12 units", ACROSS: "the same: it names no writers"}
GAPS = {"Spaced": (0.1, 0.4), "Touching or overlapping": (-0.1, 0.1)}


def main(trials: int, seed: int, out: Path) -> None:
  known, unseen = files.read_pen_digits(flags.FLAGS.data)
  rng = np.random.default_rng(seed)
  # The one writer comes from the test file, which had no say in the settings.
  draws = {
    ONE_WRITER: [pen.draw_one_writer(rng, unseen) for _ in range(trials)],
    ACROSS: [pen.draw_across_writers(rng, known, unseen) for _ in range(trials)],
  }
  tests = {}
  for name, drawn in draws.items():
    print(f"Training: {name}", file=sys.stderr)
    tests[name] = pen.score_draws(drawn, seed)
  print(f"Training: {FULL}", file=sys.stderr)
  reader = pen.train_reader(known, seed)
  tests[FULL] = pen.score(reader.recogniser, unseen)
  print(report.accuracy_table(tests, PAPER), end="\n\n")

  rows = [
    [name, f"{low} to {high}", *map(percent, pen.string_errors(reader, unseen, (low, high), seed))]
    for name, (low, high) in GAPS.items()
  ]
  header = ["Composed strings", "Gaps, in heights", "Digit error rate %", "Strings with an error %"]
  print(markdown_table(header, rows))
  figure = report.growth_and_confusion(tests[ONE_WRITER], tests[FULL], files.DIGITS)
  save_figure(figure, out / "pen-digits.png")
  print(f"\nFigure: {out / 'pen-digits.png'}")


if __name__ == "__main__":
  flags.DEFINE_string("data", ".", "The folder with pendigits-orig.tra and .tes, plain or .gz.")
  launch(main, 100, "Draws of the paper's protocol.", "results/pen_digits", (files.DataError,))
