"""Table 1 and Figures 5-17 of van der Smagt (1994), with the paper's own settings.

Where the paper is silent we use the closest settings found; docs/van-der-smagt.md lists them.
"""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jaxopt2 as jo
from experiments.launching import launch, run_study
from jaxopt2 import studies
from jaxopt2.problems.van_der_smagt import sincos_samples, tan_samples
from jaxopt2.studies import plots
from jaxopt2.studies.figures import new_figure, save_figure
from jaxopt2.studies.summaries import with_interval
from jaxopt2.studies.tables import count, markdown_table, percent, whole

PROBLEMS = {"xor": "XOR", "sincos": "sin(x) cos(2x)", "tan": "tan(x)"}

# The paper's success rate in percent, and its mean evaluation count where it gives one.
PAPER: dict[str, dict[str, tuple[float, str]]] = {
  "xor": {
    "BP": (91.3, "332"),
    "SD": (38.0, "3,661.7"),
    "FR": (81.5, "523.0"),
    "DFP": (34.1, "2,141.1"),
    "CG": (82.1, "79.2"),
  },
  "sincos": {
    "BP": (0, ""),
    "adaptive BP": (15, "over 2,000,000"),
    "SD": (90, "4,000,000"),
    "FR": (49.5, ""),
    "DFP": (35.7, ""),
    "CG": (100, ""),
  },
  "tan": {"BP": (0, ""), "SD": (0, ""), "FR": (4.5, ""), "DFP": (40.0, ""), "CG": (85.4, "")},
}
HISTOGRAMS = {
  5: ("xor", "BP"),
  6: ("xor", "SD"),
  7: ("xor", "DFP"),
  8: ("xor", "FR"),
  9: ("xor", "CG"),
  11: ("sincos", "FR"),
  12: ("sincos", "DFP"),
  13: ("sincos", "CG"),
  15: ("tan", "FR"),
  16: ("tan", "DFP"),
  17: ("tan", "CG"),
}
SAMPLES = {10: ("sincos", sincos_samples), 14: ("tan", tan_samples)}


def contenders() -> dict[str, studies.Contender]:
  search = jo.brent(0.1, first_step=1.0)
  never_stalls = jo.Stopping(give_up=0, restarts=0)
  stalls = jo.Stopping(decrease_tolerance=1e-10, give_up=0, restarts=0)
  plain: Any = {"reset_every": None, "max_step": None}
  long_budgets = {"sincos": 1_000_000, "tan": 1_000_000}
  return {
    "BP": studies.Contender(jo.backprop(0.1, 0.9), never_stalls),
    "adaptive BP": studies.Contender(jo.silva_almeida(0.1, 0.9), never_stalls),
    "SD": studies.Contender(jo.steepest_descent(search, max_step=None), stalls, long_budgets),
    "FR": studies.Contender(jo.fletcher_reeves(search, **plain), stalls),
    "DFP": studies.Contender(jo.dfp(search, initial_scale=1.0, **plain), stalls),
    "CG": studies.Contender(jo.powell_cg(search, max_step=None), stalls),
    "LM (ours)": studies.Contender(jo.levenberg_marquardt()),
  }


def table(results: studies.Results) -> str:
  def row(outcome: studies.Outcome) -> list[str]:
    cell = outcome.cell
    rate, mean = PAPER[cell.problem].get(cell.method, (None, ""))
    return [
      PROBLEMS[cell.problem],
      cell.method,
      with_interval(outcome.success_rate, percent),
      "" if rate is None else f"{rate:.1f}",
      with_interval(outcome.mean_evaluations, count),
      mean,
      whole(outcome.quantiles[0.5]),
    ]

  header = ["Problem", "Method", "Success %", "Paper", "Mean evaluations", "Paper", "Median"]
  return markdown_table(header, map(row, results.outcomes))


def panels(results: studies.Results) -> Iterator[tuple[int, Callable[[Any], None]]]:
  """Each figure's number, and a function that draws it."""

  def histogram(number: int, panel: Any) -> None:
    problem, method = HISTOGRAMS[number]
    outcome = results.select(problem=problem, method=method)
    colour = f"C{list(PAPER['xor']).index(method)}"
    plots.draw_histogram(panel, outcome, plots.log_bins([outcome]), colour)
    title = f"Figure {number}: {PROBLEMS[problem]}, {method}\n{plots.caption(outcome)}"
    panel.set_title(title, fontsize=10)
    panel.set_xlabel("Evaluations")

  def samples(number: int, panel: Any) -> None:
    problem, draw = SAMPLES[number]
    panel.plot(*draw(), "ko", markersize=4)
    panel.set_title(f"Figure {number}: {PROBLEMS[problem]}\nthe learning samples", fontsize=10)
    panel.set_xlabel("x")

  for number in sorted(HISTOGRAMS | SAMPLES):
    yield number, functools.partial(samples if number in SAMPLES else histogram, number)


def save_figures(results: studies.Results, out: Path) -> None:
  """Saves each figure alone, and all on one sheet with a problem to a column."""
  sheet, places = new_figure(5, 3, (10, 10))
  free = [*places[:, 0], *places[:4, 1], *places[:4, 2]]
  for unused in places[4, 1:]:
    unused.remove()
  for (number, draw), place in zip(panels(results), free, strict=True):
    figure, panel = new_figure(size=(5, 3))
    draw(panel)
    save_figure(figure, out / f"figure-{number:02d}.png")
    draw(place)
  save_figure(sheet, out / "van-der-smagt.png")


def main(trials: int, seed: int, out: Path) -> None:
  study = studies.Study(list(PROBLEMS), contenders(), trials=trials, seed=seed, curves=0)
  results = run_study(study, out)
  print(table(results))
  save_figures(results, out)
  print(f"\nFigures: {out}\nTrials: {results.folder}")


if __name__ == "__main__":
  launch(main, 10_000, "Starts for each cell of the table.", "results/van_der_smagt")
