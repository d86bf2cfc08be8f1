"""Success rates and evaluation histograms, computed on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt2.result import Result, Status


class Summary(NamedTuple):
  """Statistics of a batch. Those of evaluations cover successful trials, and are NaN with none.

  Attributes:
    trials: How many trials there were.
    success_rate: The fraction that succeeded.
    mean_evaluations: Their mean evaluation count.
    median_evaluations: Their median evaluation count.
    histogram: Successful trials with `bin_edges[i] <= evaluations < bin_edges[i + 1]`.
    bin_edges: One longer than `histogram`.
    status_counts: Trials that ended with each `Status`, indexed by its value.
  """

  trials: jax.Array
  success_rate: jax.Array
  mean_evaluations: jax.Array
  median_evaluations: jax.Array
  histogram: jax.Array
  bin_edges: jax.Array
  status_counts: jax.Array


def summarise(results: Result, bins: int = 40) -> Summary:
  """Summarises all trials in `results`. Works inside `jit`; `vmap` it to keep an axis apart."""
  success, evaluations = jnp.ravel(results.success), jnp.ravel(results.evaluations)
  if bins < 1 or success.size == 0:
    raise ValueError(f"summarise needs at least one trial and one bin; got {success.size}, {bins}.")
  solved = jnp.sum(success, dtype=jnp.int32)
  counted = jnp.where(success, evaluations, 0)
  width = jnp.max(counted) // bins + 1  # Whole numbers, so that every bin spans as many counts.
  statuses = jnp.ravel(results.status)[:, None] == np.arange(max(Status) + 1, dtype=np.int32)
  return Summary(
    trials=jnp.int32(success.size),
    success_rate=solved.astype(float) / success.size,
    mean_evaluations=jnp.sum(counted.astype(float)) / solved.astype(float),
    median_evaluations=jnp.where(solved > 0, _median(evaluations, success, solved), jnp.nan),
    histogram=jnp.zeros(bins, jnp.int32).at[counted // width].add(success.astype(jnp.int32)),
    bin_edges=jnp.arange(bins + 1, dtype=jnp.int32) * width,
    status_counts=jnp.sum(statuses, axis=0, dtype=jnp.int32),
  )


def _median(counts: jax.Array, chosen: jax.Array, size: jax.Array) -> jax.Array:
  """Finds the two middle counts bit by bit: a sort would gather a sharded batch on one device."""
  ranks = jnp.stack([(size - 1) // 2, size // 2])

  def refine(bit: jax.Array, found: jax.Array) -> jax.Array:
    guess = found | (jnp.int32(1) << (30 - bit))
    below = jnp.sum(chosen & (counts < guess[:, None]), axis=1, dtype=jnp.int32)
    return jnp.where(below <= ranks, guess, found)

  middle = jax.lax.fori_loop(jnp.int32(0), jnp.int32(31), refine, jnp.zeros(2, jnp.int32))
  return jnp.mean(middle.astype(float))
