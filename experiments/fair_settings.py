"""Which of van der Smagt's conclusions survive when every method is tuned?

On one seed we pick each method's most reliable setting, and its fastest by expected running time
(ERT). All reported figures come from another seed, so the choice cannot flatter them.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from experiments.launching import launch, run_study
from experiments.van_der_smagt import PROBLEMS
from jaxopt2 import studies
from jaxopt2.studies.catalogue import PAPER_METHODS
from jaxopt2.studies.cell import describe
from jaxopt2.studies.statistics import SIGNIFICANCE
from jaxopt2.studies.summaries import with_interval
from jaxopt2.studies.tables import count, markdown_table, percent

METHODS = (*PAPER_METHODS, "adam", "lbfgs", "lsfl", "levenberg_marquardt")
GRID: dict[str, Sequence[float]] = {
  "backprop.learning_rate": (0.001, 0.003, 0.01, 0.03, 0.1, 0.3),
  "adam.learning_rate": (0.01, 0.03, 0.1, 0.3, 1.0),
  "momentum": (0.5, 0.9, 0.97, 0.99),
  **{f"{method}.tolerance": (0.02, 0.1, 0.5, 0.9) for method in PAPER_METHODS[1:]},
  "max_step": (0.03, 0.1, 0.3, math.inf),
  "reset_every": (1.0, math.inf),
  "damping": (0.001, 0.03, 1.0),
}
# What is measured, and how a setting is ranked for it; lowest is best.
MEASURES: dict[str, Callable[[studies.Outcome], Any]] = {
  "success": lambda outcome: (-outcome.success_rate.value, outcome.ert.value),
  "ert": lambda outcome: outcome.ert.value,
}
Entries = dict[tuple[str, str], studies.Outcome]  # By method and measure.

# Each says that the first method beats the second, by success rate or by ERT.
CLAIMS = [
  ("BP succeeds more often than SD", "success", "backprop", "steepest_descent"),
  ("BP succeeds more often than CG", "success", "backprop", "powell_cg"),
  ("CG succeeds more often than FR", "success", "powell_cg", "fletcher_reeves"),
  ("CG succeeds more often than DFP", "success", "powell_cg", "dfp"),
  ("CG is faster than BP", "ert", "powell_cg", "backprop"),
  ("CG is faster than SD", "ert", "powell_cg", "steepest_descent"),
  ("CG is faster than FR", "ert", "powell_cg", "fletcher_reeves"),
  ("CG is faster than DFP", "ert", "powell_cg", "dfp"),
  ("CG is also faster than Adam", "ert", "powell_cg", "adam"),
  ("CG is also faster than L-BFGS", "ert", "powell_cg", "lbfgs"),
  ("CG is also faster than LSFL", "ert", "powell_cg", "lsfl"),
  ("CG is also faster than Levenberg-Marquardt", "ert", "powell_cg", "levenberg_marquardt"),
]


def best_entries(tuning: studies.Results) -> Entries:
  """The best outcome of each method, by each measure that a claim applies to it."""
  wanted = dict.fromkeys((method, measure) for _, measure, *pair in CLAIMS for method in pair)
  own = lambda method: [outcome for outcome in tuning.outcomes if outcome.cell.method == method]
  return {(m, measure): min(own(m), key=MEASURES[measure]) for m, measure in wanted if own(m)}


def grid_of(entries: Entries) -> dict[str, list[Any]]:
  """A grid that includes every entry's setting."""
  grid: dict[str, list[Any]] = {}
  for (method, _), outcome in entries.items():
    for name, value in outcome.cell.settings.items():
      grid.setdefault(f"{method}.{name}", []).append(value)
  return grid


def judge(measure: str, first: studies.Outcome, second: studies.Outcome) -> str:
  """Yes or no where the paired test tells the two apart, and their figures."""
  test = studies.compare(first, second)
  if measure == "success":
    a, b = first.success_rate.value, second.success_rate.value
    p, holds, figures = test.p_success, a > b, f"{percent(a)}% v {percent(b)}%"
  else:
    a, b = first.ert.value, second.ert.value
    p, holds, figures = test.p_ert, a < b, f"{count(a)} v {count(b)}"
  return f"{'tie' if p >= SIGNIFICANCE else 'yes' if holds else 'NO'}: {figures}"


def conclusions(by_problem: dict[str, Entries]) -> str:
  rows = [
    [claim, *(judge(measure, e[a, measure], e[b, measure]) for e in by_problem.values())]
    for claim, measure, a, b in CLAIMS
  ]
  return markdown_table(["Conclusion", *map(PROBLEMS.get, by_problem)], rows)


def details(by_problem: dict[str, Entries]) -> str:
  rows = [
    [
      PROBLEMS[problem],
      method,
      measure,
      describe(outcome.cell.settings),
      with_interval(outcome.success_rate, percent),
      with_interval(outcome.ert, count),
    ]
    for problem, entries in by_problem.items()
    for (method, measure), outcome in sorted(entries.items())
  ]
  return markdown_table(["Problem", "Method", "Tuned for", "Setting", "Success %", "ERT"], rows)


def main(trials: int, seed: int, out: Path) -> None:
  """Tuning uses the next seed, so that the reported starts had no say in it."""
  options = flags.FLAGS

  def run(problem: str, grid: Any, trials: int, seed: int) -> studies.Results:
    study = studies.Study(
      [problem], METHODS, grid, trials, seed, max_evaluations=options.budget, curves=0
    )
    return run_study(study, out)

  by_problem = {}
  for problem in PROBLEMS:
    tuning = options.tuning_trials * (10 if problem == "xor" else 1)
    chosen = best_entries(run(problem, GRID, tuning, seed + 1))
    fresh = run(problem, grid_of(chosen), trials, seed)
    by_problem[problem] = {
      key: fresh.select(method=outcome.cell.method, **outcome.cell.settings)
      for key, outcome in chosen.items()
    }
  print(conclusions(by_problem), details(by_problem), sep="\n\n")
  print(f"\nFor a study's figures: jaxopt2 --replot --out={out}/FOLDER")


if __name__ == "__main__":
  flags.DEFINE_integer(
    "tuning_trials", 64, "Starts for each setting; XOR gets ten times as many.", lower_bound=1
  )
  flags.DEFINE_integer("budget", 20_000, "Evaluations that any trial may take.", lower_bound=1)
  launch(main, 1_000, "Starts behind each reported figure.", "results/fair_settings")
