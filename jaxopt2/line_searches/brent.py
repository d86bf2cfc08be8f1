"""Line minimisation with derivatives after Brent, as van der Smagt (1994, section 4) uses it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopt2.line_searches.base import LineSearch, Sample, Search, origin, shorter_step
from jaxopt2.methods.base import Scalar, check_range, factory, like
from jaxopt2.trees import select

_GOLDEN_RATIO = 1.618


class _Bracket(NamedTuple):
  best: Sample
  second: Sample
  third: Sample
  low: jax.Array
  high: jax.Array  # +inf until the minimum is bracketed.
  last_move: jax.Array  # +inf until the first move inside the bracket.
  move_before_last: jax.Array
  slope_at_0: jax.Array
  longest: jax.Array


@factory
def brent(tolerance: Scalar = 0.1, first_step: Scalar | None = None) -> LineSearch:
  """Brackets a minimum, then finds the slope's zero by secants, bisecting when they fail.

  Args:
    tolerance: The relative accuracy of the step. 0.1 takes three to four evaluations.
    first_step: The first step to try. By default the method suggests one.
  """
  check_range("tolerance", tolerance, 0, 1)
  check_range("first_step", first_step, 0)

  def init(slope: jax.Array, suggested: jax.Array, longest: jax.Array) -> Search:
    start, inf = origin(slope), like(jnp.inf, slope)
    step = suggested if first_step is None else like(first_step, slope)
    bracket = _Bracket(start, start, start, start.step, inf, inf, inf, slope, longest)
    return Search(jnp.minimum(step, longest), keep=False, done=False, memory=bracket)

  def update(search: Search, new: Sample) -> Search:
    better = new.value < search.memory.best.value
    bracket = _narrow(search.memory, new, better)
    best, slope = bracket.best, bracket.slope_at_0
    accuracy = like(tolerance, slope) * best.step
    move, by_secant = _inner_move(bracket)

    shrinking = best.step == 0
    growing = bracket.high == jnp.inf
    longer = best.step + _GOLDEN_RATIO * (best.step - bracket.second.step)
    step = jnp.where(growing, jnp.minimum(longer, bracket.longest), best.step + move)
    step = jnp.where(shrinking, shorter_step(slope, new), step)

    located = (bracket.high - bracket.low <= 2 * accuracy) | (
      by_secant & (jnp.abs(move) < accuracy)
    )
    level = jnp.abs(best.slope) <= -1e-10 * slope
    done = ~shrinking & (level | jnp.where(growing, best.step >= bracket.longest, located))
    moved = bracket._replace(last_move=jnp.abs(move), move_before_last=bracket.last_move)
    return Search(step, better, done, select(shrinking | growing, bracket, moved))

  return LineSearch(init, update, descends=True)


def _narrow(old: _Bracket, new: Sample, better: jax.Array) -> _Bracket:
  """Takes in a sample: it becomes the best one, or an end of the bracket."""
  best, second, third = old.best, old.second, old.third
  is_second = (new.value <= second.value) | (second.step == best.step)
  is_third = (new.value <= third.value) | (third.step == best.step) | (third.step == second.step)
  third = select(better | is_second, second, select(is_third, new, third))
  second = select(better, best, select(is_second, new, second))
  best = select(better, new, best)

  low = jnp.where(new.step < best.step, new.step, old.low)
  high = jnp.where(new.step > best.step, new.step, old.high)
  rising = best.slope > 0
  low, high = jnp.where(rising, low, best.step), jnp.where(rising, best.step, high)
  # The first secants come from the bracket's two ends.
  just_closed = (old.high == jnp.inf) & (high < jnp.inf) & ~(is_second & ~better)
  third = select(just_closed, new, third)
  return old._replace(best=best, second=second, third=third, low=low, high=high)


def _inner_move(bracket: _Bracket) -> tuple[jax.Array, jax.Array]:
  """The move from the best sample, and whether a secant gave it."""
  best = bracket.best

  def secant(other: Sample) -> jax.Array:
    move = (other.step - best.step) * (best.slope / (best.slope - other.slope))
    inside = (bracket.low < best.step + move) & (best.step + move < bracket.high)
    return jnp.where(inside, move, jnp.inf)

  first, second = secant(bracket.second), secant(bracket.third)
  move = jnp.where(jnp.abs(first) <= jnp.abs(second), first, second)
  # A secant through a far, steep sample gives a tiny move although the slope is still large.
  steepness = jnp.abs(best.slope / jnp.minimum(bracket.slope_at_0, best.value / best.step))
  plausible = jnp.abs(move) >= 0.01 * best.step * steepness**2
  by_secant = (jnp.abs(move) < bracket.move_before_last / 2) & plausible
  halfway = (bracket.low + bracket.high) / 2 - best.step
  return jnp.where(by_secant, move, halfway), by_secant
