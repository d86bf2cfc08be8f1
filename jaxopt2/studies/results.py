"""A finished study. Arrays stay on the disk until they are asked for."""

import dataclasses
import functools
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxopt2.result import Status
from jaxopt2.studies import manifest, statistics, storage, summaries
from jaxopt2.studies.cell import Cell
from jaxopt2.studies.statistics import Comparison, Estimate, Minimum


class Source(NamedTuple):
  """Where a study's arrays are. `keep` stops a temporary folder from being removed."""

  folder: Path
  manifest: manifest.Manifest
  keep: Any = None


class Best(NamedTuple):
  """The trial with the lowest value."""

  trial: int
  value: float
  params: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Outcome:
  """The trials of one cell. `outcome["evaluations"]` reads one of its stored arrays."""

  cell: Cell
  file: Path
  source: Source = dataclasses.field(repr=False)

  def __getitem__(self, name: str) -> np.ndarray:
    with storage.reading(self.source.folder / self.file) as arrays:
      names = arrays.files
      array = arrays[name] if name in names else None
    if array is None:
      raise KeyError(f"There is no array {name!r}. Choose from {', '.join(names)}.")
    # An unfinished extension may have stored more trials of some cells than of others.
    return array if name.startswith("best_") else array[: self.trials]

  @property
  def trials(self) -> int:
    return self.source.manifest["trials"]

  @functools.cached_property
  def success_rate(self) -> Estimate:
    return statistics.success_rate(self["success"])

  @functools.cached_property
  def mean_evaluations(self) -> Estimate:
    """Of the successful trials."""
    return statistics.mean(self["evaluations"][self["success"]])

  @functools.cached_property
  def quantiles(self) -> dict[float, float]:
    """Of the successful trials' evaluations."""
    return statistics.quantiles(self["evaluations"][self["success"]])

  @functools.cached_property
  def ert(self) -> Estimate:
    return statistics.expected_running_time(self["evaluations"], self["success"])

  @functools.cached_property
  def statuses(self) -> dict[Status, int]:
    status = self["status"]
    return {kind: int(np.count_nonzero(status == int(kind))) for kind in Status}

  def reached_at(self, target: float | None = None) -> np.ndarray:
    """Each trial's evaluations to success, or to a milestone; 0 for never."""
    milestones = self.source.manifest["milestones"]
    if target is None or target == self.cell.target:
      return self["evaluations"] * self["success"]
    if target not in milestones:
      raise ValueError(f"{target} is neither the target nor one of the milestones, {milestones}.")
    return self["reached_at"][:, milestones.index(target)]

  def ecdf(self, *targets: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Evaluation counts, and the share of all (trial, target) pairs reached within each."""
    return statistics.ecdf(np.concatenate([self.reached_at(t) for t in targets or [None]]))

  def minima(self, tolerance: float | None = None) -> list[Minimum]:
    """The distinct values at which trials converged or stalled, lowest first."""
    status, starts = self["status"], self["start_value"][:1000]
    ended = (status == Status.CONVERGED) | (status == Status.STALLED)
    if tolerance is None:  # A trial with a target gives up before it has found the last digits.
      tolerance = float(np.finfo(starts.dtype).eps) ** 0.5 if self.cell.target is None else 1e-2
    starts = starts[np.isfinite(starts)]
    typical = float(np.median(starts)) if len(starts) else 0.0
    converged = status[ended] == Status.CONVERGED
    return statistics.distinct_minima(self["value"][ended], converged, typical, tolerance)

  def best(self, like: Any = None) -> Best:
    """Its `params` are shaped as `like`, such as a start; by default, a dict from their paths."""
    shapes = self.cell.parameters
    pieces = np.split(self["best_params"], np.cumsum([math.prod(s) for s in shapes.values()])[:-1])
    params: Any = {k: piece.reshape(shapes[k]) for k, piece in zip(shapes, pieces, strict=True)}
    if like is not None:
      params = jax.tree.unflatten(jax.tree.structure(like), params.values())
    return Best(int(self["best_trial"]), float(self["best_value"]), params)


def compare(first: Outcome, second: Outcome) -> Comparison:
  """Paired tests between two outcomes, trial by trial."""
  a, b = ((outcome["evaluations"], outcome["success"]) for outcome in (first, second))
  return statistics.paired_test(a, b)


@dataclasses.dataclass(frozen=True, eq=False)
class Contest:
  """All the methods on one problem at one setting, ranked by expected running time."""

  name: str
  outcomes: list[Outcome]

  @functools.cached_property
  def ranked(self) -> list[Outcome]:
    return sorted(self.outcomes, key=lambda outcome: outcome.ert.value)

  @property
  def winner(self) -> Outcome | None:
    """None if no trial succeeded."""
    return self.ranked[0] if self.ranked[0].success_rate.value > 0 else None

  @functools.cached_property
  def against_winner(self) -> dict[Outcome, Comparison]:
    winner = self.winner
    return {} if winner is None else {other: compare(winner, other) for other in self.ranked[1:]}

  @property
  def finalists(self) -> list[Outcome]:
    """Each method at its best setting, in the study's order."""
    best = {outcome.cell.method: outcome for outcome in reversed(self.ranked)}
    return [outcome for outcome in self.outcomes if outcome is best[outcome.cell.method]]


class Results:
  """What `run` and `load` return. Printing it gives the command's table.

  Attributes:
    outcomes: One for each cell.
    contests: The outcomes grouped by problem and problem settings.
    manifest: The contents of manifest.json.
    folder: Where the study is stored.
  """

  def __init__(self, source: Source):
    self.folder, self.manifest = source.folder, source.manifest
    cells = enumerate(manifest.cells(source.manifest))
    self.outcomes = [Outcome(cell, storage.cell_file(i), source) for i, cell in cells]
    groups: dict[str, list[Outcome]] = {}
    for outcome in self.outcomes:
      key = repr((outcome.cell.problem, outcome.cell.problem_settings))
      groups.setdefault(key, []).append(outcome)
    self.contests = [Contest(group[0].cell.problem_name, group) for group in groups.values()]

  def select(self, **wanted: Any) -> Outcome:
    """The one outcome with this `problem`, `method` and settings. Give as many as it takes."""
    facts = lambda cell: {"problem": cell.problem, "method": cell.method} | cell.settings
    found = [o for o in self.outcomes if wanted.items() <= facts(o.cell).items()]
    if len(found) != 1:
      choices = "; ".join(str(facts(outcome.cell)) for outcome in (found or self.outcomes)[:8])
      raise ValueError(f"{len(found)} outcomes match {wanted}. Some choices: {choices}.")
    return found[0]

  def __str__(self) -> str:
    return summaries.terminal_text(self)


def load(folder: str | os.PathLike[str]) -> Results:
  """Opens a stored study. Nothing is rerun, and the problem's own code is not needed."""
  path = Path(folder).expanduser().absolute()
  contents = manifest.read(path)
  if contents["trials"] == 0:
    raise ValueError(f"The study in {folder} is unfinished. Run it again and it will resume.")
  return Results(Source(path, contents))
