"""Levenberg-Marquardt: solve (J'J + damping / units^2) step = -gradient for the free parameters.

The damping follows Nielsen's rule. Marquardt's own scaling, by the diagonal of J'J, lets a
parameter run away as soon as it stops mattering; `natural_units` does not.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxopt2.methods.base import (
  Method,
  Point,
  Scalar,
  State,
  check_range,
  factory,
  identity,
  like,
  rise,
)
from jaxopt2.methods.units import natural_units
from jaxopt2.trees import epsilon, select

# Nielsen lowers the damping by at most 3 a step. Going faster until the first failure halves the
# evaluations of an easy fit.
_FAST_FALL, _SLOW_FALL = 0.01, 1 / 3
_MAX_PASSES = 8


class _Control(NamedTuple):
  damping: jax.Array
  growth: jax.Array  # Of the damping, if this step fails.
  fall: jax.Array  # The least factor on the damping, if it succeeds.
  limit: jax.Array  # On any parameter's move, relative to its size.
  units: jax.Array
  early: jax.Array  # The parameters are still moving fast.


class _Memory(NamedTuple):
  control: _Control
  length: jax.Array  # Of the step, on the scale of `limit`.
  step: jax.Array
  leftover: jax.Array  # The gradient that the model predicts after it.


def solve_positive(matrix: jax.Array, vector: jax.Array) -> jax.Array:
  """`inv(matrix) @ vector` by Cholesky's method; NaN unless `matrix` is positive definite."""
  lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
  half = lax.linalg.triangular_solve(lower, vector[:, None], left_side=True, lower=True)
  whole = lax.linalg.triangular_solve(lower, half, left_side=True, lower=True, transpose_a=True)
  return whole[:, 0]


def _gauss_newton_matrix(point: Point) -> jax.Array:
  assert point.curvature is not None
  return point.curvature


def solve_in_box(
  matrix: jax.Array, grad: jax.Array, free: jax.Array, low: jax.Array, high: jax.Array
) -> tuple[jax.Array, jax.Array]:
  """The step to the model's minimum within [low, high], nearly, and which entries are left free.

  Each pass goes towards the minimum over the free entries until one meets the box, and pins it.
  Clipping instead would leave the others making up for a move that never happens.
  """

  def advance(carry: Any) -> Any:
    step, free, _, passes = carry
    reduced = jnp.where(free[:, None] & free, matrix, identity(grad))
    move = solve_positive(reduced, jnp.where(free, -grad - matrix @ step, 0))
    wall = jnp.where(move > 0, high, low)
    shares = jnp.where(move == 0, jnp.inf, (wall - step) / move)
    # With many bounds to meet, the last pass settles for clipping.
    share = jnp.where(passes + 1 < _MAX_PASSES, jnp.minimum(jnp.min(shares), 1), 1)
    met = shares <= share
    return jnp.where(met, wall, step + share * move), free & ~met, share < 1, passes + 1

  first = (jnp.zeros_like(grad), free, jnp.bool_(True), jnp.int32(0))
  step, free, _, _ = lax.while_loop(lambda c: c[2] & (c[3] < _MAX_PASSES), advance, first)
  return step, free


def _room(params: jax.Array, bound: jax.Array, control: _Control) -> jax.Array:
  """How far to go towards a bound. An amplitude that reaches 0 early strands what it multiplies."""
  gap = bound - params
  gradually = control.early & (bound == 0) & (jnp.abs(gap) > 1e-3 * control.units)
  return gap * jnp.where(gradually, 0.5, 1 + 4 * epsilon(gap))  # The driver clips the excess.


def _propose(point: Point, accepted: jax.Array, control: _Control) -> State:
  matrix, grad, x = _gauss_newton_matrix(point), point.project(point.grad), point.params
  diagonal = jnp.diagonal(matrix)
  ridge = control.damping / control.units**2 + 4 * epsilon(grad) * diagonal
  ridge += jnp.finfo(grad.dtype).tiny
  damped = matrix + ridge * identity(grad)
  if point.bounds is None or point.free is None:
    step = solve_positive(damped, -grad)
    leftover = -ridge * step
  else:
    low, high = (_room(x, bound, control) for bound in point.bounds)
    step, free = solve_in_box(damped, grad, point.free, low, high)
    leftover = jnp.where(free, -ridge * step, grad)
  # Rounding can leave a nearly singular matrix indefinite. The diagonal always leads downhill.
  solved = jnp.all(jnp.isfinite(step))
  step = jnp.where(solved, step, -grad / (diagonal + ridge))
  noise = epsilon(grad) * jnp.max(diagonal * control.units**2)
  safer = 100 * jnp.maximum(control.damping, noise)
  control = control._replace(damping=jnp.where(solved, control.damping, safer))

  length = jnp.max(jnp.abs(step) / jnp.maximum(control.units, jnp.abs(point.params)))
  share = jnp.minimum(1, control.limit / length)
  step = share * step
  leftover = jnp.where(solved & (share == 1), leftover, grad)
  return State(
    point.params + step, point, accepted, _Memory(control, share * length, step, leftover)
  )


@factory
def levenberg_marquardt(damping: Scalar = 0.1, max_step: Scalar = 0.9) -> Method:
  """Gauss-Newton steps, bent towards the gradient while they gain less than they promise.

  It needs residuals, so use it with `least_squares`.

  Args:
    damping: The first damping, as a fraction of the largest curvature.
    max_step: The most that a step may change any parameter, relative to its size. It widens while
      such steps gain all that they promise. Long steps saturate units and strand rate constants.
  """
  check_range("damping", damping, 0)
  check_range("max_step", max_step, 0, closed="]")

  def init(point: Point) -> State:
    diagonal = jnp.diagonal(_gauss_newton_matrix(point))
    units = natural_units(point.params, jnp.sqrt(diagonal), slack=8)
    first = like(damping, units) * jnp.max(point.project(diagonal) * units**2)
    growth, fall, limit = (like(value, units) for value in (2, _FAST_FALL, max_step))
    control = _Control(first, growth, fall, limit, units, early=jnp.bool_(True))
    return _propose(point, jnp.bool_(True), control)

  def update(state: State, point: Point) -> State:
    origin, (old, length, _, _) = state.point, state.memory
    s = point.params - origin.params
    bend = s @ (_gauss_newton_matrix(origin) @ s)
    change = rise(origin, point)
    ratio = jnp.maximum(change / (s @ origin.grad + bend / 2), 0)  # Of the gain to its promise.
    usual = like(max_step, s)
    earned = (ratio > 0.9) & (length >= 0.99 * old.limit)
    success = old._replace(
      damping=old.damping * jnp.maximum(old.fall, 1 - (2 * ratio - 1) ** 3),
      growth=like(2, s),
      early=length > 0.01,
      limit=jnp.where(earned, 2 * old.limit, usual),
    )
    # Damping far below the curvature along the step would change nothing.
    felt = 0.25 * bend / jnp.sum((s / old.units) ** 2)
    failure = old._replace(
      damping=old.growth * jnp.where(felt > old.damping, felt, old.damping),
      growth=2 * old.growth,
      fall=like(_SLOW_FALL, s),
      limit=jnp.minimum(length, usual),
    )
    accepted = change < 0
    return _propose(select(accepted, point, origin), accepted, select(accepted, success, failure))

  newton_step = lambda state: (state.memory.step, state.memory.leftover)
  return Method(init, update, needs_curvature=True, newton_step=newton_step)
