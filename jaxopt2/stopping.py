"""When a run is over. No test here depends on the loss's scale or on a constant added to it.

A run that stops getting anywhere has *settled*. That is not yet success: `verdict` decides whether
the point is a minimum. If not, the method is restarted, and if that gains nothing it has stalled.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxopt2.methods.base import Point, Scalar, check_range, like
from jaxopt2.trees import epsilon

_FAR = 1e17  # Its square, a common loss, still fits in float32.
# A parameter this small beside its start counts as zero. Small numbers are as exact in float32 as
# in float64, and a minimum may well be 1e-9 of its start, so this does not depend on the dtype.
NOUGHT = 2e-19
_PATIENCE = 4  # Accepted steps without a gain or a smaller gradient before a run has settled.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stopping:
  """Optional changes to the stopping rules. By default a run goes on to the dtype's precision.

  Attributes:
    gradient_tolerance: Converged once no gradient component is larger than this.
    decrease_tolerance: Stalled once a step gains less than this fraction of the value.
    give_up: Stalled once the recent rate of progress, kept up for the rest of the budget, would
      cover less than this fraction of the way to the target; or, without a target, once the
      best value has long stood still. 0 never gives up.
    restarts: How often a method that settles short of a minimum is started afresh from there.
  """

  gradient_tolerance: Scalar | None = None
  decrease_tolerance: Scalar | None = None
  give_up: Scalar = 1e-4
  restarts: int | jax.Array = 4

  def check(self) -> None:
    for field in dataclasses.fields(self):
      check_range(field.name, getattr(self, field.name), 0, closed="[")


class Progress(NamedTuple):
  """What the accepted steps have achieved. Gains are measured by `rise`."""

  total: jax.Array
  lowest: jax.Array  # The least value, taken at face value.
  unconfirmed: jax.Array  # The gain since then.
  since_restart: jax.Array
  unnoticed: jax.Array  # The gain since `idle` was last zeroed.
  idle: jax.Array
  sensitivity: jax.Array  # Of the latest accepted point.
  least_sensitivity: jax.Array
  window_start: jax.Array  # An iteration. Progress is judged once a window.
  window_evaluations: jax.Array  # The count at `window_start`.
  window_gain: jax.Array
  last_window_rate: jax.Array
  went_uphill: jax.Array


def level(array: jax.Array) -> float:
  """A sensitivity below this fraction of the value leaves no gain that the value could show."""
  return min(epsilon(array) ** 0.5, 1e-5)


def sizes(params: jax.Array, start: jax.Array) -> jax.Array:
  """Each parameter's magnitude. The start's share ends a run towards exactly zero."""
  return jnp.abs(params) + NOUGHT / epsilon(params) * jnp.abs(start)


def is_slight(move: jax.Array, params: jax.Array, start: jax.Array) -> jax.Array:
  """Whether `move` leaves the first half of every parameter's digits alone. True for NaN."""
  scale = jnp.max(jnp.abs(params)) + jnp.abs(start)
  return ~jnp.any(jnp.abs(move) > epsilon(move) ** 0.5 * jnp.abs(params) + 1e3 * NOUGHT * scale)


def sensitivity(point: Point, start: jax.Array) -> jax.Array:
  """To first order, the most that the value changes when every parameter changes by its size."""
  return jnp.abs(point.project(point.grad)) @ sizes(point.params, start)


def negligible_gain(best: Point, progress: Progress) -> jax.Array:
  """A gain that the value cannot show and that is nothing beside the run's whole gain."""
  return epsilon(best.value) * jnp.minimum(jnp.abs(best.value), progress.total)


def restarted(progress: Progress, iterations: jax.Array, evaluations: jax.Array) -> Progress:
  zero = jnp.zeros_like(progress.total)
  return Progress(
    total=progress.total,
    lowest=zero + jnp.inf,
    unconfirmed=zero,
    since_restart=zero,
    unnoticed=zero,
    idle=jnp.int32(0),
    sensitivity=zero,
    least_sensitivity=zero + jnp.inf,
    window_start=iterations,
    window_evaluations=evaluations,
    window_gain=zero,
    last_window_rate=zero + jnp.inf,
    went_uphill=jnp.bool_(False),
  )


