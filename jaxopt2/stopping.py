"""When a run is over. No test here depends on the loss's scale or on a constant added to it.

A run that stops getting anywhere has *settled*. That is not yet success: the driver then spends
one evaluation on a *probe* a short way downhill, and only a slope that turns within a tiny distance
shows a minimum. Otherwise the method is restarted, and if that gains nothing the run has stalled.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopt2.methods.base import Point, Scalar, check_range, like

_FAR = 1e17  # Its square, a common loss, still fits in float32.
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
  give_up: Scalar = 0.01
  restarts: int | jax.Array = 4

  def check(self) -> None:
    for field in dataclasses.fields(self):
      check_range(field.name, getattr(self, field.name), 0, closed="[")


class Progress(NamedTuple):
  """What the accepted steps have achieved. Gains are measured by `rise`."""

  total: jax.Array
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


def _eps(array: jax.Array) -> float:
  return float(jnp.finfo(array.dtype).eps)


def _sizes(params: jax.Array, start: jax.Array) -> jax.Array:
  """Each parameter's magnitude. The start's share ends a run towards exactly zero."""
  return jnp.abs(params) + 1e-3 * jnp.abs(start)


def _probe_sizes(params: jax.Array, start: jax.Array) -> jax.Array:
  return _sizes(params, jnp.where(start == 0, 1, start))


def sensitivity(point: Point, start: jax.Array) -> jax.Array:
  """To first order, the most that the value changes when every parameter changes by its size."""
  return jnp.abs(point.project(point.grad)) @ _sizes(point.params, start)


def negligible_gain(best: Point, progress: Progress) -> jax.Array:
  """A gain that the value cannot show and that is nothing beside the run's whole gain."""
  return _eps(best.value) * jnp.minimum(jnp.abs(best.value), progress.total)


def restarted(progress: Progress, iterations: jax.Array, evaluations: jax.Array) -> Progress:
  zero = jnp.zeros_like(progress.total)
  return Progress(
    total=progress.total,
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
  return progress._replace(
    total=progress.total + gain,
    since_restart=progress.since_restart + gain,
    unnoticed=jnp.where(active, 0, unnoticed),
    idle=jnp.where(active, 0, progress.idle + 1),
    sensitivity=now,
    least_sensitivity=jnp.minimum(now, progress.least_sensitivity),
    window_gain=progress.window_gain + gain,
    went_uphill=progress.went_uphill | uphill,
  )


def is_flat(best: Point, progress: Progress, start: jax.Array, stopping: Stopping) -> jax.Array:
  """Whether the gradient alone shows that nothing is left to gain."""
  grad = jnp.abs(best.project(best.grad))
  flat = grad @ _probe_sizes(best.params, start) <= negligible_gain(best, progress)
  if stopping.gradient_tolerance is not None:
    flat |= jnp.max(grad) <= like(stopping.gradient_tolerance, grad)
  return flat


def has_escaped(point: Point, start: jax.Array) -> jax.Array:
  """Whether the parameters or the value are on their way to infinity."""
  abyss = -(float(jnp.finfo(start.dtype).max) ** 0.9)
  return jnp.any(jnp.abs(point.params) > _FAR + 1e3 * jnp.abs(start)) | (point.value < abyss)


def has_settled(
  point: Point, trial: jax.Array, progress: Progress, iterations: jax.Array
) -> jax.Array:
  """Whether the method has idled, or now asks for a step that rounding would swallow."""
  move = jnp.abs(point.project(point.grad)) @ jnp.abs(trial - point.params)
  idled = progress.idle >= _PATIENCE + (iterations >> 3)  # A slow method needs longer to show gain.
  # Negated so that a NaN trial has settled too.
  return ~(move > _eps(move) ** 0.875 * progress.sensitivity) | idled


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
  rate = progress.window_gain / (evaluations - progress.window_evaluations).astype(gap.dtype)
  give_up = like(stopping.give_up, gap)
  too_slow = (rate * remaining.astype(gap.dtype) <= give_up * gap) & (give_up > 0)
  hopeless = over & too_slow & (rate <= progress.last_window_rate)  # Leaving a plateau speeds up.
  progress = progress._replace(
    window_start=jnp.where(over, iterations, progress.window_start),
    window_evaluations=jnp.where(over, evaluations, progress.window_evaluations),
    window_gain=jnp.where(over, 0, progress.window_gain),
    last_window_rate=jnp.where(over, rate, progress.last_window_rate),
    went_uphill=progress.went_uphill & ~over,
  )
  return progress, hopeless


def probe(best: Point, start: jax.Array) -> jax.Array:
  """A point downhill of `best`, each parameter moved by the same small share of its size."""
  downhill = -jnp.sign(best.project(best.grad))
  return best.params + _eps(start) ** 0.4 * _probe_sizes(best.params, start) * downhill


def probe_verdict(best: Point, probed: Point) -> tuple[jax.Array, jax.Array]:
  """Whether the minimum along the probe is within rounding of `best`, and whether it is near.

  At a kink the slope turns about half way along, which is neither.
  """
  move = probed.params - best.params
  before, after = best.grad @ move, probed.grad @ move
  fraction = jnp.where((after > 0) & jnp.isfinite(probed.value), before / (before - after), jnp.inf)
  return fraction <= _eps(move) ** 0.3, fraction <= 1 / 8
