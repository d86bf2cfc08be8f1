"""Levenberg-Marquardt, with Nielsen's rule for the damping and an active set for bounds."""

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
from jaxopt2.trees import select


def solve_positive(matrix: jax.Array, vector: jax.Array) -> jax.Array:
  """`inv(matrix) @ vector` by Cholesky's method; NaN unless `matrix` is positive definite."""
  lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
  half = lax.linalg.triangular_solve(lower, vector[:, None], left_side=True, lower=True)
  return lax.linalg.triangular_solve(lower, half, left_side=True, lower=True, transpose_a=True)[
    :, 0
  ]


@factory
def levenberg_marquardt(damping: Scalar = 1.0) -> Method:
  """Gauss-Newton steps, damped towards the gradient while they gain less than they promise."""
  check_range("damping", damping, 0)

  def step_from(point: Point, accepted: jax.Array, lam: jax.Array, growth: jax.Array) -> State:
    matrix, eye = point.curvature, identity(point.grad)
    assert matrix is not None
    if point.free is not None:
      matrix = jnp.where(point.free[:, None] & point.free, matrix, 0)
    floor = 8 * jnp.finfo(lam.dtype).eps * jnp.diagonal(matrix)
    step = solve_positive(matrix + (lam + floor) * eye, -point.project(point.grad))
    return State(point.params + step, point, accepted, (lam, growth))

  def init(point: Point) -> State:
    lam = like(damping, point.value) * jnp.max(jnp.diagonal(point.curvature))
    return step_from(point, jnp.bool_(True), lam, like(2, lam))

  def update(state: State, point: Point) -> State:
    origin, (lam, growth) = state.point, state.memory
    s = point.params - origin.params
    promised = s @ (origin.grad + origin.curvature @ s / 2)
    change = rise(origin, point)
    accepted = change < 0
    ratio = jnp.maximum(change / promised, 0)
    lam *= jnp.where(accepted, jnp.maximum(1 / 3, 1 - (2 * ratio - 1) ** 3), growth)
    return step_from(
      select(accepted, point, origin), accepted, lam, jnp.where(accepted, 2, 2 * growth)
    )

  return Method(init, update, needs_curvature=True)
