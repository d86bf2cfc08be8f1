"""Which of van der Smagt's conclusions survive when every method is tuned?

Each method's setting is the one with the lowest expected running time (ERT) on one seed. All
reported figures come from another seed, so the choice cannot flatter them.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from experiments.van_der_smagt import PROBLEMS
from jaxopt2 import studies
from jaxopt2.studies.cell import describe
from jaxopt2.studies.statistics import SIGNIFICANCE
from jaxopt2.studies.summaries import with_interval
from jaxopt2.studies.tables import count, markdown_table, percent

TUNED = ("backprop", "steepest_descent", "fletcher_reeves", "dfp", "powell_cg", "adam")
AT_DEFAULTS = ("lbfgs", "lsfl", "levenberg_marquardt")
GRID: dict[str, Sequence[float]] = {
  "backprop.learning_rate": (0.001, 0.003, 0.01, 0.03, 0.1, 0.3),
  "backprop.momentum": (0.5, 0.9, 0.97, 0.99),
  "adam.learning_rate": (0.01, 0.03, 0.1, 0.3, 1.0),
  "adam.momentum": (0.5, 0.9, 0.97, 0.99),
  "tolerance": (0.01, 0.1, 0.5),
  "max_step": (0.1, 0.3, math.inf),
  "reset_every": (1.0, 3.0, math.inf),
}

# Each says that the first method beats the second, by success rate or by ERT.
CLAIMS = [
  ("BP escapes local minima more often than SD", "success", "backprop", "steepest_descent"),
  ("BP escapes local minima more often than CG", "success", "backprop", "powell_cg"),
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


def best_settings(contest: studies.Contest) -> dict[str, Any]:
  """A grid that holds each method at its best setting."""
  cells = [outcome.cell for outcome in contest.finalists]
  return {f"{c.method}.{name}": value for c in cells for name, value in c.method_settings.items()}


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


def conclusions(by_problem: dict[str, studies.Results]) -> str:
  rows = [
    [claim] + [judge(measure, r.select(method=a), r.select(method=b)) for r in by_problem.values()]
    for claim, measure, a, b in CLAIMS
  ]
  return markdown_table(["Conclusion", *map(PROBLEMS.get, by_problem)], rows)


def details(by_problem: dict[str, studies.Results]) -> str:
  rows = [
    [
      PROBLEMS[problem],
      outcome.cell.method,
      describe(outcome.cell.settings) or "defaults",
      with_interval(outcome.success_rate, percent),
      with_interval(outcome.ert, count),
    ]
    for problem, results in by_problem.items()
    for outcome in results.outcomes
  ]
  return markdown_table(["Problem", "Method", "Setting", "Success %", "ERT"], rows)


def main(_: list[str]) -> None:
  jax.config.update("jax_enable_x64", True)
  options = flags.FLAGS

  def run(problem: str, methods: Sequence[str], grid: Any, **rest: Any) -> studies.Results:
    plan = studies.plan(studies.Study([problem], methods, grid, curves=0, **rest))
    folder = studies.own_folder(plan, Path(options.out))
    return studies.run(plan, folder, report=False, progress=studies.ProgressLine())

  by_problem = {}
  for problem in PROBLEMS:
    trials = options.tuning_trials * (10 if problem == "xor" else 1)
    tuning = run(
      problem, TUNED, GRID, trials=trials, seed=options.seed + 1, max_evaluations=options.budget
    )
    chosen = best_settings(tuning.contests[0])
    by_problem[problem] = run(
      problem,
      TUNED + AT_DEFAULTS,
      chosen,
      trials=options.trials,
      seed=options.seed,
      max_evaluations=options.budget,
    )
  print(conclusions(by_problem), details(by_problem), sep="\n\n")
  print(f"\nFor a study's figures: jaxopt2 --replot --out={options.out}/FOLDER")


if __name__ == "__main__":
  flags.DEFINE_integer("trials", 1_000, "Starts behind each reported figure.", lower_bound=1)
  flags.DEFINE_integer(
    "tuning_trials", 64, "Starts for each setting; XOR gets ten times as many.", lower_bound=1
  )
  flags.DEFINE_integer("budget", 50_000, "Evaluations that any trial may take.", lower_bound=1)
  flags.DEFINE_integer("seed", 0, "Of the reported starts. Tuning uses the next.", lower_bound=0)
  flags.DEFINE_string("out", "results/fair_settings", "The folder for the studies.")
  app.run(main)
