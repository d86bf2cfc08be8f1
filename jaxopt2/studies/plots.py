"""A study's pictures. Each function returns a Matplotlib figure.

Where a method has several settings, all but the heat maps show the one with the lowest ERT.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.figure import Figure

from jaxopt2.studies import profiles
from jaxopt2.studies.cell import describe, show
from jaxopt2.studies.figures import new_figure
from jaxopt2.studies.results import Contest, Outcome
from jaxopt2.studies.tables import count, percent

_WIDTH = 8.5
_BINS = 60
_LABELS_PER_INCH = 1.8
_MOST_LABELLED_CELLS = 200


def histograms(contest: Contest) -> Figure:
  """The evaluations that the successful trials took, one method above another."""
  outcomes = contest.finalists
  size = (_WIDTH, 0.9 + 0.95 * len(outcomes))
  figure, panels = new_figure(len(outcomes), size=size, sharex=True, squeeze=False)
  edges = log_bins(outcomes)
  for i, (outcome, panel) in enumerate(zip(outcomes, panels[:, 0], strict=True)):
    draw_histogram(panel, outcome, edges, _style(i)["color"])
    panel.set_title(_plain(outcome.cell.method_name), loc="left", fontsize=10, y=1, pad=3)
    panel.set_title(caption(outcome), loc="right", fontsize=9, y=1, pad=3)
  panels[-1, 0].set_xlabel("Evaluations of the successful trials")
  figure.suptitle(_plain(contest.name))
  return figure


def log_bins(outcomes: Sequence[Outcome]) -> np.ndarray:
  """Edges that span all the successes. They fall between whole numbers, so no bin is left empty."""
  low, high = _success_range(outcomes)
  return np.unique(np.geomspace(low, high + 1, _BINS).round()) - 0.5


def draw_histogram(panel: Any, outcome: Outcome, edges: np.ndarray, colour: Any) -> None:
  counts, _ = np.histogram(outcome["evaluations"][outcome["success"]], edges)
  panel.stairs(counts / np.diff(np.log(edges)), edges, fill=True, color=colour)
  panel.set(yticks=[], ylim=(0, None))
  panel.spines["left"].set_visible(False)
  _log_x(panel, edges[0], edges[-1])


def caption(outcome: Outcome) -> str:
  if outcome.success_rate.value == 0:
    return "no trial succeeds"
  return f"{percent(outcome.success_rate.value)}% succeed, median {outcome.quantiles[0.5]:,.0f}"


def ecdfs(contest: Contest) -> Figure:
  """The share of all trials that reach each target within a number of evaluations."""
  first = contest.outcomes[0]
  milestones = set(first.source.manifest["milestones"]) - {first.cell.target}
  targets = [*sorted(milestones, reverse=True), None]
  columns = min(len(targets), 2)
  rows = math.ceil(len(targets) / columns)
  figure, panels = new_figure(rows, columns, (_WIDTH, 1.4 + 2.8 * rows), squeeze=False)
  for panel in panels.flat[len(targets) :]:
    panel.remove()
  for target, panel in zip(targets, panels.flat, strict=False):
    curves = [outcome.ecdf(target) for outcome in contest.finalists]
    budgets = [outcome.cell.max_evaluations for outcome in contest.finalists]
    for i, ((x, share), budget) in enumerate(zip(curves, budgets, strict=True)):
      heights = 100 * np.concatenate([[0], share])
      panel.step([1, *x, budget], [*heights, heights[-1]], where="post", **_style(i))
    value = first.cell.target if target is None else target
    goal = "a minimum" if value is None else f"a loss of {value:g}"
    panel.set(xlabel="Evaluations", ylabel=f"% of trials at {goal}", ylim=(-1, 101))
    panel.grid(alpha=0.3)
    _log_x(panel, min((x[0] for x, _ in curves if len(x)), default=1), max(budgets))
  _finish(figure, contest.name, [outcome.cell.method_name for outcome in contest.finalists])
  return figure


def loss_curves(contest: Contest) -> Figure:
  """The median and middle half of the best loss so far. An ended trial keeps its last."""
  if not contest.outcomes[0].cell.checkpoints:
    raise ValueError("This study kept no loss curves. Run it with curves above 0.")
  figure, panel = new_figure(size=(_WIDTH, 4.4))
  lowest, last_change = np.inf, 1
  for i, outcome in enumerate(contest.finalists):
    x = np.array(outcome.cell.checkpoints)
    bands = np.quantile(outcome["history"], [0.25, 0.5, 0.75], axis=0, method="nearest")
    panel.plot(x, bands[1], **_style(i))
    panel.fill_between(x, bands[0], bands[2], color=_style(i)["color"], alpha=0.15, linewidth=0)
    lowest = min(lowest, bands.min())
    last_change = x[1:][np.any(bands[:, 1:] != bands[:, :-1], axis=0)].max(initial=last_change)
  names = [outcome.cell.method_name for outcome in contest.finalists]
  if (target := contest.outcomes[0].cell.target) is not None and math.isfinite(target):
    panel.axhline(target, color="black", linewidth=0.8, linestyle=":")
    lowest, names = min(lowest, target), [*names, "target"]
  if 0 <= lowest < np.inf and np.any(bands > 0):
    panel.set_yscale("log")
    if panel.get_ylim()[1] < 1000 * panel.get_ylim()[0]:
      panel.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
      panel.yaxis.set_major_formatter("{x:g}")
      panel.yaxis.set_minor_locator(ticker.NullLocator())
  panel.set(xlabel="Evaluations", ylabel="Best loss: median and middle half")
  _log_x(panel, 1, last_change)
  _finish(figure, contest.name, names)
  return figure


def performance_and_data_profiles(contests: Sequence[Contest]) -> Figure:
  """Over every start of every contest."""
  figure, (left, right) = new_figure(1, 2, (_WIDTH, 4.4), sharey=True)
  low, high = _success_range([outcome for contest in contests for outcome in contest.finalists])
  sizes = [contest.outcomes[0].cell.size + 1 for contest in contests]
  ratios = np.geomspace(1, high / low, 300)
  budgets = np.geomspace(low / max(sizes) / 1.1, high / min(sizes), 300)
  for panel, x, profile in (
    (left, ratios, profiles.performance_profile(contests, ratios)),
    (right, budgets, profiles.data_profile(contests, budgets)),
  ):
    for i, share in enumerate(profile.values()):
      panel.step(x, 100 * share, where="post", **_style(i))
    panel.grid(alpha=0.3)
    _log_x(panel, x[0], x[-1])
  left.set(title="Performance profile", xlabel="Evaluations / the fewest from that start")
  left.set(ylabel="% of starts solved", ylim=(-1, 101))
  right.set(title="Data profile", xlabel="Evaluations / (parameters + 1)")
  _finish(figure, None, list(profile))
  return figure


def grid_axes(outcomes: Sequence[Outcome]) -> dict[str, list[Any]]:
  """The settings that vary among one method's outcomes, with their values."""
  values = lambda name: list(dict.fromkeys(outcome.cell.settings[name] for outcome in outcomes))
  return {name: values(name) for name in outcomes[0].cell.settings if len(values(name)) > 1}


