"""Exponentials, logarithms and powers as IR, for any lane count and both processors.

No system library offers vector and PTX versions of these, so they are built from arithmetic.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from jaxopt2.engines.fused import series
from jaxopt2.engines.fused.ir import F32, F64, Num, subroutine
from jaxopt2.engines.fused.stages import stage

inlined = subroutine("alwaysinline")


def polynomial(x: Num, coefficients: Sequence[float]) -> Num:
  """Horner's rule, on the even and odd terms apart when that shortens the wait for the result."""
  if len(coefficients) > 6:
    return polynomial(x * x, coefficients[1::2]).fma(x, polynomial(x * x, coefficients[::2]))
  total = x.like(coefficients[-1])
  for coefficient in coefficients[-2::-1]:
    total = total.fma(x, coefficient)
  return total


def divide(x: Num, y: Num) -> Num:
  if x.code.module.gpu and x.dtype == F32:  # Within 2 ulps, and what XLA itself uses.
    return x.code.call("llvm.nvvm.div.full", F32, x, y)
  return x / y


def bits(x: Num) -> Num:
  return x.bitcast(np.dtype(f"i{x.dtype.itemsize}"))


def copysign(size: Num, sign: Num) -> Num:
  return size.intrinsic("copysign", sign)


def sqrt(x: Num) -> Num:
  return x.intrinsic("sqrt")


def _clip(x: Num, low: float, high: float) -> Num:
  """Lets NaN through."""
  x = (x < low).select(low, x)
  return (x > high).select(high, x)


def nearest(x: Num, factor: float, bias: int = 0) -> tuple[Num, Num]:
  """`round(x * factor)`, and an integer whose low bits are that plus `bias`."""
  shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias  # Adding it rounds away the fraction.
  shifted = x.fma(factor, shifter)
  return shifted - shifter, bits(shifted)


def subtract_multiple(x: Num, count: Num, constant: Fraction, pieces: int) -> Num:
  for piece in series.pieces(constant, x.dtype, pieces):
    x = count.fma(-piece, x)
  return x


def _exp_series(k: int) -> Fraction:
  return Fraction(1, math.factorial(k + 2))


def _small_expm1(r: Num) -> Num:
  return (r * r).fma(polynomial(r, series.economised(_exp_series, -0.35, 0.35, r.dtype)), r)


def _log_of_largest(x: Num) -> float:
  return np.finfo(x.dtype).maxexp * math.log(2)


def _split_binary(x: Num, factor: float, shift: int = 0) -> tuple[Num, Num]:
  """`(r, 2^(k + shift))` where x factor = r + k. The power must be a normal number or infinite.

  The rounding of `factor` costs a fraction of what the rounding of x did.
  """
  info = np.finfo(x.dtype)
  k, biased = nearest(x, factor, info.maxexp - 1 + shift)
  return x.fma(factor, -k), (biased << info.nmant).bitcast(x.dtype)


def _even_and_odd(r: Num) -> tuple[Num, Num]:
  """2^r is (even + r odd) / (even - r odd): a function that divides anyway gets it cheaply."""
  even, odd = series.exp2_ratio(3 if r.dtype == F64 else 2)
  return polynomial(r * r, even), polynomial(r * r, odd)


def _growth(r: Num) -> tuple[Num, int]:
  """Two factors of 2^r - 1."""
  if not r.code.module.quick_division:
    return _small_expm1(r * math.log(2)), 1
  even, odd = _even_and_odd(r)
  return r * odd / (-r).fma(odd, even), 2


@stage()
def _power_of_2(r: Num, half_power: Num) -> Num:
  growth, factor = _growth(r)
  return growth.fma(2 * factor, 2) * half_power


def _split_power(x: Num) -> tuple[Num, Num]:
  """`(r, 2^(k - 1))` where exp(x) = 2^(r + k)."""
  x = (x < (least := np.finfo(x.dtype).minexp * math.log(2))).select(least, x)
  high, low = series.pieces(1 / series.log_2(), x.dtype, 2)
  r, half_power = _split_binary(x, high, shift=-1)
  return x.fma(low, r), half_power


