"""Quasi-Newton updates outside Beigi's eq 12: Pearson's, Greenstadt's and projected Newton-Raphson.

Each meets the secant condition H y = s by spreading the error e = s - H y along a vector w. None
keeps H positive definite; a direction that leads uphill resets it. With a Wolfe search those resets
can jam at a kink, so the default is Brent's. The settings are `bfgs`'s.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopt2.line_searches import LineSearch, brent
from jaxopt2.methods.base import Method, Scalar, factory
from jaxopt2.methods.descent import Direction, Step, descent
from jaxopt2.methods.quasi_newton import InitialScale, quasi_newton
from jaxopt2.trees import norm

Update = Callable[[jax.Array, Step], jax.Array]


def _dual(w: jax.Array, y: jax.Array) -> jax.Array:
  """w / (w'y), or zero, which skips the update, if the two are nearly orthogonal."""
  w = w / norm(w)
  return jnp.where(jnp.abs(w @ y) > jnp.finfo(y.dtype).eps ** 0.5 * norm(y), w / (w @ y), 0)


def symmetric_update(h: jax.Array, s: jax.Array, y: jax.Array, w: jax.Array) -> jax.Array:
  """Beigi's eq 6 with theta = 0 and its first denominator corrected. w = s is BFGS."""
  e, dual = s - h @ y, _dual(w, y)
  e -= (e @ y) / 2 * dual
  return h + jnp.outer(e, dual) + jnp.outer(dual, e)


# Pearson's H is unsymmetric and his direction is -H'g, so these revise its transpose.
PEARSON: dict[int, Update] = {
  2: lambda ht, step: ht + jnp.outer(_dual(step.s, step.y), step.s - step.y @ ht),
  3: lambda ht, step: ht + jnp.outer(_dual(ht @ step.y, step.y), step.s - step.y @ ht),
}

GREENSTADT: dict[int, Update] = {
  1: lambda h, step: symmetric_update(h, step.s, step.y, h @ step.y),
  2: lambda h, step: symmetric_update(h, step.s, step.y, step.y),
}


def _variant(updates: dict[int, Update], number: int) -> Update:
  if number not in list(updates):
    raise ValueError(f"variant must be {' or '.join(map(str, updates))}; got {number!r}.")
  return updates[number]


@factory
def pearson(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = None,
  max_step: Scalar | None = 0.3,
  initial_scale: InitialScale = None,
  reset_growth: Scalar | None = 2,
  variant: int = 2,
) -> Method:
  """Pearson's unsymmetric rank-one updates: `variant` 2 has w = s, and 3 has w = H'y."""
  rule = quasi_newton(_variant(PEARSON, variant), initial_scale)
  return descent(rule, line_search or brent(), reset_every, reset_growth, max_step)


@factory
def greenstadt(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = None,
  max_step: Scalar | None = None,
  initial_scale: InitialScale = None,
  reset_growth: Scalar | None = 2,
  variant: int = 1,
) -> Method:
  """Greenstadt's symmetric least-change updates: `variant` 1 has w = Hy, and 2 has w = y."""
  rule = quasi_newton(_variant(GREENSTADT, variant), initial_scale)
  return descent(rule, line_search or brent(), reset_every, reset_growth, max_step)


class Projection(NamedTuple):
  h: jax.Array  # Loses a dimension with every step, which keeps the directions conjugate.
  r: jax.Array  # Gains that dimension of the inverse Hessian.
  age: jax.Array


def projected_directions(initial_scale: Scalar | None = None) -> Direction:
  """The direction rule of `projected_newton`."""
  if isinstance(initial_scale, str):
    raise ValueError(f"initial_scale must be a number for this method; got {initial_scale!r}.")
  first = quasi_newton(lambda h, step: h, initial_scale).init

  def init(grad: jax.Array, scale: jax.Array) -> tuple[jax.Array, Projection]:
    direction, h = first(grad, scale)
    return direction, Projection(h, h, jnp.int32(0))

  def update(old: Projection, step: Step) -> tuple[jax.Array, Projection]:
    g, hy = step.grad, old.h @ step.y
    dual = _dual(hy, step.y)
    r = old.r + jnp.outer(step.s - old.r @ step.y, dual)
    h = old.h - jnp.outer(hy, dual)
    # Inexact searches leave gradient in the dimensions that h has lost.
    spent = (old.age + 1 >= g.size) | (g @ (h @ g) <= 1e-3 * (g @ (r @ g)))
    h = jnp.where(spent, (r + r.T) / 2, h)
    return -(h @ g), Projection(h, r, jnp.where(spent, 0, old.age + 1))

  return Direction(init, update, newton_like=True)


@factory
def projected_newton(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = None,
  max_step: Scalar | None = None,
  initial_scale: Scalar | None = None,
  reset_growth: Scalar | None = 2,
) -> Method:
  """Projected Newton-Raphson: n projected gradient steps, then a Newton step from what they saw."""
  rule = projected_directions(initial_scale)
  return descent(rule, line_search or brent(), reset_every, reset_growth, max_step)
