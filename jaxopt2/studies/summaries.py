"""A study in words and rows: the terminal's table, the verdict and summary.csv."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jaxopt2.studies.statistics import SIGNIFICANCE, Estimate
from jaxopt2.studies.tables import count, percent, text_table, whole

if TYPE_CHECKING:
  from jaxopt2.studies.results import Contest, Outcome, Results

HEADER = ["method", "success %", "95% interval", "mean", "median", "10-90%", "ERT", "95% interval"]
LEGEND = (
  "Mean, median and 10-90% count the evaluations of successful trials. ERT is the expected "
  "number of evaluations to a success, restarting after each failure."
)


def span(low: float, high: float, style: Callable[[float], str]) -> str:
  return "-" if math.isnan(low) else f"{style(low)}-{style(high)}"


def with_interval(estimate: Estimate, style: Callable[[float], str]) -> str:
  if not math.isfinite(estimate.value) or math.isnan(estimate.low):
    return style(estimate.value)
  return f"{style(estimate.value)} ({span(estimate.low, estimate.high, style)})"


def row(outcome: Outcome) -> list[str]:
  """The cells under `HEADER`."""
  rate, ert, quantiles = outcome.success_rate, outcome.ert, outcome.quantiles
  return [
    outcome.cell.method_name,
    percent(rate.value),
    span(rate.low, rate.high, percent),
    count(outcome.mean_evaluations.value),
    whole(quantiles[0.5]),
    span(quantiles[0.1], quantiles[0.9], whole),
    count(ert.value),
    span(ert.low, ert.high, count),
  ]


def conditions(contest: Contest) -> str:
  cell, trials = contest.outcomes[0].cell, contest.outcomes[0].trials
  goal = "any minimum" if cell.target is None else f"a loss of {cell.target:g}"
  budgets = sorted({outcome.cell.max_evaluations for outcome in contest.outcomes})
  return (
    f"{trials:,} trials each, {cell.size:,} parameters; success is {goal} within "
    f"{' or '.join(map(count, budgets))} evaluations"
  )


def p_value(p: float) -> str:
  return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def verdict(contest: Contest) -> str:
  """Names the winner, and says whether its lead over every other entry is significant."""
  winner = contest.winner
  if winner is None:
    return "No winner: no trial succeeded."
  name, tests = winner.cell.method_name, contest.against_winner
  if not tests:
    return f"{name} is the only entry, so there is nothing to compare."
  text = f"Winner: {name}, with the lowest ERT. Its lead over "
  close = [other for other, test in tests.items() if test.p_ert >= SIGNIFICANCE]
  if close:
    names = [f"{other.cell.method_name} ({p_value(tests[other].p_ert)})" for other in close[:3]]
    names += [f"{len(close) - 3} more"] * (len(close) > 3)
    return text + f"{' and '.join(names)} is not significant."
  p = p_value(max(test.p_ert for test in tests.values()))
  text += f"{contest.ranked[1].cell.method_name} is significant ({p})."
  surest = max(contest.ranked, key=lambda outcome: outcome.success_rate.value)
  if surest is not winner and tests[surest].p_success < SIGNIFICANCE:
    text += f" From a single start, {surest.cell.method_name} succeeds most often."
  return text


def terminal_text(results: Results) -> str:
  blocks = [
    f"{contest.name}: {conditions(contest)}\n\n"
    f"{text_table(HEADER, map(row, contest.outcomes))}\n\n{_sentence_a_line(verdict(contest))}"
    for contest in results.contests
  ]
  return "\n\n".join([*blocks, _sentence_a_line(LEGEND)])


def _sentence_a_line(text: str) -> str:
  return text.replace(". ", ".\n")


def csv_text(results: Results) -> str:
  """One row a cell. It has no timings, so the same study gives the same bytes."""
  settings = list(dict.fromkeys(name for o in results.outcomes for name in o.cell.settings))
  contests = {outcome: contest for contest in results.contests for outcome in contest.outcomes}
  records = {outcome: _record(outcome, contests[outcome]) for outcome in results.outcomes}
  figures = list(records[results.outcomes[0]])
  columns = [f"setting_{n}" if n in ("problem", "method", *figures) else n for n in settings]
  text = io.StringIO()
  writer = csv.writer(text, lineterminator="\n")
  writer.writerow(["problem", "method", *columns, *figures])
  for outcome, record in records.items():
    cell = outcome.cell
    values = [cell.settings.get(name, "") for name in settings]
    values = ["None" if value is None else value for value in values]
    writer.writerow(map(_field, [cell.problem, cell.method, *values, *record.values()]))
  return text.getvalue()


def _record(outcome: Outcome, contest: Contest) -> dict[str, Any]:
  rounded = lambda value: float(f"{value:.8g}")  # The last digits of a sum depend on the machine.
  ends = lambda name, estimate: {
    name + end: rounded(x) for end, x in zip(("", "_low", "_high"), estimate, strict=True)
  }
  cell, test = outcome.cell, contest.against_winner.get(outcome)
  return {
    "target": cell.target,
    "max_evaluations": cell.max_evaluations,
    "trials": outcome.trials,
    "successes": int(outcome["success"].sum()),
    **ends("success_rate", outcome.success_rate),
    **ends("mean_evaluations", outcome.mean_evaluations),
    **{f"evaluations_q{round(100 * q)}": rounded(x) for q, x in outcome.quantiles.items()},
    **ends("ert", outcome.ert),
    "winner": outcome is contest.winner,
    "p_against_winner": None if test is None else rounded(test.p_ert),
    **{status.name.lower(): trials for status, trials in outcome.statuses.items()},
    "best_trial": int(outcome["best_trial"]),
    "best_value": float(outcome["best_value"]),
    "file": outcome.file.as_posix(),
  }


def _field(value: Any) -> Any:
  if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
    return "'" + value  # A spreadsheet would run it as a formula.
  return "" if value != value else value
