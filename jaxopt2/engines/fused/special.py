"""The error and gamma functions as IR, for activations and likelihoods."""

import math
from fractions import Fraction

import numpy as np

from jaxopt2.engines.fused import series
from jaxopt2.engines.fused.elementary import copysign, exp, log, polynomial, where_rare
from jaxopt2.engines.fused.ir import F32, F64, Num, subroutine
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


def _reflect(x: Num) -> tuple[Num, Num, Num]:
  """Whether x is negative; x or 1 - x; and pi times the distance from x to a whole number."""
  return x < 0, (x < 0).select(1 - x, x), math.pi * (x - x.intrinsic("roundeven"))


@subroutine()
def lgamma(x: Num) -> Num:
  if x.dtype == F32:  # The shift below cancels too many of float32's digits.
    return lgamma(x.astype(F64)).astype(F32)
  negative, z, angle = _reflect(x)
  small = z < _SHIFT
  product = small.select(math.prod((z + i for i in range(1, _SHIFT)), start=z), 1)
  z = small.select(z + _SHIFT, z)
  terms = [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI)]
  stirling = (z - 0.5).fma(log(z) - 1, polynomial((1 / z) * (1 / z), terms) * (1 / z))
  result = stirling + (math.log(2 * math.pi) - 1) / 2 - log(product)
  result = where_rare(negative, lambda: math.log(math.pi) - log(abs(sin(angle))) - result, result)
  result = (x.equals(1) | x.equals(2)).select(0, result)
  return (abs(x).equals(np.inf) | (negative & angle.equals(0))).select(np.inf, result)


@subroutine()
def digamma(x: Num) -> Num:
  if x.dtype == F32:
    return digamma(x.astype(F64)).astype(F32)
  negative, z, angle = _reflect(x)
  small = z < _SHIFT
  product, derivative = z, z.like(1)  # The sum of 1 / (z + i), with one division.
  for i in range(1, _SHIFT):
    product, derivative = product * (z + i), derivative.fma(z + i, product)
  harmonic = small.select(derivative / product, 0)
  z = small.select(z + _SHIFT, z)
  terms = [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)]
  inverse = 1 / z
  result = log(z) - polynomial(inverse * inverse, terms).fma(inverse, 0.5).fma(inverse, harmonic)
  result = where_rare(negative, lambda: result - math.pi / tan(angle), result)
  return (negative & angle.equals(0)).select(np.nan, result)