def after_step(
  progress: Progress, best: Point, point: Point, change: jax.Array, start: jax.Array
) -> Progress:
  """Records the accepted `point`, which lies `change` above the best point before it."""
  gain = jnp.maximum(-change, 0)
  threshold = 4 * negligible_gain(best, progress)
  now = sensitivity(point, start)
  unnoticed = progress.unnoticed + gain
  uphill = change > threshold  # Momentum does this on its way; it is not idling.
  active = (unnoticed > threshold) | (now < progress.least_sensitivity) | uphill
  unconfirmed = jnp.where(point.value < progress.lowest, 0, progress.unconfirmed + gain)
  # If the value denies the gains that the gradients saw, one of the two is wrong, or noise.
  drift = point.value - progress.lowest + unconfirmed
  misled = (change < 0) & (drift > 2 * epsilon(gain) ** 0.5 * jnp.abs(progress.lowest))
  return progress._replace(
    total=progress.total + gain,
    lowest=jnp.minimum(progress.lowest, point.value),
    unconfirmed=unconfirmed,
    since_restart=jnp.where(misled, 0, progress.since_restart + gain),
    unnoticed=jnp.where(active, 0, unnoticed),
    idle=jnp.where(misled, jnp.iinfo(jnp.int32).max, jnp.where(active, 0, progress.idle + 1)),
    sensitivity=now,
    least_sensitivity=jnp.minimum(now, progress.least_sensitivity),
    window_gain=progress.window_gain + gain,
    went_uphill=progress.went_uphill | uphill,
  )


def meets_tolerance(best: Point, stopping: Stopping) -> jax.Array | bool:
  if stopping.gradient_tolerance is None:
    return False
  return jnp.max(jnp.abs(best.project(best.grad))) <= like(stopping.gradient_tolerance, best.grad)


def has_escaped(point: Point, start: jax.Array) -> jax.Array:
  """Whether the parameters or the value are on their way to infinity."""
  abyss = -(float(jnp.finfo(start.dtype).max) ** 0.9)
  far = point.params @ point.params > _FAR**2
  far = lax.cond(
    far, lambda: jnp.any(jnp.abs(point.params) > _FAR + 1e3 * jnp.abs(start)), lambda: far
  )
  return far | (point.value < abyss)


def has_settled(
  point: Point, trial: jax.Array, start: jax.Array, progress: Progress, iterations: jax.Array
) -> jax.Array:
  """Whether the method has idled, has no slope left, or asks for a step lost in rounding."""
  move = jnp.abs(point.project(point.grad)) @ jnp.abs(trial - point.params)
  idled = progress.idle >= _PATIENCE + (iterations >> 3)  # A slow method needs longer to show gain.
  eps, yardstick = epsilon(move), jnp.minimum(jnp.abs(point.value), progress.total)
  flat = progress.sensitivity < jnp.maximum(eps * yardstick, NOUGHT**2 * progress.since_restart)
  # Where the value has nothing more to show, the last few digits are not worth their evaluations.
  least = jnp.where(progress.sensitivity < level(move) * yardstick, eps**0.6, eps**0.875)
  lost = ~(move > least * progress.sensitivity)  # Negated to catch a NaN trial.
  # A small parameter may still be far off, though the rounding of a large one matters more.
  lost = lax.cond(lost, lambda: is_slight(point.params - trial, point.params, start), lambda: lost)
  return lost | idled | flat


def judge_window(
  progress: Progress,
  iterations: jax.Array,
  evaluations: jax.Array,
  remaining: jax.Array,
  gap: jax.Array,
  size: int,
  stopping: Stopping,
) -> tuple[Progress, jax.Array]:
  """At the end of a window, whether the run is hopeless. `gap` is the way left to the target."""
  shortest = (10 + min(size, 50)) * jnp.where(progress.went_uphill, 25, 1).astype(jnp.int32)
  over = iterations - progress.window_start >= jnp.maximum(shortest, iterations >> 2)

  def close_window() -> tuple[Progress, jax.Array]:
    rate = progress.window_gain / (evaluations - progress.window_evaluations).astype(gap.dtype)
    give_up = like(stopping.give_up, gap)
    too_slow = (rate * remaining.astype(gap.dtype) <= give_up * gap) & (give_up > 0)
    hopeless = too_slow & (rate <= progress.last_window_rate)  # Leaving a plateau speeds up.
    closed = progress._replace(
      since_restart=jnp.where(hopeless, 0, progress.since_restart),  # It earns no further restart.
      window_start=iterations,
      window_evaluations=evaluations,
      window_gain=jnp.zeros_like(rate),
      last_window_rate=rate,
      went_uphill=jnp.bool_(False),
    )
    return closed, hopeless

  return lax.cond(over, close_window, lambda: (progress, jnp.bool_(False)))