def heat_maps(outcomes: Sequence[Outcome]) -> Figure:
  """Success rate and ERT over the grid of one method on one problem.

  The setting with most values runs across; each combination of the others is a row.
  """
  axes = grid_axes(outcomes)
  if not axes:
    raise ValueError("A heat map needs a setting with more than one value.")
  across = max(axes, key=lambda name: len(axes[name]))
  columns = axes.pop(across)
  rows = list(itertools.product(*axes.values()))
  at = {tuple(o.cell.settings[name] for name in (*axes, across)): o for o in outcomes}
  grid = [[at[*row, column] for column in columns] for row in rows]
  rates = np.array([[outcome.success_rate.value for outcome in row] for row in grid])
  erts = np.array([[outcome.ert.value for outcome in row] for row in grid])
  finite = erts[np.isfinite(erts)] if rates.any() else np.ones(1)
  least, most = finite.min(), max(finite.max(), 2 * finite.min())
  cheapness = np.log(most / erts.clip(max=most)) / np.log(most / least)

  height = 1 + 0.32 * min(len(rows), 40)
  figure, panels = new_figure(2, size=(_WIDTH, 2 * height + 0.4))
  for panel, title, values, shades, style in (
    (panels[0], "Success %", rates, rates, percent),
    (panels[1], "ERT in evaluations", erts, cheapness, count),
  ):
    panel.imshow(shades, cmap="viridis", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    panel.set(title=f"{title} (lighter is better)", xlabel=across)
    _label(panel.xaxis, [show(column) for column in columns], most=12)
    panel.tick_params(length=0)
    _label(panel.yaxis, [describe(dict(zip(axes, row, strict=True))) for row in rows], most=40)
    if values.size <= _MOST_LABELLED_CELLS and len(columns) <= 12:
      for (i, j), value in np.ndenumerate(values):
        ink = "black" if shades[i, j] > 0.55 else "white"
        panel.text(
          j, i, style(value).replace("inf", "∞"), ha="center", va="center", color=ink, fontsize=9
        )
    else:
      ends = [0, 1] if values is rates else [most, least]
      bar = figure.colorbar(panel.images[0], ax=panel)
      bar.set_ticks([0, 1], labels=[style(end) for end in ends])
  figure.suptitle(_plain(f"{outcomes[0].cell.method} on {outcomes[0].cell.problem}"))
  return figure


def _success_range(outcomes: Sequence[Outcome]) -> tuple[int, int]:
  """From the fewest evaluations of any success to the most, and at least a factor of two."""
  counts = [x for x, _ in (outcome.ecdf() for outcome in outcomes) if len(x)]
  low = min((int(x[0]) for x in counts), default=1)
  return low, max([2 * low, *(int(x[-1]) for x in counts)])


def _plain(text: str) -> str:
  return text.replace("$", r"\$")  # Matplotlib would read the text between two as a formula.


def _style(index: int) -> dict[str, Any]:
  dashes = ("-", "--", "-.", ":")
  return {"color": colormaps["tab10"](index % 10), "linestyle": dashes[index // 10 % len(dashes)]}


def _log_x(panel: Any, low: float, high: float) -> None:
  high = max(high, 4 * low)
  panel.set(xscale="log", xlim=(low, high))
  room = _LABELS_PER_INCH * panel.get_position().width * panel.figure.get_figwidth()
  fitting = (s for s in [(1, 2, 5), (1, 3)] if len(s) * math.log10(high / low) <= room)
  steps = next(fitting, (1,))
  panel.xaxis.set_major_locator(ticker.LogLocator(subs=steps))
  panel.xaxis.set_major_formatter(lambda x, _: f"{x:,.0f}" if x >= 1 else f"{x:g}")
  panel.xaxis.set_minor_locator(ticker.NullLocator())


def _label(axis: Any, labels: list[str], most: int) -> None:
  stride = math.ceil(len(labels) / most)
  axis.set_ticks(range(0, len(labels), stride), map(_plain, labels[::stride]), fontsize=9)


def _finish(figure: Figure, title: str | None, names: list[str]) -> None:
  """Adds the title, and a legend that names the first panel's lines."""
  columns = max(1, min(len(names), 120 // (max(map(len, names)) + 7)))
  figure.set_figheight(figure.get_figheight() + 0.2 * (math.ceil(len(names) / columns) - 1))
  lines, labels = figure.axes[0].lines, [_plain(name) for name in names]
  figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
  if title is not None:
    figure.suptitle(_plain(title))
