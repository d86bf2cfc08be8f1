import numpy as np
import pytest
import scipy.stats

from jaxopt2.studies import statistics


def trials(rng, size, rate=0.6, scale=100):
  success = rng.random(size) < rate
  evaluations = 1 + rng.lognormal(np.log(np.where(success, scale, 5 * scale)), 0.8)
  return evaluations.astype(np.int32), success


@pytest.mark.parametrize("wins, size", [(0, 10), (10, 10), (81, 263)])
def test_the_rate_has_wilsons_interval(wins, size):
  p, z = wins / size, 1.959964
  centre, margin = p + z**2 / (2 * size), z * np.sqrt(p * (1 - p) / size + z**2 / (4 * size**2))
  expected = np.array([centre - margin, centre + margin]) / (1 + z**2 / size)
  found = statistics.success_rate(np.arange(size) < wins)
  np.testing.assert_allclose(found, [p, *expected], atol=1e-6)


def test_mean_and_quantiles():
  np.testing.assert_allclose(statistics.mean(np.array([4, 5, 6])), [5, 2.515862, 7.484138], 1e-5)
  assert list(statistics.quantiles(np.arange(101)).values()) == [10, 25, 50, 75, 90]
  assert np.isnan(
    [*statistics.mean(np.zeros(0)), *statistics.quantiles(np.zeros(0)).values()]
  ).all()


def test_ert_is_the_mean_cost_of_restarting_until_success():
  rng = np.random.default_rng(0)
  evaluations, success = trials(rng, 500)
  draws = rng.integers(500, size=300_000)
  costs = np.diff(np.cumsum(evaluations[draws])[success[draws]], prepend=0)
  ert = statistics.expected_running_time(evaluations, success)
  assert ert.value == pytest.approx(costs.mean(), rel=0.01)


@pytest.mark.parametrize("size", [60, 4000])  # Without and with binning.
def test_erts_interval_is_the_bootstraps(size):
  rng = np.random.default_rng(1)
  data = trials(rng, size)
  ratio = lambda evaluations, success, axis: evaluations.sum(axis) / success.sum(axis)
  expected = scipy.stats.bootstrap(
    data, ratio, paired=True, method="percentile", n_resamples=3000, random_state=rng
  ).confidence_interval
  found = statistics.expected_running_time(*data)
  np.testing.assert_allclose(found[1:], expected, atol=0.08 * (expected.high - expected.low))


def test_ert_with_few_successes_or_counts_that_overflow_32_bits():
  evaluations = np.full(50, 2_000_000_000, np.int32)
  none, one = (statistics.expected_running_time(evaluations, np.arange(50) < n) for n in (0, 1))
  assert none.value == none.high == np.inf and 2e9 < none.low < 1e11
  assert one.value == 1e11 and one.low < one.value < one.high == np.inf


def test_the_ecdf_counts_failures():
  x, share = statistics.ecdf(np.array([5, 0, 3, 5, 0]))
  assert (x.tolist(), share.tolist()) == ([3, 5], [0.2, 0.6])


def test_paired_counts_and_exact_tests():
  first = np.array([5, 5, 5, 9, 9, 1, 4]), np.array([1, 1, 1, 1, 1, 0, 1], bool)
  second = np.array([1, 1, 1, 8, 9, 2, 6]), np.array([0, 0, 0, 1, 1, 0, 1], bool)
  found = statistics.paired_test(first, second)
  assert found[1:] == pytest.approx((3, 0, 2 / 8, 4, 1, 12 / 32))
  assert statistics.paired_test(first, first) == (1, 0, 0, 1, 0, 0, 1)


def test_the_ert_test_agrees_with_swapping_results_at_random():
  rng = np.random.default_rng(2)
  first, second = trials(rng, 300), trials(rng, 300, scale=115)
  swaps = np.concatenate([np.zeros((1, 300), bool), rng.random((5000, 300)) < 0.5])
  ert = lambda a, b: np.divide(*(np.where(swaps, y, x).sum(1) for x, y in zip(a, b, strict=True)))
  gaps = np.abs(np.log(ert(first, second) / ert(second, first)))
  expected = np.mean(gaps >= gaps[0])
  assert 0.01 < expected < 0.9
  assert statistics.paired_test(first, second).p_ert == pytest.approx(expected, abs=0.02)


def test_equal_erts_from_unlike_methods_are_seldom_told_apart():
  rng = np.random.default_rng(3)
  method = lambda rate, cost: (rng.poisson(cost, 200) + 1, rng.random(200) < rate)
  p = [statistics.paired_test(method(0.9, 89), method(0.3, 29)).p_ert for _ in range(400)]
  assert 0.02 < np.mean(np.array(p) < 0.05) < 0.08


@pytest.mark.parametrize("scale, offset", [(1, 0), (1e-12, 0), (1e12, 0), (1, 1e8), (1, -3)])
def test_minima_are_grouped_whatever_the_losss_scale_and_offset(scale, offset):
  values = scale * np.array([2, 1e-25, 1, 1e-17, 1 + 1e-9, 1.001, 0]) + offset
  converged = np.array([0, 1, 1, 1, 0, 1, 1], bool)
  found = statistics.distinct_minima(values, converged, 10 * scale + offset, 1e-8)
  assert [minimum[1:] for minimum in found] == [(3, 3), (2, 1), (1, 1), (1, 0)]
  assert [minimum.value for minimum in found] == values[[6, 2, 5, 0]].tolist()
