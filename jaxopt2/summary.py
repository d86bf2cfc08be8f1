"""Success rates and evaluation histograms, computed on the device."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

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
  success, evaluations = jnp.asarray(results.success), jnp.asarray(results.evaluations)
  if bins < 1 or success.size == 0:
    raise ValueError(f"summarise needs at least one trial and one bin; got {success.size}, {bins}.")
  # Everything is a sum, so a sharded batch stays where it is and only totals travel.
  count = lambda chosen: jnp.sum(chosen, dtype=jnp.int32)
  count_below = lambda limit: count(success & (evaluations < limit))
  solved, counted = count(success), jnp.where(success, evaluations, 0)
  width = jnp.max(counted) // bins + 1  # Whole numbers, so that every bin spans as many counts.
  edges = jnp.arange(bins + 1, dtype=jnp.int32) * width
  middle = lax.map(lambda rank: _ranked(count_below, rank), jnp.stack([solved - 1, solved]) // 2)
  return Summary(
    trials=jnp.int32(success.size),
    success_rate=solved.astype(float) / success.size,
    mean_evaluations=jnp.sum(counted.astype(float)) / solved.astype(float),
    median_evaluations=jnp.where(solved > 0, jnp.mean(middle.astype(float)), jnp.nan),
    histogram=jnp.diff(lax.map(count_below, edges)),
    bin_edges=edges,
    status_counts=jnp.stack([count(results.status == status) for status in range(max(Status) + 1)]),
  )


def _ranked(count_below: Callable[[jax.Array], jax.Array], rank: jax.Array) -> jax.Array:
  """The integer that would stand at `rank` after sorting, found bit by bit."""

  def refine(bit: jax.Array, found: jax.Array) -> jax.Array:
    guess = found | (jnp.int32(1) << (30 - bit))
    return jnp.where(count_below(guess) <= rank, guess, found)

  return lax.fori_loop(jnp.int32(0), jnp.int32(31), refine, jnp.int32(0))
