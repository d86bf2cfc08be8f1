"""Whether the point where a run has settled is a minimum.

A method that stops moving has proved nothing: it may be stuck on the floor of a narrow valley. So
success needs evidence that little is left to gain. Usually the gradient is small enough to show
it. If not, a few *probes* close to the point measure the curvature along conjugate directions,
which finds a valley's floor as conjugate gradients would. Probes only judge; the result is always
the method's own.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopt2.methods.base import Point
from jaxopt2.stopping import is_slight, level
from jaxopt2.trees import epsilon, select

_MAX_PROBES = 24
_SHRINK = 1 / 32  # For a probe that went beyond where the function is quadratic.


class Survey(NamedTuple):
  """What the probes have shown of the quadratic model around the best point."""

  probes: jax.Array  # Those that were used.
  span: jax.Array  # Their length, as a fraction of the parameters' reach.
  gain: jax.Array  # From the best point down to the model's minimum so far.
  stiffness: jax.Array  # The second-order change when every parameter changes by its size.
  jump: jax.Array  # The change in slope over the last probe that was too long.
  kinked: jax.Array  # A far shorter probe met as large a change.


class Finding(NamedTuple):
  """The outcome of a probe.

  Attributes:
    survey: The updated survey.
    model: The model's minimum so far, with the gradient predicted there.
    trial: The next probe.
    complete: Further probes would add nothing.
    exact: The gain found is within rounding.
    near: It is as small as noise in the value can explain.
  """

  survey: Survey
  model: Point
  trial: jax.Array
  complete: jax.Array
  exact: jax.Array
  near: jax.Array


def _reach(best: Point, start: jax.Array) -> jax.Array:
  """How far each parameter might plausibly move. One that is near zero need not stay there."""
  floor = jnp.where(start == 0, 1, jnp.minimum(jnp.abs(start), 1))
  return jnp.abs(best.params) + 1e-3 * jnp.abs(start) + floor


def _yardstick(best: Point, variation: jax.Array) -> jax.Array:
  """The value's magnitude; but a constant added to the loss must not excuse anything."""
  magnitude = jnp.abs(best.value)
  return jnp.clip(variation, epsilon(magnitude) * magnitude, magnitude)


def is_level(grad: jax.Array, best: Point, start: jax.Array, variation: jax.Array) -> jax.Array:
  """Whether `grad` is too small to gain anything within reach, even with no curvature at all.

  `variation` is how much the function is known to vary, such as the run's whole gain.
  """
  most = jnp.abs(best.project(grad)) @ _reach(best, start)
  return most <= level(grad) * _yardstick(best, variation)


def rounding_rise(stiffness: jax.Array, point: Point) -> jax.Array:
  """The rise from a minimum when the parameters are wrong in their last digit or so.

  The gradient limits it too: `stiffness` may come from beyond where the function is quadratic.
  """
  eps = epsilon(stiffness)
  most = eps**0.5 * (jnp.abs(point.grad) @ jnp.abs(point.params))
  return jnp.minimum(eps**1.75 * stiffness, most) + float(jnp.finfo(most.dtype).tiny) / eps**0.5


def model_agrees(
  point: Point, step: jax.Array, leftover: jax.Array, start: jax.Array, total: jax.Array
) -> jax.Array:
  """Whether a method's own curvature shows a minimum, which saves the probes.

  The model predicts the gradient `leftover` after `step`.
  """
  assert point.curvature is not None
  eps = epsilon(step)
  stiffness = jnp.diagonal(point.curvature) @ point.params**2
  gain, rounding = jnp.abs(point.grad @ step) / 2, rounding_rise(stiffness, point)
  short = jnp.all(jnp.abs(step) <= eps**0.6 * _reach(point, start))
  variation = jnp.maximum(total, stiffness)
  exact = (gain <= rounding) | (short & (gain <= eps * _yardstick(point, variation)))
  complete = is_level(leftover, point, start, variation) | (jnp.abs(point.value) <= rounding)
  return exact & complete & (stiffness < jnp.inf)


def new_survey(value: jax.Array) -> Survey:
  zero = jnp.zeros_like(value)
  return Survey(
    jnp.int32(0), zero + epsilon(value) ** 0.4, zero, zero, zero + jnp.inf, jnp.bool_(False)
  )


def first_probe(best: Point, start: jax.Array, survey: Survey) -> jax.Array:
  reach = _reach(best, start)
  return _along(-reach * best.project(best.grad), best, reach, survey)


