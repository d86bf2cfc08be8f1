"""Self-scaling variable metric (SSVM) methods: Beigi's eq 12 with mu chosen at every step.

Any mu between b/a and c/b keeps the eigenvalues of H times the Hessian from spreading.
"""

import jax
import jax.numpy as jnp

from jaxopt2.line_searches import LineSearch, strong_wolfe
from jaxopt2.methods.base import Method, Scalar, check_range, factory, like
from jaxopt2.methods.descent import descent
from jaxopt2.methods.quasi_newton import InitialScale, Member, family


def oren_member(phi: Scalar, theta: Scalar) -> Member:
  """Oren's family: `phi` moves mu from b/a to c/b, and `theta` moves from DFP to BFGS."""
  check_range("phi", phi, 0, 1, closed="[]")
  check_range("theta", theta, 0, 1, closed="[]")
  return lambda a, b, c: ((1 - like(phi, a)) * b / a + like(phi, a) * c / b, like(theta, a))


def _least_scaling(a: jax.Array, b: jax.Array, c: jax.Array, x: jax.Array) -> tuple[Scalar, Scalar]:
  """The mu nearest to 1. Switches 1 and 3 differ only in `x`, which sets theta when mu is 1."""
  mu = jnp.where(c <= b, c / b, jnp.where(b >= a, b / a, 1))
  theta = jnp.where(c <= b, 0, jnp.where(b >= a, 1, b * (x - b) / (a * c - b**2)))
  return mu, theta


# Oren and Spedicato's. The first two give the least condition number of H^-1 H+.
SWITCHES: dict[int, Member] = {
  1: lambda a, b, c: _least_scaling(a, b, c, c),
  2: lambda a, b, c: (jnp.sqrt(c / a), 1 / (1 + jnp.sqrt(a * c) / b)),
  3: lambda a, b, c: _least_scaling(a, b, c, a),
  4: lambda a, b, c: (jnp.sqrt(c / a), 0.5),
}


@factory
def ssvm(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = None,
  max_step: Scalar | None = None,
  initial_scale: InitialScale = None,
  reset_growth: Scalar | None = 2,
  switch: int | None = None,
  phi: Scalar | None = None,
  theta: Scalar | None = None,
) -> Method:
  """The self-scaling variable metric method, by Oren-Spedicato `switch` 1 (the default) to 4.

  Giving `phi` or `theta` instead, each in [0, 1], picks a member of Oren's family; the one left
  out is 0 for `phi` and 1 for `theta`. The other settings are those of `bfgs`.
  """
  if phi is None and theta is None:
    if switch not in (None, *SWITCHES):
      raise ValueError(f"switch must be 1, 2, 3 or 4; got {switch!r}.")
    member = SWITCHES[switch or 1]
  elif switch is None:
    member = oren_member(0 if phi is None else phi, 1 if theta is None else theta)
  else:
    raise ValueError("A switch chooses phi and theta itself. Give either switch, or phi and theta.")
  rule = family(member, initial_scale)
  return descent(rule, line_search or strong_wolfe(), reset_every, reset_growth, max_step)
