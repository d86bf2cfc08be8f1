import chex
import jax
import numpy as np
import pytest

import jaxopt2 as jo


def results(success, evaluations):
  status = np.where(success, jo.Status.TARGET_REACHED, jo.Status.STALLED).astype(np.int32)
  return jo.Result(None, None, status, success, evaluations.astype(np.int32), None)


@pytest.mark.parametrize("rate", [0.01, 0.5, 0.51, 1])
def test_summary_matches_numpy(rate):
  rng = np.random.default_rng(0)
  success = rng.permutation(np.arange(100) < 100 * rate).reshape(4, 25)
  evaluations = rng.integers(1, 10**6, success.shape)
  summary = jax.jit(jo.summarise)(results(success, evaluations))
  solved = evaluations[success]
  chex.assert_trees_all_close(summary[:4], (100, rate, solved.mean(), np.median(solved)))
  np.testing.assert_array_equal(summary.histogram, np.histogram(solved, summary.bin_edges)[0])
  assert summary.histogram.sum() == summary.status_counts[jo.Status.TARGET_REACHED] == solved.size
  assert summary.status_counts[jo.Status.STALLED] == 100 - solved.size


def test_no_successes_give_no_evaluation_statistics():
  summary = jax.jit(jo.summarise)(results(np.zeros((4, 25), bool), np.ones((4, 25))))
  assert summary.success_rate == 0 and not np.any(summary.histogram)
  assert np.isnan(summary.mean_evaluations) and np.isnan(summary.median_evaluations)
