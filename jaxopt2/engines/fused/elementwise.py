"""Primitives that act on each element alone, with XLA's results at the edges."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxopt2.engines.fused import elementary, special
from jaxopt2.engines.fused.elementary import divide, sqrt
from jaxopt2.engines.fused.graph import Op
from jaxopt2.engines.fused.ir import Num
from jaxopt2.engines.fused.trigonometric import atan2, cos, sin, tan


def _extreme(name: str, beats: Callable[[Num, Num], Any]) -> Callable[[Num, Num], Num]:
  return lambda x, y: x.intrinsic(name, y) if x.dtype.kind == "f" else beats(x, y).select(x, y)


maximum, minimum = _extreme("maximum", operator.gt), _extreme("minimum", operator.lt)


def _safe_divisor(x: Num, y: Num) -> tuple[Num, Num, Num]:
  """Dividing by 0, or the least integer by -1, would trap. Unset lanes are fixed first."""
  x, y = x.unary("freeze"), y.unary("freeze")
  traps = y.equals(0)
  if x.dtype.kind == "i":
    traps |= x.equals(np.iinfo(x.dtype).min) & y.equals(-1)
  return x, traps.select(1, y), y.equals(0)


def _divide(x: Num, y: Num) -> Num:
  if x.dtype.kind == "f":
    return divide(x, y)
  x, y, by_zero = _safe_divisor(x, y)
  return by_zero.select(-1, x / y if x.dtype.kind == "i" else x // y)


def _remainder(x: Num, y: Num) -> Num:
  if x.dtype.kind == "f":
    return elementary.remainder(x, y)
  x, y, by_zero = _safe_divisor(x, y)
  return by_zero.select(x, x.signed_remainder(y) if x.dtype.kind == "i" else x % y)


def _sign(x: Num) -> Num:
  return (x > 0).select(1, x if x.dtype.kind == "u" else (x < 0).select(-1, x))


def _shift(shift: Callable[[Num, Any], Num]) -> Callable[[Num, Num], Num]:
  def shifted(x: Num, count: Num) -> Num:
    width = 8 * x.dtype.itemsize
    within = (count >= 0) & (count < width)
    return within.select(shift(x, count & (width - 1)), shift(shift(x, width - 1), 1))

  return shifted


def _integer_power(x: Num, exponent: int) -> Num:
  if exponent <= 0:
    return divide(x.like(1), _integer_power(x, -exponent)) if exponent else x.like(1)
  if exponent == 1:
    return x
  square = _integer_power(x * x, exponent // 2)
  return square * x if exponent % 2 else square


def _select(which: Num, first: Num, *others: Num) -> Num:
  for number, case in enumerate(others, 1):
    first = (which >= number).select(case, first)
  return first


def _cosine_of_arcsine(x: Num) -> Num:
  return sqrt((1 - x) * (1 + x))


ARITHMETIC: dict[str, Callable[..., Any]] = {
  "add": operator.add,
  "add_any": operator.add,
  "sub": operator.sub,
  "mul": operator.mul,
  "div": _divide,
  "fma": lambda x, y, z: x.fma(y, z),
  "fmuladd": lambda x, y, z: x * y + z,
  "polynomial": lambda x, *terms: functools.reduce(lambda total, c: total * x + c, terms[::-1]),
  "neg": operator.neg,
  "abs": abs,
  "sign": _sign,
  "max": maximum,
  "min": minimum,
  "clamp": lambda low, x, high: minimum(maximum(x, low), high),
  "square": lambda x: x * x,
  "one_minus_square": lambda x: (-x).fma(x, 1),
  "times_complement": lambda x: (-x).fma(x, x),  # x (1 - x)
  "sqrt": sqrt,
  "rsqrt": lambda x: divide(x.like(1), sqrt(x)),
  "floor": lambda x: x.intrinsic("floor"),
  "ceil": lambda x: x.intrinsic("ceil"),
  "is_finite": lambda x: abs(x) < np.inf,
  "eq": lambda x, y: x.equals(y),
  "ne": lambda x, y: x.differs(y),
  "lt": operator.lt,
  "le": operator.le,
  "gt": operator.gt,
  "ge": operator.ge,
  "and": operator.and_,
  "or": operator.or_,
  "xor": operator.xor,
  "not": operator.invert,
  "shift_left": _shift(operator.lshift),
  "shift_right_arithmetic": _shift(operator.rshift),
  "shift_right_logical": _shift(lambda x, count: x.shift_right_logical(count)),
  "select_n": _select,
}

FUNCTIONS: dict[str, Callable[..., Num]] = {
  "exp": elementary.exp,
  "exp2": elementary.exp2,
  "expm1": elementary.expm1,
  "log": elementary.log,
  "log2": elementary.log2,
  "log1p": elementary.log1p,
  "logistic": elementary.logistic,
  "softplus_tail": elementary.softplus_tail,
  "pow": elementary.power,
  "cbrt": elementary.cbrt,
  "rem": _remainder,
  "sin": sin,
  "cos": cos,
  "tan": tan,
  "asin": lambda x: atan2(x, _cosine_of_arcsine(x)),
  "acos": lambda x: atan2(_cosine_of_arcsine(x), x),
  "atan": lambda x: atan2(x, x.like(1)),
  "atan2": atan2,
  "sinh": elementary.sinh,
  "cosh": elementary.cosh,
  "tanh": elementary.tanh,
  "asinh": elementary.asinh,
  "acosh": elementary.acosh,
  "atanh": elementary.atanh,
  "erf": special.erf,
  "erfc": special.erfc,
  "lgamma": special.lgamma,
  "digamma": special.digamma,
}

STAGED = {
  name: FUNCTIONS[name]
  for name in "exp expm1 log log1p pow logistic softplus_tail tanh sin cos lgamma digamma".split()
}

# These also read the operation's parameters or result type.
CONFIGURED: dict[str, Callable[[Op, Num], Num]] = {
  "convert_element_type": lambda op, x: x.astype(op.outputs[0].dtype),
  "bitcast_convert_type": lambda op, x: x.bitcast(op.outputs[0].dtype),
  "integer_pow": lambda op, x: _integer_power(x, op.params["y"]),
  "round": lambda op, x: x.intrinsic("roundeven" if op.params["rounding_method"] else "round"),
}

ELEMENTWISE = {*ARITHMETIC, *FUNCTIONS, *CONFIGURED, "stage"}


def apply(op: Op, *inputs: Num) -> Any:
  """A `Num`, or several from a stage that has several outputs."""
  if op.name == "stage":
    return op.params["function"](*inputs)
  if op.name in CONFIGURED:
    return CONFIGURED[op.name](op, *inputs)
  return (ARITHMETIC.get(op.name) or FUNCTIONS[op.name])(*inputs)


def identity(combine: str, dtype: np.dtype) -> Any:
  """The number that a reduction starts from."""
  if combine not in ("max", "min"):
    return {"mul": 1, "and": -1}.get(combine, 0)
  if dtype.kind in "fb":
    least, most = (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
  else:
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
  return least if combine == "max" else most
