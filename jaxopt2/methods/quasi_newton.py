"""Quasi-Newton methods: van der Smagt (1994), section 4.2.1, and Beigi (1993), eq 12.

`h` estimates the inverse Hessian. `reset_every` and `max_step` are explained at `descent`.
`initial_scale` sets the first `h` to that multiple of the identity; by default it is chosen in the
problem's own units, so that scaling the loss changes nothing.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxopt2.line_searches import LineSearch, brent, strong_wolfe
from jaxopt2.methods.base import Method, Scalar, check_range, factory, identity, like
from jaxopt2.methods.descent import Direction, Step, descent


def family_update(
  h: jax.Array,
  step: Step,
  choose: Callable[[jax.Array, jax.Array, jax.Array], tuple[Scalar, Scalar]],
) -> jax.Array:
  """Beigi's eq 12 in O(n^2), with `(mu, theta) = choose(a, b, c)`. (1, 0) is DFP; (1, 1) is BFGS.

  Here a = y'Hy, b = s'y and c = s'H^-1 s. The update is skipped without positive curvature.
  """
  s, y = step.s, step.y
  hy = h @ y
  a, b, c = y @ hy, s @ y, -step.length * (s @ step.old_grad)
  mu, theta = choose(a, b, c)
  # Eq 12 expands to mu H + s p' + Hy q'.
  p = (1 + mu * theta * a / b) / b * s - mu * theta / b * hy
  q = mu * (theta - 1) / a * hy - mu * theta / b * s
  curved = (b > 0) & (a > 0)
  mu, p, q = jnp.where(curved, mu, 1), jnp.where(curved, p, 0), jnp.where(curved, q, 0)
  return mu * h + jnp.outer(s, p) + jnp.outer(hy, q)


def quasi_newton(
  update_matrix: Callable[[jax.Array, Step], jax.Array], initial_scale: Scalar | None = None
) -> Direction:
  """The direction `-h @ grad`, with `h` revised by `update_matrix(h, step)`."""
  check_range("initial_scale", initial_scale, 0)

  def init(grad: jax.Array, scale: jax.Array) -> tuple[jax.Array, jax.Array]:
    scale = scale if initial_scale is None else like(initial_scale, grad)
    return -scale * grad, scale * identity(grad)

  def update(h: jax.Array, step: Step) -> tuple[jax.Array, jax.Array]:
    h = update_matrix(h, step)
    return -(h @ step.grad), h

  return Direction(init, update, newton_like=True)


@factory
def dfp(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = 1,
  max_step: Scalar | None = None,
  initial_scale: Scalar | None = None,
) -> Method:
  """Davidon-Fletcher-Powell (van der Smagt's eq 24). It needs an accurate search, and resets."""
  rule = quasi_newton(lambda h, step: family_update(h, step, lambda a, b, c: (1, 0)), initial_scale)
  return descent(rule, line_search or brent(), reset_every=reset_every, max_step=max_step)


@factory
def bfgs(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = None,
  max_step: Scalar | None = None,
  initial_scale: Scalar | None = None,
) -> Method:
  """Broyden-Fletcher-Goldfarb-Shanno."""
  rule = quasi_newton(lambda h, step: family_update(h, step, lambda a, b, c: (1, 1)), initial_scale)
  return descent(rule, line_search or strong_wolfe(), reset_every=reset_every, max_step=max_step)
