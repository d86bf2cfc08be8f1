"""The recognisers' results as a table and as the paper's Figures 1 and 2."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxopt2.handwriting.recogniser import Scores, confusion
from jaxopt2.studies.figures import new_figure
from jaxopt2.studies.tables import markdown_table, percent, whole


def accuracy_table(tests: Mapping[str, Scores], paper: Mapping[str, str]) -> str:
  """A row for each test, with the paper's figure for those that have one."""

  def row(name: str, scores: Scores) -> list[object]:
    runs = np.atleast_1d(scores.accuracy)
    spread = " to ".join(map(percent, np.quantile(runs, [0.05, 0.95]))) if runs.size > 1 else ""
    units, tested = whole(np.median(scores.growth.units)), whole(scores.truth.shape[-1])
    return [name, runs.size, tested, percent(runs.mean()), spread, units, paper.get(name, "")]

  header = ["Test", "Runs", "Samples a run", "Mean accuracy %", "5% to 95% of runs"]
  return markdown_table([*header, "Median units", "Paper"], [row(*test) for test in tests.items()])


def growth_and_confusion(few: Scores, full: Scores, names: str) -> Figure:
  """Error against units in the paper's protocol and in full training, and the latter's mistakes."""
  figure, panels = new_figure(1, 3, (11.5, 3.7), width_ratios=[1, 1, 1.15])
  _draw_growth(panels[0], few.growth.values, "The paper's protocol")
  _draw_growth(panels[1], full.growth.values, "Full training set")
  _draw_confusion(panels[2], confusion(full.truth, full.guesses, len(names)), names)
  return figure


def _draw_growth(panel: Any, values: Any, title: str) -> None:
  runs = np.atleast_2d(values)
  panel.plot(runs[1:30].T, color="C0", alpha=0.15, linewidth=1)
  panel.plot(runs[0], "o-", color="C0", markersize=3)
  title += f", {min(len(runs), 30)} runs" * (len(runs) > 1)
  panel.set(title=title, yscale="log", xlabel="Hidden units (0: one unit, untrained)")
  panel.set_ylabel("Squared error plus weight decay")
  panel.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_confusion(panel: Any, counts: np.ndarray, names: str) -> None:
  shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
  panel.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)  # The root lets rare mistakes show.
  for row, column in np.argwhere(counts):
    colour = "white" if shares[row, column] > 0.4 else "black"
    panel.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=7)
  panel.set_xticks(range(len(names)), list(names))
  panel.set_yticks(range(len(names)), list(names))
  panel.set(title="Test after full training", xlabel="Read as", ylabel="Written")
