"""Learning without a line search: Davidon (1975) and Beigi (1993), section 3.

The inverse Hessian is kept as a factor, H = J J' (eq 8), so it stays positive definite. Vectors are
held in J's coordinates, where H is the identity: d is the step, k = J'g, r = J'y and m = d - r is
the error e of eq 6. Two vectors, m and w, span the plane in which H may change (eq 10).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopt2.line_searches import LineSearch, backtracking
from jaxopt2.methods.base import Method, Point, Scalar, check_range, factory, identity, like
from jaxopt2.methods.descent import Direction, Step, descent
from jaxopt2.trees import norm, select

_CAUTION = 0.05  # Of the usual first H: too large a one costs a halving for each factor of two.


class Factored(NamedTuple):
  j: jax.Array
  k: jax.Array
  w: jax.Array  # Only its direction matters.
  d: jax.Array  # The step being tried, before any halving.


def optimal_update(
  d: jax.Array, r: jax.Array, w: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
  """Eq 9 as J+ = J (I + q p'), optimally conditioned. Returns p, q and the next w (eq 7).

  Needs d'r > 0 and d != r. `d` should be about one long, so that products stay in range.
  """
  eps = float(jnp.finfo(d.dtype).eps)
  m = d - r
  mm, mu, nu = m @ m, m @ r, m @ d

  # Projected onto the plane, the step is t + m nu/mm and the change of gradient is t + m mu/mm.
  o = w - (m @ w) / mm * m
  t = jnp.where(o @ o > eps**0.75 * (w @ w), (o @ d) / (o @ o) * o, 0)
  curved = t @ t + mu * nu / mm > eps**0.5 * (d @ r)
  t = jnp.where(curved, t, d - nu / mm * m)  # Otherwise do without the projection.
  tt = t @ t
  b = jnp.where(curved, tt + mu * nu / mm, d @ r)
  a, c = b - mu, b + nu

  rank_one = mu * nu >= mm * tt  # The second case of eq 14.
  gamma = jnp.where(c < a, -1, 1) * jnp.sqrt((1 - mu * nu / (mm * tt)) / (a * b))
  gamma = jnp.where(rank_one, 0, gamma)
  delta = jnp.sqrt(jnp.where(rank_one, nu / mu, c / a))
  p = (delta - tt * gamma) * m + gamma * nu * t
  q = ((1 + tt * gamma) * m - gamma * mu * t) / (nu + mu * delta + mm * tt * gamma)
  w = tt * m - mu * t
  return p, q, w - (p @ w) / (1 + p @ q) * q


def factored_directions(
  hereditary: bool, initial_scale: Scalar | None = None, gap: jax.Array | None = None
) -> Direction:
  """Davidon's direction rule.

  Args:
    hereditary: Carry w from step to step, which keeps every earlier secant condition on a
      quadratic (eq 11). Otherwise w is the latest step.
    initial_scale: The first H is this multiple of the identity.
    gap: How far the value can still fall, if that is known.
  """

  def newton_step(k: jax.Array) -> jax.Array:
    if gap is None:
      return -k
    return -jnp.where(gap > 0, jnp.minimum(1, 4 * gap / (k @ k)), 1) * k

  def init(grad: jax.Array, scale: jax.Array) -> tuple[jax.Array, Factored]:
    root = jnp.sqrt(_CAUTION * scale if initial_scale is None else like(initial_scale, grad))
    k = root * grad
    d = newton_step(k)
    return root * d, Factored(root * identity(grad), k, k / norm(k), d)

  def update(old: Factored, step: Step) -> tuple[jax.Array, Factored]:
    eps = float(jnp.finfo(step.s.dtype).eps)
    taken, k = step.length * old.d, step.grad @ old.j
    unit = 1 / norm(taken)
    d, r = unit * taken, unit * (k - old.k)
    curved = d @ r > eps**0.75 * norm(r)
    exact = norm(d - r) <= eps**0.625  # H y = s already.

    p, q, w = optimal_update(d, r, old.w if hereditary else d)
    p, q = select(curved & ~exact, (p, q), (jnp.zeros_like(p), jnp.zeros_like(q)))
    j = old.j + jnp.outer(old.j @ q, p)
    k += (q @ k) * p
    if hereditary:
      w = jnp.where(~exact & (norm(w) > 0), w, k)
      w = jnp.where(curved, w / norm(w), old.w)
    # Without curvature there is nothing to learn: go on the same way, further unless halved.
    onward = jnp.where(step.length <= 0.5, 0.5, 2) * taken
    d = jnp.where(curved, newton_step(k), onward)
    return j @ d, Factored(j, k, w if hereditary else old.w, d)

  return Direction(init, update, newton_like=True)


def _whole_step_or_halves() -> LineSearch:
  halving = backtracking(decrease=0, shrink=0.5)
  return halving._replace(
    init=lambda slope, suggested, longest: halving.init(slope, jnp.ones_like(slope), longest)
  )


def _line_search_free(
  hereditary: bool,
  reset_every: Scalar | None,
  max_step: Scalar | None,
  initial_scale: Scalar | None,
  reset_growth: Scalar | None,
  lower_bound: Scalar | None,
) -> Method:
  check_range("initial_scale", initial_scale, 0)
  check_range("lower_bound", lower_bound, -jnp.inf, closed="[")

  def with_gap(gap: jax.Array | None) -> Method:
    rule = factored_directions(hereditary, initial_scale, gap)
    return descent(
      rule,
      _whole_step_or_halves(),
      reset_every=reset_every,
      reset_growth=reset_growth,
      max_step=max_step,
    )

  plain = with_gap(None)
  if lower_bound is None:
    return plain

  def at(point: Point) -> Method:
    # Halving accepts only the point just evaluated, so the next step starts from this value.
    return with_gap(point.value - like(lower_bound, point.value))

  return Method(
    lambda point: at(point).init(point), lambda state, point: at(point).update(state, point)
  )


@factory
def davidon(
  reset_every: Scalar | None = None,
  max_step: Scalar | None = None,
  initial_scale: Scalar | None = None,
  reset_growth: Scalar | None = None,
  lower_bound: Scalar | None = None,
) -> Method:
  """Davidon's optimally conditioned method. It ends a quadratic in n + 1 steps, with no search.

  A step that does not lower the value is halved.

  Args:
    reset_every: See `descent`.
    max_step: See `descent`.
    initial_scale: The first H is this multiple of the identity; the papers use 1. By default it
      is chosen in the problem's own units.
    reset_growth: See `descent`. 2 suits networks, but a reset costs the n + 1 steps afresh.
    lower_bound: A value that the loss cannot go below, such as 0 for squared errors. It shortens
      steps that promise far more than is left to gain.
  """
  return _line_search_free(True, reset_every, max_step, initial_scale, reset_growth, lower_bound)


@factory
def lsfl(
  reset_every: Scalar | None = None,
  max_step: Scalar | None = None,
  initial_scale: Scalar | None = None,
  reset_growth: Scalar | None = 2,
  lower_bound: Scalar | None = None,
) -> Method:
  """Beigi's line search free learning: `davidon`, whose settings it shares, with w = s.

  That is eqs 12-14 in factored form. It forgets old steps, so it needs longer on a quadratic.
  """
  return _line_search_free(False, reset_every, max_step, initial_scale, reset_growth, lower_bound)
