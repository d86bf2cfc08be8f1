"""The representation, generalisation and optimisation errors of a network (section 2)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt2.fitting import least_squares
from jaxopt2.methods.base import Method, Scalar, check_range
from jaxopt2.methods.conjugate import powell_cg
from jaxopt2.problems.network import Network


class Errors(NamedTuple):
  """Mean squared errors. The last two have a row for each sample count, a column for each draw.

  Attributes:
    representation: The least error over the domain that any weights found gave (eq 2).
    generalisation: How much more the weights that best fit the samples have there (eq 3).
    optimisation: How much worse than those the median run fits the samples (eq 4).
  """

  representation: jax.Array
  generalisation: jax.Array
  optimisation: jax.Array


def three_errors(
  key: jax.Array,
  network: Network,
  function: Callable[[jax.Array], jax.Array],
  domain: Any,
  sample_counts: Sequence[int],
  *,
  noise: Scalar = 0.0,
  draws: int = 16,
  restarts: int = 8,
  method: Method | None = None,
  max_evaluations: int = 1000,
) -> Errors:
  """Estimates the three errors, with the best of many runs standing in for the optimal weights.

  So the representation error is an upper bound. The runs that look for the optimum are those of
  `method`, each then continued by Levenberg-Marquardt.

  Args:
    key: For the samples and the starts.
    network: The network.
    function: What it approximates, from one row of `domain` to the output.
    domain: Inputs, one a row, dense enough to stand in for all. Samples are drawn from them.
    sample_counts: The sizes of sample to try.
    noise: The standard deviation of the noise on the samples' outputs.
    draws: Sets of samples of each size.
    restarts: Runs on each set.
    method: The minimiser whose optimisation error is wanted; `powell_cg()` by default.
    max_evaluations: The budget of each run, and of its continuation.
  """
  inputs = jnp.asarray(domain, float).reshape(len(domain), -1)
  outputs = jax.vmap(function)(jnp.asarray(domain, float)).reshape(len(domain), -1)
  if (inputs.shape[1], outputs.shape[1]) != (network.sizes[0], network.sizes[-1]):
    raise ValueError(
      f"The network has sizes {network.sizes}, but the function maps {inputs.shape[1]} inputs to "
      f"{outputs.shape[1]} outputs."
    )
  if len(sample_counts) == 0 or min(*sample_counts, draws, restarts) < 1:
    raise ValueError("sample_counts, draws and restarts must all be positive.")
  check_range("noise", noise, 0, closed="[")

  def train(key: jax.Array, x: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
    """The errors on the samples, before and after the continuation, and on the domain."""
    residuals = lambda params: (network.apply(params, x) - y) * weights[:, None]
    budget: Any = {"max_evaluations": max_evaluations}
    run = least_squares(residuals, network.init(key), method=method or powell_cg(), **budget)
    best = least_squares(residuals, run.params, **budget)
    everywhere = jnp.sum((network.apply(best.params, inputs) - outputs) ** 2) / len(inputs)
    return jnp.stack([2 * run.value, 2 * best.value, everywhere])

  def on_samples(key: jax.Array, count: jax.Array) -> jax.Array:
    # Every set is as long as the largest, its tail unweighted, so that all compile as one.
    where, how, starts = jax.random.split(key, 3)
    rows = jax.random.choice(where, len(inputs), (max(sample_counts),))
    y = outputs[rows] + noise * jax.random.normal(how, outputs[rows].shape)
    weights = (jnp.arange(rows.size) < count) / jnp.sqrt(count.astype(float))
    return jax.vmap(lambda k: train(k, inputs[rows], y, weights))(
      jax.random.split(starts, restarts)
    )

  dense_key, sampled_key = jax.random.split(key)
  evenly = jnp.full(len(inputs), len(inputs) ** -0.5)
  dense_starts = jax.random.split(dense_key, 4 * restarts)
  dense = jax.vmap(lambda k: train(k, inputs, outputs, evenly))(dense_starts)
  sets = jax.random.split(sampled_key, draws)
  on_all_sets = lambda count: jax.vmap(lambda k: on_samples(k, count))(sets)
  reached, optimal, true = jnp.moveaxis(jax.vmap(on_all_sets)(np.asarray(sample_counts)), -1, 0)

  representation = jnp.minimum(jnp.nanmin(dense[:, 2]), jnp.nanmin(true))
  winner = jnp.take_along_axis(true, jnp.argmin(optimal, axis=-1, keepdims=True), axis=-1)[..., 0]
  shortfall = jnp.median(reached, axis=-1) - jnp.min(optimal, axis=-1)
  return Errors(representation, winner - representation, jnp.maximum(shortfall, 0))
