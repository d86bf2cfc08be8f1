"""A minimum's derivatives with respect to data and bounds, by the implicit function theorem.

At a minimum the gradient is zero along the free parameters, and it stays zero as the data change.
One linear solve with the Hessian then gives their motion, whatever steps led there. Parameters held
at a bound move with the bound.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.scipy.sparse.linalg import cg

from jaxopt2.methods.base import pressed
from jaxopt2.trees import epsilon, full_precision, norm

Bounds = tuple[jax.Array, jax.Array] | None
Objective = Callable[[jax.Array, list[Any]], tuple[jax.Array, Any]]  # (x, data) to (value, aux).
Solution = tuple[jax.Array, jax.Array, Any]  # (x, value, aux)

LARGEST_DENSE = 500  # Beyond this the Hessian is never formed.


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable(objective: Objective, found: Solution, data: list[Any], box: Bounds) -> Solution:
  """`found`, unchanged, but with the derivatives of a minimum of `objective`."""
  return found


@functools.partial(differentiable.defjvp, symbolic_zeros=True)
def _follow(objective: Objective, primals: Any, tangents: Any) -> tuple[Solution, Solution]:
  found = differentiable(objective, *primals)  # So that this rule can be differentiated in turn.
  x, (_, data, box), (_, data_tangents, box_tangents) = found[0], primals, tangents
  # Data that stand still stay out of it: an infinite derivative times 0 would give NaN.
  moving = {i: t for i, t in enumerate(data_tangents) if not isinstance(t, SymbolicZero)}
  values = {i: data[i] for i in moving}
  at = lambda x, values: objective(x, [values.get(i, fixed) for i, fixed in enumerate(data)])
  gradient = jax.grad(lambda x, values: at(x, values)[0])

  with full_precision():
    grad, hessian_times = jax.linearize(lambda x: gradient(x, values), x)
    free, carried = jnp.ones(x.shape, bool), jnp.zeros_like(x)
    if box is not None:
      for held, tangent in zip(pressed(x, grad, box), box_tangents, strict=True):
        free &= ~held
        carried = jnp.where(held, 0 if isinstance(tangent, SymbolicZero) else tangent, carried)
    push = jax.jvp(gradient, (x, values), (carried, moving))[1]
    project = lambda vector: jnp.where(free, vector, 0)
    reduced = lambda vector: project(hessian_times(project(vector)))
    motion = carried - project(_solve(reduced, project(push)))
    # The free parameters' motion does not change the value, so that needs no solve.
    value_tangent = jax.jvp(lambda *a: at(*a)[0], (x, values), (carried, moving))[1]
    aux_tangent = jax.jvp(lambda *a: at(*a)[1], (x, values), (motion, moving))[1]
  return found, (motion, value_tangent, aux_tangent)


def _solve(times: Callable[[jax.Array], jax.Array], vector: jax.Array) -> jax.Array:
  solve = _solve_dense if vector.size <= LARGEST_DENSE else _solve_iteratively
  return lax.custom_linear_solve(times, vector, solve, symmetric=True)


def _solve_dense(times: Callable[[jax.Array], jax.Array], vector: jax.Array) -> jax.Array:
  """By the pseudo-inverse, so that a parameter without effect stands still."""
  hessian = lax.map(times, jnp.eye(vector.size, dtype=vector.dtype), batch_size=32)
  diagonal = jnp.abs(jnp.diagonal(hessian))
  units = jnp.where(diagonal > 0, lax.rsqrt(diagonal), 0)
  curvatures, axes = jnp.linalg.eigh(units[:, None] * hessian * units)
  flat = jnp.abs(curvatures) <= 4 * epsilon(vector) * jnp.max(jnp.abs(curvatures))
  return units * (axes @ jnp.where(flat, 0, (units * vector) @ axes / curvatures))


def _solve_iteratively(times: Callable[[jax.Array], jax.Array], vector: jax.Array) -> jax.Array:
  """By conjugate gradients. If they fail the answer is NaN, not a wrong number."""
  eps, length = epsilon(vector), norm(vector)
  unit = vector / jnp.where(length > 0, length, 1)
  answer, _ = cg(times, unit, tol=eps**0.75, maxiter=min(10 * vector.size, 100_000))
  return jnp.where(norm(times(answer) - unit) <= eps**0.3, length * answer, jnp.nan)