@stage(2)
def _split_exp(x: Num) -> tuple[Num, Num]:
  most = _log_of_largest(x) + 0.1
  return _split_power((x > most).select(most, x))


def exp(x: Num) -> Num:
  """Results below twice the least normal number are 0. XLA's CPU code also flushes subnormals."""
  return _power_of_2(*_split_exp(x))


@inlined
def exp2(x: Num) -> Num:
  info = np.finfo(x.dtype)
  return _power_of_2(*_split_binary(_clip(x, info.minexp, info.maxexp + 0.1), 1, shift=-1))


@stage()
def _power_less_one(r: Num, half_power: Num, x: Num) -> Num:
  growth, factor = _growth(r)
  result = 2 * half_power.fma(factor * growth, half_power - 0.5)
  return (abs(x) < np.finfo(x.dtype).eps / 4).select(x, result)


def expm1(x: Num) -> Num:
  return _power_less_one(*_split_exp(x), x)


@stage(2)
def _split_logistic(x: Num) -> tuple[Num, Num]:
  return _split_binary(_clip(x, -_log_of_largest(x), 50), -1 / math.log(2))


@stage()
def _logistic(r: Num, power: Num) -> Num:
  even, odd = _even_and_odd(r)
  below = (-r).fma(odd, even)
  return divide(below, power.fma(r.fma(odd, even), below))


def logistic(x: Num) -> Num:
  return _logistic(*_split_logistic(x))


def _with_sign(size: Num, sign: Num) -> Num:
  """`copysign`, for a `size` that is not negative."""
  return (bits(size) | (bits(sign) & bits(sign.like(-0.0)))).bitcast(size.dtype)


@stage(2)
def _split_tanh(x: Num) -> tuple[Num, Num]:
  r, half_power = _split_binary((abs(x) > 25).select(25, abs(x)), 2 / math.log(2), shift=-1)
  return r, _with_sign(half_power - 0.5, x)


@stage()
def _tanh(r: Num, signed_excess: Num) -> Num:
  even, odd = _even_and_odd(r)
  excess, odd = abs(signed_excess), r * odd
  size = divide(excess.fma(even + odd, odd), excess.fma(even + odd, even))
  return _with_sign(size, signed_excess)


def tanh(x: Num) -> Num:
  return _tanh(*_split_tanh(x))


def where_rare(rare: Num, compute: Callable[[], Num], otherwise: Num) -> Num:
  """`rare.select(compute(), otherwise)`, skipping `compute` unless some lane needs it."""
  result = rare.code.variable(otherwise)
  with rare.code.when(rare.any()):
    result.set(compute(), rare)
  return result.get()


def _is_outside(x: Num, low: float, high: float) -> Num:
  """Whether x is NaN or not in [low, high), for positive limits, by one comparison."""
  unsigned = lambda y: y.bitcast(np.dtype(f"u{x.dtype.itemsize}"))
  return unsigned(x) - unsigned(x.like(low)) >= unsigned(x.like(high)) - unsigned(x.like(low))


def _nearest_power(x: Num) -> tuple[Num, Num]:
  """`(k, pattern)`: 2^k is within a factor of sqrt(2) of x, and has `pattern`'s exponent."""
  info = np.finfo(x.dtype)
  pattern = bits(x) + (bits(x.like(1)) - bits(x.like(math.sqrt(0.5))))
  whole = 2.0**info.nmant  # An integer placed in this float's low bits needs no conversion.
  biased = (pattern.shift_right_logical(info.nmant) | bits(x.like(whole))).bitcast(x.dtype)
  return -((whole + info.maxexp - 1) - biased), pattern  # A zero is negative, so adds no sign.


def _split_normal(x: Num) -> tuple[Num, Num]:
  """`(f, k)` where x = (1 + f) 2^k and 1 + f is within a factor of sqrt(2) of 1."""
  k, pattern = _nearest_power(x)
  mantissa = (pattern & (2 ** np.finfo(x.dtype).nmant - 1)) + bits(x.like(math.sqrt(0.5)))
  return mantissa.bitcast(x.dtype) - 1, k


def _split_logarithm(x: Num) -> tuple[Num, Num]:
  subnormal = x < np.finfo(x.dtype).tiny
  f, k = _split_normal(subnormal.select(x * 2.0**60, x))
  return f, subnormal.select(k - 60, k)


