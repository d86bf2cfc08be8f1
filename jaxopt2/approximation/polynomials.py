"""Least-squares polynomials: monomials (the appendix) and orthogonal ones (section 3.1)."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxopt2.approximation.samples import check_samples
from jaxopt2.methods.base import Scalar, like
from jaxopt2.trees import full_precision


def _check_degree(x: jax.Array, degree: int) -> None:
  distinct = x.size if isinstance(x, jax.core.Tracer) else np.unique(x).size
  if not isinstance(degree, numbers.Integral) or not 0 <= degree < distinct:
    raise ValueError(
      f"degree must be an integer from 0 to {distinct - 1}, as there are {distinct} distinct x; "
      f"got {degree!r}."
    )


def monomial_normal_matrix(x: Any, degree: int) -> jax.Array:
  """Eq 47. For P samples spread over [0, 1] it is near P times the Hilbert matrix."""
  powers = jnp.vander(jnp.asarray(x, jnp.result_type(x[0], float)), degree + 1, increasing=True)
  return jnp.matmul(powers.T, powers, precision="highest")


def fit_monomials(x: Any, y: Any, degree: int) -> Callable[[Any], jax.Array]:
  """Solves eq 46 as the paper states it, rounding errors and all. For real work use Forsythe's."""
  x, y = check_samples(x, y)
  _check_degree(x, degree)
  moments = jnp.matmul(y, jnp.vander(x, degree + 1, increasing=True), precision="highest")
  coefficients = jnp.linalg.solve(monomial_normal_matrix(x, degree), moments)
  return lambda at: jnp.polyval(coefficients[::-1], jnp.asarray(at, x.dtype))


class Forsythe(NamedTuple):
  """A sum of polynomials that are orthonormal over the samples (eq 7). Call it to evaluate it.

  The recurrence is `lengths[j + 1] q[j + 1] = (x - centres[j]) q[j] - lengths[j] q[j - 1]`, from
  `q[0] = 1 / lengths[0]`.
  """

  centres: jax.Array
  lengths: jax.Array
  coefficients: jax.Array

  def basis(self, x: Any) -> jax.Array:
    """Every polynomial at `x`, along a new last axis."""
    x = jnp.asarray(x, self.centres.dtype)

    def step(carry: tuple[jax.Array, jax.Array], terms: Any) -> tuple[Any, jax.Array]:
      (unscaled, previous), (centre, length) = carry, terms
      q = unscaled / length
      return ((x - centre) * q - length * previous, q), q

    start = jnp.ones_like(x), jnp.zeros_like(x)
    return jnp.moveaxis(lax.scan(step, start, (self.centres, self.lengths))[1], 0, -1)

  def __call__(self, x: Any) -> jax.Array:
    return jnp.sum(self.basis(x) * self.coefficients, axis=-1)

  def add(self, x: Scalar, y: Scalar) -> "Forsythe":
    """The fit with one more sample, in time linear in the degree and without the old samples.

    The recurrence is a tridiagonal matrix. The sample borders it with one more row, and a plane
    rotation for each degree makes it tridiagonal again.
    """

    def rotate(carry: tuple[jax.Array, ...], old: Any) -> tuple[Any, Forsythe]:
      # The extra row: its diagonal, its link to the last finished row, and its coefficient.
      diagonal, link, rest, cos_before, sin_before = carry
      centre, length, coefficient = old
      above, across = sin_before * length, cos_before * length
      new_length = jnp.hypot(link, above)
      c, s = link / new_length, above / new_length
      new_centre = c * c * diagonal + 2 * c * s * across + s * s * centre
      link = c * s * (centre - diagonal) + (c * c - s * s) * across
      carry = diagonal + centre - new_centre, link, c * coefficient - s * rest, c, s
      return carry, Forsythe(new_centre, new_length, c * rest + s * coefficient)

    start = tuple(like(number, self.centres) for number in (x, 1, y, 0, 1))
    return lax.scan(rotate, start, self)[1]


def fit_forsythe(x: Any, y: Any, degree: int) -> Forsythe:
  """The least-squares polynomial. Its normal matrix is the identity, so nothing is inverted."""
  x, y = check_samples(x, y)
  _check_degree(x, degree)

  def step(carry: tuple[jax.Array, ...], _: None) -> tuple[Any, Forsythe]:
    unscaled, previous, unexplained = carry
    length = jnp.linalg.norm(unscaled)
    q = unscaled / length
    # Against what is still unexplained, not y: the same in theory, and safer under rounding.
    centre, coefficient = (x * q) @ q, unexplained @ q
    carry = (x - centre) * q - length * previous, q, unexplained - coefficient * q
    return carry, Forsythe(centre, length, coefficient)

  with full_precision():
    return lax.scan(step, (jnp.ones_like(x), jnp.zeros_like(x), y), length=degree + 1)[1]
