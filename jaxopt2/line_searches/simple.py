"""Step rules that never lengthen a step within a search."""

import jax
import jax.numpy as jnp

from jaxopt2.line_searches.base import LineSearch, Sample, Search, shorter_step
from jaxopt2.methods.base import Scalar, check_range, factory, like


@factory
def fixed_step(step: Scalar = 1.0) -> LineSearch:
  """Always takes `step` times the direction, uphill or not."""
  check_range("step", step, 0)

  def init(slope: jax.Array, suggested: jax.Array, longest: jax.Array) -> Search:
    return Search(like(step, slope), keep=False, done=False)

  def update(search: Search, sample: Sample) -> Search:
    return search._replace(keep=True, done=True)

  return LineSearch(init, update)


@factory
def backtracking(decrease: Scalar = 1e-4, shrink: Scalar | None = None) -> LineSearch:
  """Shortens the step until it gains `decrease` times what the slope promises (Armijo).

  Args:
    decrease: The Armijo constant.
    shrink: The factor for each retry; 0.5 halves. By default a parabola chooses it.
  """
  check_range("decrease", decrease, 0, 1, closed="[")
  check_range("shrink", shrink, 0, 1)

  def init(slope: jax.Array, suggested: jax.Array, longest: jax.Array) -> Search:
    return Search(jnp.minimum(suggested, longest), keep=False, done=False, memory=slope)

  def update(search: Search, sample: Sample) -> Search:
    slope = search.memory
    enough = sample.value < like(decrease, slope) * slope * sample.step
    step = shorter_step(slope, sample) if shrink is None else like(shrink, slope) * sample.step
    return Search(step, keep=enough, done=enough, memory=slope)

  return LineSearch(init, update)