def _atanh_series(k: int) -> Fraction:
  return Fraction(2, 2 * k + 3)


def _atanh_tail(s: Num, plus: Num | float = 0) -> Num:
  """(2 atanh(s) - 2s) / s."""
  return (s * s).fma(polynomial(s * s, series.economised(_atanh_series, 0, 0.03, s.dtype)), plus)


def _with_ratio(f: Num, k: Num) -> tuple[Num, Num, Num]:
  """Adds s, where log(1 + f) = 2 atanh(s) and 2s = f - sf."""
  return f, divide(f, 2 + f), k


@stage()
def _logarithm(f: Num, s: Num, k: Num) -> Num:
  """Of (1 + f) 2^k."""
  return k.fma(math.log(2), s.fma(_atanh_tail(s, -f), f))


def _is_ordinary(x: Num) -> Num:
  return (x > 0) & (x < np.inf)


@subroutine("noinline cold")
def _any_fraction(x: Num) -> Num:
  return _is_ordinary(x).select(_split_logarithm(x)[0], 0)


@subroutine("noinline cold")
def _any_exponent(x: Num) -> Num:
  special = x.equals(0).select(x.like(-np.inf), (x < 0).select(np.nan, x))
  return _is_ordinary(x).select(_split_logarithm(x)[1], special)


def _mended(x: Num, low: float, high: float, f: Num, k: Num) -> tuple[Num, Num, Num]:
  """The parts of log(x), given an `f` and a `k` that hold only for x in [low, high)."""
  parts, unusual = [x.code.variable(part) for part in (f, k)], _is_outside(x, low, high)
  with x.code.when(unusual.any()):
    parts[0].set(_any_fraction(x), unusual)
    parts[1].set(_any_exponent(x), unusual)
  return _with_ratio(*(part.get() for part in parts))


@stage(3)
def _split_log(x: Num) -> tuple[Num, Num, Num]:
  return _mended(x, np.finfo(x.dtype).tiny, np.inf, *_split_normal(x))


def log(x: Num) -> Num:
  return _logarithm(*_split_log(x))


@inlined
def log2(x: Num) -> Num:
  f, s, k = _split_log(x)
  return s.fma(_atanh_tail(s, -f), f) * (1 / math.log(2)) + k


@stage(3)
def _split_log1p(x: Num) -> tuple[Num, Num, Num]:
  k, pattern = _nearest_power(1 + x)
  scale = (2 * bits(x.like(1)) - (pattern & bits(x.like(np.inf)))).bitcast(x.dtype)  # 2^-k
  # The negations keep the sign of a zero.
  return _mended(1 + x, 2.0**-60, 2.0**60, x.fma(scale, -(1 - scale)), k)


def log1p(x: Num) -> Num:
  return _logarithm(*_split_log1p(x))


@stage(2)
def _split_decay(x: Num) -> tuple[Num, Num]:
  return _split_power(-abs(x))


@stage()
def _softplus_ratio(r: Num, half_power: Num) -> Num:
  """e / (2 + e), where e is the exponential."""
  even, odd = _even_and_odd(r)
  above = half_power * r.fma(odd, even)
  return divide(above, above + (-r).fma(odd, even))


@stage()
def _twice_atanh(s: Num) -> Num:
  """For s up to 1/3."""
  return s * (s * s).fma(polynomial(s * s, series.economised(_atanh_series, 0, 0.112, s.dtype)), 2)


def softplus_tail(x: Num) -> Num:
  """log1p(exp(-|x|)). The logarithm needs no splitting, and shares the exponential's division."""
  return _twice_atanh(_softplus_ratio(*_split_decay(x)))


