"""Møller's scaled conjugate gradients: a damped Newton step along each direction, and no search."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxopt2.methods.base import Method, Point, Scalar, State, check_range, factory, like, rise
from jaxopt2.trees import norm


class _Line(NamedTuple):
  """Curvature and damping are measured along the unit direction, to stay within float32."""

  direction: jax.Array
  curvature: jax.Array
  damping: jax.Array  # Møller's lambda.
  measuring: jax.Array  # Whether the trial is the short step that measures the curvature.
  age: jax.Array
  reach: jax.Array  # The start's length: the unit of distance near the origin.


def _measure(point: Point, line: _Line) -> State:
  eps = float(jnp.finfo(line.reach.dtype).eps)
  distance = eps**0.5 * jnp.maximum(norm(point.params), eps**0.25 * line.reach)
  trial = point.params + distance * (line.direction / norm(line.direction))
  return State(trial, point, True, line._replace(measuring=jnp.bool_(True)))


def _newton_step(point: Point, line: _Line) -> State:
  unit = line.direction / norm(line.direction)
  trial = point.params - (point.grad @ unit) / (line.curvature + line.damping) * unit
  return State(trial, point, False, line._replace(measuring=jnp.bool_(False)))


def _after_measuring(state: State, point: Point) -> State:
  origin, line = state.point, state.memory
  s = point.params - origin.params
  distance = norm(s)
  curvature = (s / distance) @ (point.grad - origin.grad) / distance
  curvature = jnp.where(jnp.isfinite(curvature) & jnp.isfinite(point.value), curvature, 0)
  damping = jnp.where(curvature + line.damping > 0, line.damping, -2 * curvature)
  return _newton_step(origin, line._replace(curvature=curvature, damping=damping))


def _after_stepping(state: State, point: Point) -> State:
  origin, line = state.point, state.memory
  s, change = point.params - origin.params, rise(origin, point)
  damped = line.curvature + line.damping
  promised = origin.grad @ s + damped * norm(s) * norm(s) / 2
  # The floor lets a step into NaN, or onto a cliff, shorten the next by a sane amount.
  ratio = jnp.where(promised < 0, jnp.maximum(change / promised, -9), 0)
  damping = jnp.where(ratio >= 0.75, line.damping / 4, line.damping)
  damping += jnp.where(ratio < 0.25, damped * (1 - ratio), 0)
  line = line._replace(damping=damping)

  def turn() -> State:
    grad, length = point.project(point.grad), norm(line.direction)
    beta = (grad / length) @ (point.grad - origin.grad) / -(origin.grad @ (line.direction / length))
    direction = point.project(beta * line.direction) - grad
    usable = (grad @ (direction / length) < 0) & (line.age + 1 < grad.size)
    direction, age = jnp.where(usable, direction, -grad), jnp.where(usable, line.age + 1, 0)
    return _measure(point, line._replace(direction=direction, age=age))

  return lax.cond(change < 0, turn, lambda: _newton_step(origin, line))


@factory
def scaled_cg(damping: Scalar = 1e-6) -> Method:
  """Conjugate gradients at two evaluations a step: one for the curvature, one to move.

  Args:
    damping: The first damping, in units of the gradient's length over the start's. It is then
      raised or lowered as steps gain less or more than they promise.
  """
  check_range("damping", damping, 0)

  def init(point: Point) -> State:
    grad, length = point.project(point.grad), norm(point.params)
    reach = jnp.where(length > 0, length, 1)
    first = like(damping, reach) * norm(grad) / reach
    return _measure(point, _Line(-grad, 0 * reach, first, jnp.bool_(True), jnp.int32(0), reach))

  def update(state: State, point: Point) -> State:
    return lax.cond(state.memory.measuring, _after_measuring, _after_stepping, state, point)

  return Method(init, update)
