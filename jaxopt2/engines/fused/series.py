"""The constants of the elementary functions, derived in exact arithmetic when first needed."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.polynomial import chebyshev, polynomial


@functools.cache
def _arctangent_series(denominator: int, sign: int) -> Fraction:
  """atan (sign -1) or atanh (sign 1) of 1 / denominator, to about 1,300 bits."""
  one = 1 << 1320
  count = math.ceil(1320 / math.log2(denominator**2))
  odd = lambda k: 2 * k + 1
  return Fraction(
    sum(sign**k * (one // (odd(k) * denominator ** odd(k))) for k in range(count)), one
  )


def pi() -> Fraction:
  return 16 * _arctangent_series(5, -1) - 4 * _arctangent_series(239, -1)  # Machin's formula.


def log_2() -> Fraction:
  return 2 * _arctangent_series(3, 1)


def pieces(value: Fraction, dtype: np.dtype, count: int) -> list[float]:
  """Floats of falling size whose exact sum is as near to `value` as it can be."""
  parts: list[float] = []
  for _ in range(count):
    parts.append(float(dtype.type(float(value - sum(map(Fraction, parts))))))
  return parts


@functools.cache
def economised(
  coefficient: Callable[[int], Fraction], low: float, high: float, dtype: np.dtype
) -> list[float]:
  """The shortest polynomial that is within rounding of a power series on [low, high].

  Each highest term is traded for the Chebyshev polynomial that has it, at the least possible cost.
  """
  series = np.array([coefficient(k) for k in range(26)], object)
  width = Fraction(high - low).limit_denominator(1000)
  t = np.array([-Fraction(high + low).limit_denominator(1000) / width, 2 / width], object)
  basis = [np.array([Fraction(1)], object), t]
  while len(basis) < len(series):
    basis.append(polynomial.polysub(2 * np.convolve(t, basis[-1]), basis[-2]))
  allowed = float(np.finfo(dtype).eps) * abs(series[0])
  while (allowed := allowed - abs(cost := series[-1] / basis[len(series) - 1][-1])) > 0:
    series = (series - cost * basis[len(series) - 1])[:-1]
  return [float(c) for c in series]


@functools.cache
def exp2_ratio(terms: int) -> tuple[list[float], list[float]]:
  """Polynomials in r^2 such that 2^r = (even + r odd) / (even - r odd) on [-1/2, 1/2].

  That is r odd = tanh(r log(2) / 2) even, which is made to hold at Chebyshev's points. The last
  coefficient of `even` is 1.
  """
  count, log = 2 * terms - 1, log_2().limit_denominator(2**100)
  rows = []
  for i in range(count):
    r = Fraction(math.cos(math.pi * (i + 0.5) / (2 * count)) / 2)
    power = sum(((r * log) ** k / math.factorial(k) for k in range(24)), Fraction())
    tanh = ((power - 1) / (power + 1)).limit_denominator(2**100)
    even = [tanh * r ** (2 * k) for k in range(terms)]
    rows.append([*(r ** (2 * k + 1) for k in range(terms)), *(-e for e in even[:-1]), even[-1]])
  system = np.array(rows, object)
  for i in range(count):  # Gauss-Jordan elimination.
    pivot = system[i] / system[i, i]
    system -= np.outer(system[:, i], pivot)
    system[i] = pivot
  solution = [float(c) for c in system[:, -1]]
  return [*solution[terms:], 1.0], solution[:terms]


ERFC_PIVOT = 3.0


@functools.cache
def scaled_erfc(dtype: np.dtype) -> list[float]:
  """A polynomial in (x - pivot) / (x + pivot) for (1 + 2x) exp(x^2) erfc(x), x >= 0."""
  from scipy.special import erfcx  # Slow to import, and seldom needed.

  count = 24 if dtype.itemsize == 8 else 11
  angles = np.pi * (np.arange(200, dtype=np.longdouble) + 0.5) / 200  # Many, to average out noise.
  x = ERFC_PIVOT / np.tan(angles / 2) ** 2
  values = (1 + 2 * x) * erfcx(x.astype(float))
  rest, weights = values - values.mean(), [values.mean()]
  for k in range(1, count):
    weights.append(2 * np.mean(rest * np.cos(k * angles)))
    rest = rest - weights[-1] * np.cos(k * angles)
  return [float(c) for c in chebyshev.cheb2poly(np.array(weights))]


@functools.cache
def quarter_turns() -> np.ndarray:
  """Row e holds 2^(e - 52) * 2 / pi, modulo 4, as three floats; the first has 50 binary places."""
  scaled = int(2 / pi() * 2**1200)
  rows = []
  for exponent in range(1024):
    bits = (scaled << exponent >> (1200 + 52 - 156)) % 2**158
    rows.append([(bits >> 106) / 2**50, (bits >> 53) % 2**53 / 2**103, bits % 2**53 / 2**156])
  return np.array(rows)
