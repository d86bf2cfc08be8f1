"""A search for a step that meets the strong Wolfe conditions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopt2.line_searches.base import LineSearch, Sample, Search, origin
from jaxopt2.methods.base import Scalar, check_range, factory, like
from jaxopt2.trees import select


class _Bracket(NamedTuple):
  best: Sample  # The lowest sample with sufficient decrease.
  other: Sample  # The far end. Its step is +inf until an acceptable step is bracketed.
  slope_at_0: jax.Array
  longest: jax.Array
  margin: jax.Array  # How near to `best` the next step may fall, as a fraction of the bracket.


@factory
def strong_wolfe(decrease: Scalar = 1e-4, curvature: Scalar = 0.9) -> LineSearch:
  """Brackets an acceptable step, then closes in on it by cubic interpolation.

  Args:
    decrease: The value must fall by this fraction of what the slope at 0 promises.
    curvature: The slope's size must fall to this fraction. Conjugate gradients want about 0.1.
  """
  check_range("decrease", decrease, 0, 1, closed="[")
  check_range("curvature", curvature, 0, 1)

  def init(slope: jax.Array, suggested: jax.Array, longest: jax.Array) -> Search:
    start = origin(slope)
    unknown = start._replace(step=like(jnp.inf, slope))
    bracket = _Bracket(start, unknown, slope, longest, like(0.1, slope))
    return Search(jnp.minimum(suggested, longest), keep=False, done=False, memory=bracket)

  def update(search: Search, new: Sample) -> Search:
    old, other, slope, longest, margin = search.memory
    better = (new.value <= like(decrease, slope) * slope * new.step) & (new.value < old.value)
    flat = jnp.abs(new.slope) <= -like(curvature, slope) * slope
    turned = (new.slope > 0) == (other.step > new.step)
    best = select(better, new, old)
    other = select(better, select(turned, old, other), new)

    open_ended = other.step == jnp.inf
    # At a kink the slope never flattens. Stepping over it teaches a method more than landing on it.
    straight = (new.slope == old.slope) | (new.slope == search.memory.other.slope)
    fraction = _next_fraction(best, other, straight)
    # Each miss from step 0 allows a bolder cut, so that a wild first step costs few evaluations.
    margin = jnp.where(better, 0.1, margin)
    fraction = jnp.where(jnp.isnan(fraction), 0.1, jnp.clip(fraction, margin, 0.9))
    width = other.step - best.step
    step = jnp.where(open_ended, jnp.minimum(4 * best.step, longest), best.step + fraction * width)
    margin = jnp.where(best.step == 0, jnp.maximum(0.1 * margin, 1e-3), margin)

    capped = open_ended & (best.step >= longest)
    kinked = (better & straight & (new.slope > 0)) | (jnp.abs(width) <= 1e-3 * best.step)
    done = (better & flat) | capped | kinked
    return Search(step, better, done, _Bracket(best, other, slope, longest, margin))

  return LineSearch(init, update, descends=True)


def _next_fraction(a: Sample, b: Sample, straight: jax.Array) -> jax.Array:
  """Of the way from `a` to `b`: the cubic's minimum, or just past where `straight` sides meet."""
  # In these units the slope at `a` is -1, so nothing below depends on the loss's scale.
  unit = -1 / a.slope
  gain, end_slope = (b.value - a.value) * unit / (b.step - a.step), b.slope * unit
  square, cube = 3 * gain + 2 - end_slope, end_slope - 1 - 2 * gain
  past_kink = (end_slope - gain) / (1 + end_slope) * (1 + 0.5 / jnp.maximum(end_slope, 0.5))
  cubic = 1 / (square + jnp.sqrt(square**2 + 3 * cube))
  return jnp.where(straight & (end_slope >= 0), past_kink, cubic)
