"""Quasi-Newton methods: van der Smagt (1994), section 4.2.1, and Beigi (1993), eq 12.

`h` estimates the inverse Hessian. The resets and `max_step` are explained at `descent`.
`initial_scale` sets the first `h` to that multiple of the identity; by default it is chosen in the
problem's own units, so that scaling the loss changes nothing. It may also name one of Shanno and
Phua's rules, which rescale `h` once, after the first search: "curvature" or "first_step".
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxopt2.line_searches import LineSearch, backtracking, brent, strong_wolfe
from jaxopt2.methods.base import Method, Scalar, check_matrix_fits, check_range, factory, like
from jaxopt2.methods.descent import Direction, Step, descent, uses_plan
from jaxopt2.symmetric import Symmetric

Member = Callable[[jax.Array, jax.Array, jax.Array], tuple[Scalar, Scalar]]
InitialScale = Scalar | str | None
Matrix = TypeVar("Matrix", jax.Array, Symmetric)


def family_step(h: Symmetric, step: Step, choose: Member) -> tuple[jax.Array, Symmetric]:
  """The next direction and `h` by Beigi's eq 12, with `(mu, theta) = choose(a, b, c)`.

  (1, 0) is DFP and (1, 1) is BFGS. Here a = y'Hy, b = s'y and c = s'H^-1 s. `choose` gets all three
  divided by b, so that their products stay in range. The update is skipped without positive
  curvature, or if theta is NaN.
  """
  s, y, g = step.s, step.y, step.grad
  hg = h @ g
  hy = h @ y if step.planned is None else hg + step.planned  # The plan was -H old_grad.
  a, b, c = y @ hy, s @ y, -step.length * (s @ step.old_grad)
  mu, theta = choose(a / b, jnp.ones_like(b), c / b)
  # Eq 12 expands to mu H + ss s s' + sh (s Hy' + Hy s') + hh Hy Hy'.
  ss, sh, hh = (1 + mu * theta * (a / b)) / b, -mu * theta / b, mu * (theta - 1) / a
  usable = (b > 0) & (mu > 0) & jnp.isfinite(mu * theta / a)
  mu, (ss, sh, hh) = jnp.where(usable, mu, 1), (jnp.where(usable, k, 0) for k in (ss, sh, hh))
  u, v = ss * s + sh * hy, sh * s + hh * hy
  return -mu * hg - (s @ g) * u - (hy @ g) * v, h.updated(mu, (s, u), (hy, v))


def rank_one_member(a: jax.Array, b: jax.Array, c: jax.Array) -> tuple[Scalar, Scalar]:
  """Broyden's H + e e'/(e'y) with e = s - Hy, unless e is nearly orthogonal to y."""
  safe = (b - a) ** 2 > jnp.finfo(a.dtype).eps * jnp.abs(a * (a - 2 * b + c))
  return 1, jnp.where(safe, b / (b - a), jnp.nan)


def hoshino_member(a: jax.Array, b: jax.Array, c: jax.Array) -> tuple[Scalar, Scalar]:
  return 1, b / (a + b)  # Eq 3, whose denominator is misprinted.


def davidon_member(a: jax.Array, b: jax.Array, c: jax.Array) -> tuple[Scalar, Scalar]:
  """Eq 14: the theta with the least condition number of H^-1 H+."""
  spread = a * c - b**2
  theta = jnp.where(b * (a + c) <= 2 * a * c, b * (c - b) / spread, b / (b - a))
  # With s parallel to Hy every theta gives the same update, and eq 14 may be 0/0.
  return 1, jnp.where(spread > jnp.finfo(a.dtype).eps ** 0.5 * b**2, theta, 1)


def dense(
  update: Callable[[Matrix, Step], tuple[jax.Array, Matrix]],
  initial_scale: InitialScale = None,
  from_diagonal: Callable[[jax.Array], Any] = Symmetric.diagonal,
) -> Direction:
  """A direction rule whose memory is a matrix that starts as a multiple of the identity."""
  if isinstance(initial_scale, str):
    return _shanno_phua(dense(update, None, from_diagonal), initial_scale)
  check_range("initial_scale", initial_scale, 0)

  def init(grad: jax.Array, scale: jax.Array) -> tuple[jax.Array, Matrix]:
    check_matrix_fits(grad)
    scale = scale if initial_scale is None else like(initial_scale, grad)
    return -scale * grad, from_diagonal(jnp.full_like(grad, scale))

  return Direction(init, update, newton_like=True)


def quasi_newton(
  update_matrix: Callable[[Matrix, Step], Matrix],
  initial_scale: InitialScale = None,
  from_diagonal: Callable[[jax.Array], Any] = jnp.diag,
) -> Direction:
  """The direction `-h @ grad`, with `h` revised by `update_matrix(h, step)`."""

  def update(h: Matrix, step: Step) -> tuple[jax.Array, Matrix]:
    h = update_matrix(h, step)
    return -(h @ step.grad), h

  return dense(update, initial_scale, from_diagonal)


def family(choose: Member, initial_scale: InitialScale = None) -> Direction:
  """The direction rule of one member of eq 12's family."""
  return dense(uses_plan(functools.partial(family_step, choose=choose)), initial_scale)


def _shanno_phua(rule: Direction, name: str) -> Direction:
  """Multiplies `h`, before its first update, by b/a or by the length of the first step."""
  if name not in ("curvature", "first_step"):
    raise ValueError(f'initial_scale must be a number, "curvature" or "first_step"; got {name!r}.')
  Memory = tuple[jax.Array, jax.Array]

  def init(grad: jax.Array, scale: jax.Array) -> tuple[jax.Array, Memory]:
    direction, h = rule.init(grad, scale)
    return direction, (h, jnp.bool_(True))

  def update(memory: Memory, step: Step) -> tuple[jax.Array, Memory]:
    h, first = memory
    factor = (step.s @ step.y) / (step.y @ (h @ step.y)) if name == "curvature" else step.length
    factor = jnp.where(first & (factor > 0), factor, 1)
    direction, h = rule.update(factor * h, step._replace(length=step.length / factor))
    return direction, (h, jnp.bool_(False))

  return Direction(init, update, newton_like=True)


def modified_gradient(rule: Direction) -> Direction:
  """Hoshino's directions for weak searches (Beigi's section 2), from a quasi-Newton `rule`.

  The gradient is replaced by the one that an exact search would have found (eqs 4 and 5), so the
  new direction is conjugate to the last step however poor the search was.
  """
  Memory = tuple[jax.Array, jax.Array]

  def init(grad: jax.Array, scale: jax.Array) -> tuple[jax.Array, Memory]:
    direction, memory = rule.init(grad, scale)
    return direction, (memory, jnp.ones_like(scale))

  def update(old: Memory, step: Step) -> tuple[jax.Array, Memory]:
    plain, memory = rule.update(old[0], step)
    b = step.s @ step.y
    modified = plain + (step.s @ step.grad) / b * step.s  # -H (g + epsilon y), since H y = s.
    # It vanishes when g is parallel to y, as it always is in one dimension.
    useful = (b > 0) & (step.grad @ modified <= 0.5 * (step.grad @ plain))
    # A weak search never lengthens a step, and without curvature neither does the update.
    boost = jnp.where(b > 0, 1, 2 * step.length * old[1])
    return jnp.where(useful, modified, boost * plain), (memory, boost)

  return Direction(init, update, newton_like=True)


@factory
def dfp(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = 1,
  max_step: Scalar | None = 0.1,
  initial_scale: InitialScale = None,
) -> Method:
  """Davidon-Fletcher-Powell (van der Smagt's eq 24). It needs a line minimisation, and resets."""
  rule = family(lambda a, b, c: (1, 0), initial_scale)
  return descent(rule, line_search or brent(0.5), reset_every=reset_every, max_step=max_step)


@factory
def bfgs(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = None,
  max_step: Scalar | None = 0.3,
  initial_scale: InitialScale = None,
  reset_growth: Scalar | None = 2,
) -> Method:
  """Broyden-Fletcher-Goldfarb-Shanno. The textbook has `max_step=None, reset_growth=None`."""
  rule = family(lambda a, b, c: (1, 1), initial_scale)._replace(optimism=2)
  return descent(rule, line_search or strong_wolfe(), reset_every, reset_growth, max_step)


@factory
def broyden_rank_one(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = None,
  max_step: Scalar | None = None,
  initial_scale: InitialScale = None,
  reset_growth: Scalar | None = 2,
) -> Method:
  """Broyden's symmetric rank-one update. `h` may turn indefinite; an uphill direction resets it."""
  rule = family(rank_one_member, initial_scale)
  # With a Wolfe search, its many resets can jam it at a kink.
  return descent(rule, line_search or brent(), reset_every, reset_growth, max_step)


@factory
def hoshino(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = None,
  max_step: Scalar | None = None,
  initial_scale: InitialScale = None,
  reset_growth: Scalar | None = 2,
  modified: bool = True,
) -> Method:
  """Hoshino's update with his modified gradient and a weak search: Beigi's ILSL (section 2).

  `modified=False` uses the plain gradient, and by default a strong Wolfe search.
  """
  rule, search = family(hoshino_member, initial_scale), strong_wolfe()
  if modified:
    rule, search = modified_gradient(rule), backtracking()
  return descent(rule, line_search or search, reset_every, reset_growth, max_step)


@factory
def davidon_unprojected(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = None,
  max_step: Scalar | None = None,
  initial_scale: InitialScale = None,
  reset_growth: Scalar | None = 2,
) -> Method:
  """Davidon's optimally conditioned update of `h` itself, without projections (eqs 12-14)."""
  rule = family(davidon_member, initial_scale)
  return descent(rule, line_search or brent(), reset_every, reset_growth, max_step)