@stage(2)
def _long_logarithm(x: Num) -> tuple[Num, Num]:
  """log|x| as a sum of two floats, since an exponent magnifies its error."""
  x = abs(x)
  if x.dtype == F32:
    whole = log(x.astype(F64))
    return whole.astype(F32), (whole - whole.astype(F32).astype(F64)).astype(F32)
  f, k = _split_logarithm(x)
  denominator = 2 + f
  s = f / denominator
  s_low = ((-s).fma(denominator, f) - s * (f - (denominator - 2))) / denominator
  tail = s.fma(_atanh_tail(s), 2 * s_low.fma(s * s, s_low))
  coarse = math.floor(series.log_2() * 2**40) / 2**40  # So short that k times it is exact.
  total = k * coarse + 2 * s
  tail = (k * coarse - total + 2 * s) + k.fma(float(series.log_2() - Fraction(coarse)), tail)
  high = total + tail
  return _is_ordinary(x).select(high, (x - 1) * np.inf), total - high + tail


@stage(2)
def _long_product(high: Num, low: Num, y: Num) -> tuple[Num, Num]:
  """A rounded product, and the exponential of what it lacks."""
  product = y * high
  return product, (abs(product) < 800).select(1 + y.fma(low, y.fma(high, -product)), 1)


def power(x: Num, y: Num) -> Num:
  """A power and its derivative share the logarithm."""
  product, correction = _long_product(*_long_logarithm(x), y)
  return _signed_power(exp(product), correction, x, y)


@stage()
def _signed_power(size: Num, correction: Num, x: Num, y: Num) -> Num:
  whole = y.intrinsic("floor").equals(y)
  odd = whole & (0.5 * y).intrinsic("floor").differs(0.5 * y)
  result = (abs(x).equals(1) & y.equals(y)).select(1, size * correction)
  result = odd.select(copysign(result, x), result)
  result = ((x < 0) & (x > -np.inf) & ~whole).select(np.nan, result)
  for exponent, exact in ((1, x), (2, x * x), (3, x * x * x)):  # As if it were a constant.
    result = y.equals(exponent).select(exact, result)
  return (y.equals(0) | x.equals(1)).select(1, result)


@subroutine()
def cbrt(x: Num) -> Num:
  root = copysign(exp(log(abs(x)) * (1 / 3)), x)
  refined = (x / (root * root) - root).fma(1 / 3, root)
  return (x.equals(0) | abs(x).equals(np.inf)).select(x, refined)


def _half_exp(x: Num) -> Num:
  """exp(x) / 2, which stays finite a little longer than exp(x)."""
  root = exp(0.5 * x)
  return 0.5 * root * root


@subroutine()
def sinh(x: Num) -> Num:
  t = expm1(abs(x))
  return copysign((abs(x) < 40).select(0.5 * (t + t / (t + 1)), _half_exp(abs(x))), x)


@subroutine()
def cosh(x: Num) -> Num:
  half = _half_exp(abs(x))
  return half + 0.25 / half


def _log_of_sum(x: Num, excess: Num) -> Num:
  """log(1 + excess), where excess is about 2x for a large x and may then have overflowed."""
  large = x > 1e9
  return log1p(large.select(x - 1, excess)) + large.select(x.like(math.log(2)), 0)


@subroutine()
def asinh(x: Num) -> Num:
  size = abs(x)
  return copysign(_log_of_sum(size, size + size * (size / (1 + sqrt(x.fma(x, 1))))), x)


@subroutine()
def acosh(x: Num) -> Num:
  return (x < 1).select(np.nan, _log_of_sum(x, (x - 1) + sqrt((x - 1) * (x + 1))))


@subroutine()
def atanh(x: Num) -> Num:
  return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)


@subroutine()
def remainder(x: Num, y: Num) -> Num:
  """C's fmod, which is exact: long division, many bits at a time."""
  code, leap = x.code, 2.0 ** (np.finfo(x.dtype).nmant - 2)
  valid = (abs(x) < np.inf) & (abs(y) > 0)
  rest = code.variable(valid.select(abs(x), np.nan))
  with code.loop() as go_on_if:
    r = rest.get()
    go_on_if((r >= abs(y)).any())
    divisor = code.variable(abs(y))
    with code.loop() as grow_if:
      larger = divisor.get() * leap
      grow_if((larger <= r).any())
      divisor.set(larger, larger <= r)
    d = divisor.get()
    reduced = (-(r / d).intrinsic("floor")).fma(d, r)
    rest.set((reduced < 0).select(reduced + d, reduced), r >= abs(y))
  return copysign(rest.get(), x)
