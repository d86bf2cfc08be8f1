"""The error and gamma functions as IR, for activations and likelihoods."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from jaxopt2.engines.fused import series
from jaxopt2.engines.fused.elementary import copysign, exp, log, polynomial, where_rare
from jaxopt2.engines.fused.ir import F32, F64, Num, subroutine
from jaxopt2.engines.fused.stages import stage
from jaxopt2.engines.fused.trigonometric import sin, tan

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
_SHIFT = 10  # Stirling's series is good to float64 from here.


@subroutine()
def erfc(x: Num) -> Num:
  size = (abs(x) > 30).select(30, abs(x))
  t = (size - series.ERFC_PIVOT) / (size + series.ERFC_PIVOT)
  square = size * size
  gaussian = exp(-square) * (1 - size.fma(size, -square))  # With what the square's rounding lost.
  tail = polynomial(t, series.scaled_erfc(x.dtype)) / size.fma(2, 1) * gaussian
  return (x < 0).select(2 - tail, tail)


def _erf_series(k: int) -> Fraction:
  return Fraction(2 / math.sqrt(math.pi)) * Fraction((-1) ** k, math.factorial(k) * (2 * k + 1))


@subroutine()
def erf(x: Num) -> Num:
  near_zero = x * polynomial(x * x, series.economised(_erf_series, 0, 1, x.dtype))
  return where_rare(abs(x) >= 1, lambda: copysign(1 - erfc(abs(x)), x), near_zero)


@stage(3)
def _shift(x: Num) -> tuple[Num, Num, Num]:
  """Moves x, or 1 - x for a negative x, to a z where Stirling's series holds.

  Also gives the product of the numbers passed on the way, and its derivative.
  """
  z = (x < 0).select(1 - x, x)
  # Pairs from both ends: (z + i) (z + 9 - i) = ends + i (9 - i).
  product = ends = z * (z + (_SHIFT - 1))
  derivative = z.like(1)
  for i in range(1, _SHIFT // 2):
    pair = ends + i * (_SHIFT - 1 - i)
    product, derivative = product * pair, derivative.fma(pair, product)
  small, derivative = z < _SHIFT, derivative * z.fma(2, _SHIFT - 1)
  return small.select(z + _SHIFT, z), small.select(product, 1), small.select(derivative, 0)


def _angle(x: Num) -> Num:
  """Pi times the distance from x to a whole number."""
  return math.pi * (x - x.intrinsic("roundeven"))


@stage(2)
def _stirling(z: Num) -> tuple[Num, Num]:
  """The series in 1 / z, for lgamma and for digamma."""
  inverse = 1 / z
  terms = [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)]
  integral = polynomial(inverse * inverse, [t / (2 * k + 1) for k, t in enumerate(terms)])
  derivative = polynomial(inverse * inverse, terms).fma(inverse, 0.5) * inverse
  return integral.fma(inverse, (math.log(2 * math.pi) - 1) / 2), derivative


@subroutine("noinline cold")
def _unusual_lgamma(x: Num, reflected: Num) -> Num:
  result = (x < 0).select(math.log(math.pi) - log(abs(sin(_angle(x)))) - reflected, reflected)
  return (abs(x).equals(np.inf) | ((x < 0) & _angle(x).equals(0))).select(np.inf, result)


@stage()
def _lgamma(x: Num, z: Num, log_z: Num, tail: Num, log_product: Num) -> Num:
  result = (z - 0.5).fma(log_z - 1, tail) - log_product
  result = where_rare((x < 0) | x.equals(np.inf), lambda: _unusual_lgamma(x, result), result)
  return (x.equals(1) | x.equals(2)).select(0, result)


@subroutine("noinline cold")
def _negative_digamma(x: Num, reflected: Num) -> Num:
  return _angle(x).equals(0).select(np.nan, reflected - math.pi / tan(_angle(x)))


@stage()
def _digamma(x: Num, log_z: Num, tail: Num, product: Num, derivative: Num) -> Num:
  result = log_z - (tail + derivative / product)
  return where_rare(x < 0, lambda: _negative_digamma(x, result), result)


def _in_float64(function: Callable[[Num], Num]) -> Callable[[Num], Num]:
  """`_shift` cancels too many of float32's digits."""
  widened = stage()(lambda x: function(x.astype(F64)).astype(F32))
  return lambda x: widened(x) if x.dtype == F32 else function(x)


@_in_float64
def lgamma(x: Num) -> Num:
  z, product, _ = _shift(x)
  return _lgamma(x, z, log(z), _stirling(z)[0], log(product))


@_in_float64
def digamma(x: Num) -> Num:
  z, product, derivative = _shift(x)
  return _digamma(x, log(z), _stirling(z)[1], product, derivative)
