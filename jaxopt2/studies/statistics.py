"""Statistics of up to many millions of trials, on plain NumPy arrays. Intervals are 95%."""

from typing import NamedTuple

import numpy as np
import scipy  # Its submodules load on first use.

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
SIGNIFICANCE = 0.05
_RESAMPLES = 2_000
_BOOTSTRAP_BINS = 400


class Estimate(NamedTuple):
  """A figure and its 95% interval."""

  value: float
  low: float
  high: float


def success_rate(success: np.ndarray) -> Estimate:
  """With Wilson's interval."""
  test = scipy.stats.binomtest(int(np.count_nonzero(success)), len(success))
  return Estimate(float(test.statistic), *map(float, test.proportion_ci(method="wilson")))


def mean(values: np.ndarray) -> Estimate:
  """Of evaluation counts, with Student's interval. No count is below 1."""
  if len(values) < 2:
    return Estimate(float(values[0]) if len(values) else np.nan, np.nan, np.nan)
  centre = float(values.mean())
  margin = float(scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values))
  return Estimate(centre, max(centre - margin, 1.0), centre + margin)


def quantiles(values: np.ndarray) -> dict[float, float]:
  found = np.quantile(values, QUANTILES) if len(values) else np.full(len(QUANTILES), np.nan)
  return dict(zip(QUANTILES, found.tolist(), strict=True))


def expected_running_time(evaluations: np.ndarray, success: np.ndarray) -> Estimate:
  """Evaluations to the first success when each failure is followed by a new start (ERT).

  That is all evaluations, the failures' too, over the number of successes. The interval is a
  percentile bootstrap. With no success, its lower end comes from Wilson's bound on the rate.
  """
  if not success.any():
    return Estimate(np.inf, float(evaluations.mean()) / success_rate(success).high, np.inf)
  # Resampling trials is drawing how often each kind of trial recurs, at a cost that does not grow
  # with their number; scipy.stats.bootstrap's does.
  (wins, win_costs), (losses, loss_costs) = (_kinds(evaluations[m]) for m in (success, ~success))
  shares = np.concatenate([wins, losses]) / len(success)
  draws = np.random.default_rng(0).multinomial(len(success), shares, _RESAMPLES)
  totals = np.sum(draws * np.concatenate([win_costs, loss_costs]), axis=1)
  with np.errstate(divide="ignore"):
    resampled = totals / draws[:, : len(wins)].sum(axis=1)
  low, high = np.quantile(resampled, [0.025, 0.975], method="nearest")
  value = evaluations.sum(dtype=np.int64) / np.count_nonzero(success)
  return Estimate(float(value), float(low), float(high))


def _kinds(evaluations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
  """The size and the mean of each group of nearly equal counts."""
  values, counts = np.unique(evaluations, return_counts=True)
  if len(values) <= _BOOTSTRAP_BINS:
    return counts, values.astype(float)
  edges = np.geomspace(values[0], values[-1], _BOOTSTRAP_BINS, endpoint=False)
  starts = np.unique(np.searchsorted(values, edges))
  sizes = np.add.reduceat(counts, starts)
  return sizes, np.add.reduceat(values * counts, starts) / sizes


def ecdf(reached_at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
  """Evaluation counts, and the share of all entries reached within each. 0 stands for never."""
  values, counts = np.unique(reached_at[reached_at > 0], return_counts=True)
  return values, np.cumsum(counts) / reached_at.size


class Comparison(NamedTuple):
  """Two methods on the same starts. The p-values are two-sided.

  Attributes:
    p_ert: For equal expected running times.
    only_first: Starts that the first method solved and the second did not.
    only_second: The reverse.
    p_success: For equal success rates: McNemar's exact test of those two counts.
    first_faster: Starts that the first solved in fewer evaluations, or alone.
    second_faster: The reverse.
    p_faster: The sign test of those two counts.
  """

  p_ert: float
  only_first: int
  only_second: int
  p_success: float
  first_faster: int
  second_faster: int
  p_faster: float


def paired_test(
  first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]
) -> Comparison:
  """Compares two `(evaluations, success)` pairs whose i-th trials had the same start."""
  (cost_a, won_a), (cost_b, won_b) = first, second
  if len(won_a) != len(won_b):
    raise ValueError(f"A paired test needs equally many trials; got {len(won_a)}, {len(won_b)}.")
  only = _count(won_a & ~won_b), _count(won_b & ~won_a)
  faster = (
    _count(won_a & (~won_b | (cost_a < cost_b))),
    _count(won_b & (~won_a | (cost_b < cost_a))),
  )

  # A score test. If the ERTs are equal, both methods turn evaluations into successes at the pooled
  # rate. Each start's surplus over that, per mean evaluation, then differs between them by a lead
  # of mean zero; the leads' mean is exactly the difference of the reciprocal ERTs.
  spent = cost_a.sum(dtype=np.int64) + cost_b.sum(dtype=np.int64)
  pooled = (_count(won_a) + _count(won_b)) / spent
  surplus = lambda cost, won: (cost * -pooled + won) / cost.mean()
  leads = surplus(*first) - surplus(*second)
  spread = np.linalg.norm(leads)
  p_ert = 2 * scipy.stats.norm.sf(abs(leads.sum()) / spread) if spread > 0 else 1
  return Comparison(float(p_ert), *only, _sign_test(*only), *faster, _sign_test(*faster))


def _count(mask: np.ndarray) -> int:
  return int(np.count_nonzero(mask))


def _sign_test(wins: int, losses: int) -> float:
  return float(scipy.stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0


class Minimum(NamedTuple):
  """The lowest of a group of nearly equal values, its size, and how many of it converged."""

  value: float
  trials: int
  converged: int


def distinct_minima(
  values: np.ndarray, converged: np.ndarray, start_value: float, tolerance: float
) -> list[Minimum]:
  """Groups final values, from the lowest up.

  A group spans `tolerance` times its value or, if that is less, times the fall from a typical
  `start_value`, so that a constant added to the loss merges nothing. Rounding widens it.
  """
  eps = float(np.finfo(values.dtype).eps)
  ordered, proven = np.sort(values), np.sort(values[converged])
  minima, taken, taken_proven = [], 0, 0
  while taken < len(ordered):
    lowest = float(ordered[taken])
    fall = abs(start_value - lowest)
    width = tolerance * min(abs(lowest), fall) + eps**0.75 * fall + 8 * eps * abs(lowest)
    limit = values.dtype.type(lowest + width)
    end, end_proven = (int(np.searchsorted(x, limit, "right")) for x in (ordered, proven))
    minima.append(Minimum(lowest, end - taken, end_proven - taken_proven))
    taken, taken_proven = end, end_proven
  return minima
