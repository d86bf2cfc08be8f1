"""Performance and data profiles. Each start of each contest counts as one problem."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from jaxopt2.studies.results import Contest


def performance_profile(contests: Sequence[Contest], ratios: np.ndarray) -> dict[str, np.ndarray]:
  """Dolan and Moré's: the share solved within `ratios` times the fewest evaluations."""

  def fewest(contest: Contest) -> np.ndarray:
    return functools.reduce(np.fmin, (_costs(o.reached_at()) for o in contest.finalists))

  return _profile(contests, ratios, fewest)


def data_profile(contests: Sequence[Contest], budgets: np.ndarray) -> dict[str, np.ndarray]:
  """Moré and Wild's: the share solved within `budgets` times (parameters + 1) evaluations."""
  return _profile(contests, budgets, lambda contest: contest.outcomes[0].cell.size + 1)


def _costs(reached_at: np.ndarray) -> np.ndarray:
  return np.where(reached_at > 0, reached_at, np.nan)


def _profile(
  contests: Sequence[Contest], limits: np.ndarray, unit: Callable[[Contest], np.ndarray | int]
) -> dict[str, np.ndarray]:
  shares: dict[str, np.ndarray] = {}
  for contest in contests:
    divisor = unit(contest)
    for outcome in contest.finalists:
      scaled = _costs(outcome.reached_at())
      scaled /= divisor
      scaled.sort()  # NaN, for a failure, goes last.
      share = np.searchsorted(scaled, limits, "right") / (len(scaled) * len(contests))
      shares[outcome.cell.method] = shares.get(outcome.cell.method, 0) + share
  return shares
