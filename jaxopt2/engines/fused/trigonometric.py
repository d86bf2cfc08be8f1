"""The trigonometric functions as IR, built like those in `elementary`."""

import math
from fractions import Fraction

from jaxopt2.engines.fused import series
from jaxopt2.engines.fused.elementary import (
  bits,
  copysign,
  divide,
  nearest,
  polynomial,
  subtract_multiple,
)
from jaxopt2.engines.fused.ir import F64, I64, Num, Pointer, subroutine
from jaxopt2.engines.fused.memory import Buffer
from jaxopt2.engines.fused.stages import stage


def _quarter_turns_exactly(x: Num) -> tuple[Num, Num]:
  """For a large float64, x * 2 / pi modulo 4 as a whole number and a fraction (Payne and Hanek)."""
  exponent = (bits(x).shift_right_logical(52) - 1023) & 1023
  mantissa = copysign(((bits(x) & (2**52 - 1)) | bits(x.like(2.0**52))).bitcast(F64), x)
  table = Buffer(x.code, Pointer(x.code.module.table(series.quarter_turns())), (3072,), F64)
  first, second, third = (table.load_at(exponent.astype(I64) * 3 + i) for i in range(3))
  high, middle = mantissa * first, mantissa * second
  turns = (0.25 * high).intrinsic("roundeven").fma(-4, high) + mantissa.fma(first, -high)
  whole = (turns + middle).intrinsic("roundeven")
  return whole, (turns - whole + middle) + mantissa.fma(third, mantissa.fma(second, -middle))


@subroutine("noinline cold")
def _wrap_angle(x: Num) -> Num:
  """The part of a large angle beyond its nearest quarter turn."""
  _, fraction = _quarter_turns_exactly(x.astype(F64))
  return (fraction * (math.pi / 2)).astype(x.dtype) + (x - x)  # The last term is NaN at infinity.


@subroutine("noinline cold")
def _wrap_quadrant(x: Num) -> Num:
  return _quarter_turns_exactly(x.astype(F64))[0].astype(x.dtype)


def _sine_series(k: int) -> Fraction:
  return Fraction((-1) ** (k + 1), math.factorial(2 * k + 3))


def _cosine_series(k: int) -> Fraction:
  return Fraction((-1) ** (k + 1), math.factorial(2 * k + 2))


@stage(2)
def _split_angle(x: Num) -> tuple[Num, Num]:
  """What is left of x after the nearest whole number of quarter turns, and that number."""
  k, _ = nearest(x, 2 / math.pi)
  angle, turns = x.code.variable(subtract_multiple(x, k, series.pi() / 2, 3)), x.code.variable(k)
  large = abs(x) > (1e9 if x.dtype == F64 else 1e5)
  with x.code.when(large.any()):
    angle.set(_wrap_angle(x), large)
    turns.set(_wrap_quadrant(x), large)
  return x.equals(0).select(x, angle.get()), turns.get()


@stage(2)
def _near_zero(r: Num) -> tuple[Num, Num]:
  z = r * r
  sine = (r * z).fma(polynomial(z, series.economised(_sine_series, 0, 0.63, r.dtype)), r)
  cosine = z.fma(polynomial(z, series.economised(_cosine_series, 0, 0.63, r.dtype)), 1)
  return copysign(sine, r), cosine


@stage(2)
def _rotate(sine: Num, cosine: Num, turns: Num) -> tuple[Num, Num]:
  quadrant, top = nearest(turns, 1)[1], 8 * turns.dtype.itemsize - 1
  swap = (quadrant << top) < 0
  sine, cosine = swap.select(cosine, sine), swap.select(sine, cosine)
  negate = lambda y, q: (bits(y) ^ ((q & 2) << (top - 1))).bitcast(y.dtype)
  return negate(sine, quadrant), negate(cosine, quadrant + 1)


def _sine_and_cosine(x: Num) -> tuple[Num, Num]:
  r, turns = _split_angle(x)
  return _rotate(*_near_zero(r), turns)


def sin(x: Num) -> Num:
  return _sine_and_cosine(x)[0]


def cos(x: Num) -> Num:
  return _sine_and_cosine(x)[1]


@subroutine()
def tan(x: Num) -> Num:
  return divide(*_sine_and_cosine(x))


def _atan_series(k: int) -> Fraction:
  return Fraction((-1) ** (k + 1), 2 * k + 3)


@subroutine()
def atan2(y: Num, x: Num) -> Num:
  steep = abs(y) > abs(x)
  ratio = steep.select(abs(x), abs(y)) / steep.select(abs(y), abs(x))
  ratio = y.equals(0).select(
    x.equals(x).select(x.like(0), x), abs(x).equals(abs(y)).select(1, ratio)
  )
  shifted = ratio > math.tan(math.pi / 8)
  t = shifted.select((ratio - 1) / (ratio + 1), ratio)
  angle = (t * t * t).fma(polynomial(t * t, series.economised(_atan_series, 0, 0.172, x.dtype)), t)
  angle = shifted.select(angle + math.pi / 4, angle)
  angle = steep.select(math.pi / 2 - angle, angle)
  return copysign((bits(x) < 0).select(math.pi - angle, angle), y)