def _along(scaled: jax.Array, best: Point, reach: jax.Array, survey: Survey) -> jax.Array:
  """The probe along a direction that is given in units of `reach`."""
  return best.params + survey.span * reach * (scaled / jnp.max(jnp.abs(scaled)))


def after_probe(
  survey: Survey, model: Point, best: Point, probed: Point, start: jax.Array, total: jax.Array
) -> Finding:
  """One step of conjugate gradients on the model, with the probe giving a Hessian product."""
  eps, reach, first = epsilon(start), _reach(best, start), survey.probes == 0
  d, y = probed.params - best.params, best.project(probed.grad - best.grad)
  slope, curvature = model.grad @ d, y @ d
  curved = curvature > survey.span * jnp.abs(slope)  # Else the minimum is out of reach.
  length = jnp.where(curved, -slope / curvature, 1 / survey.span)
  gain = survey.gain + jnp.abs(length * slope) / 2
  change = jnp.abs(y) @ jnp.minimum(jnp.abs(best.params), jnp.abs(d) / survey.span)
  # A lower bound, by the Cauchy-Schwarz inequality.
  stiffness = jnp.where(first & curved, change * (change / curvature), survey.stiffness)
  moved = model._replace(params=model.params + length * d, grad=model.grad + length * y)

  variation = jnp.maximum(total, stiffness)
  yardstick, rounding = _yardstick(best, variation), rounding_rise(stiffness, best)
  move = moved.params - best.params
  distance = jnp.max(jnp.abs(move) / reach)
  within = lambda power: (distance <= 4 * eps**power) & (gain <= eps**power * total)
  # Rounding near the origin is as fine as the parameters are small, so it would excuse nothing.
  at_origin = jnp.all(jnp.abs(best.params) <= eps**0.5 * reach)
  rounding = jnp.where(at_origin, jnp.maximum(rounding, eps**2 * total), rounding)
  rounded = (gain <= 4 * eps * yardstick + rounding) | within(1)
  at_zero = jnp.abs(best.value) <= rounding + jnp.where(rounded, 4 * gain, 0)
  excess = jnp.abs(best.project(moved.grad)) - 1e-4 * jnp.abs(best.project(best.grad))
  explained = jnp.maximum(excess @ reach, excess @ jnp.abs(best.params)) <= 0
  balanced = is_level(moved.grad, best, start, variation) | explained
  resolved = balanced | at_zero | ~curved
  complete = resolved | (survey.probes + 1 >= min(2 * start.size + 2, _MAX_PROBES))
  # Probes that run out have met a valley too narrow for the dtype, or too many directions to try.
  doubtful = complete & ~resolved
  narrow = doubtful & (start.size <= _MAX_PROBES // 2)
  # Parameters that have no effect make such a valley too, but then the probes find nothing in it.
  shown = (gain > 1e-5 * yardstick) & (yardstick > eps**1.6 * stiffness)  # And is no mere noise.
  sloping = narrow & shown & ~within(1)
  slight = (gain <= 4 * eps * yardstick) | is_slight(move, best.params, start)
  exact = rounded & slight & ~narrow
  # Cancellation inside the loss hides the last half of a minimum's digits.
  blurred = ((gain <= eps**0.5 * yardstick) | within(0.5)) & ~doubtful
  # On a kink every probe looks stiff, however far the valley goes on.
  jump = jnp.abs(curvature) / survey.span
  kinked = jnp.where(first, jump > survey.jump / 2, survey.kinked)
  near = ((rounded & ~sloping) | blurred) & (balanced | ~kinked)
  downhill = reach * best.project(moved.grad)
  direction = downhill @ (reach * y / curvature) * (d / reach) - downhill
  ahead = Survey(
    survey.probes + 1, jnp.minimum(survey.span, eps**0.5), gain, stiffness, jump, kinked
  )
  trial = _along(direction, best, reach, ahead)
  finding = Finding(ahead, moved, trial, complete | ~jnp.all(jnp.isfinite(trial)), exact, near)

  # A kink, a wrong gradient or a feature narrower than the probe makes the model worthless.
  error = jnp.abs(probed.value - best.value - slope - curvature / 2)
  noise = eps**0.75 * jnp.abs(best.value) + 4 * eps * stiffness
  sound = jnp.isfinite(probed.value) & (~first | (error <= jnp.abs(curvature) / 3 + noise))
  shorter = survey._replace(span=_SHRINK * survey.span, jump=jump)
  no = jnp.bool_(False)
  retry = Finding(shorter, model, best.params + _SHRINK * d, shorter.span < 8 * eps, no, no)
  return select(sound, finding, retry)
