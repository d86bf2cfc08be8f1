"""The 35 test problems of Moré, Garbow and Hillstrom (1981), ACM TOMS 7, 17-41, in their order.

Each function gives the residuals. Problems of variable size take it from the start.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Standard(NamedTuple):
  """A problem with a fixed start.

  Attributes:
    residuals: From a vector of parameters to a vector of residuals.
    start: The standard start.
    minima: The published minima of the plain sum of squares, the least first.
  """

  residuals: Callable[[Array], Array]
  start: np.ndarray
  minima: tuple[float, ...]

  def loss(self, x: Array) -> Array:
    """The sum of squares, with no factor of a half, as published."""
    return jnp.sum(self.residuals(x) ** 2)

  def scaled_start(self, factor: float) -> np.ndarray:
    """`factor` times the start; for a start at the origin, that value everywhere."""
    return self.start + factor if factor != 1 and not self.start.any() else factor * self.start


MGH: dict[str, Standard] = {}


def _problem(start: Any, *minima: float) -> Callable[[Callable[[Array], Any]], Any]:
  def register(parts: Callable[[Array], Any]) -> Any:
    residuals = lambda x: jnp.hstack(jax.tree.leaves(parts(x)))
    MGH[parts.__name__] = Standard(residuals, np.array(start, float), minima or (0.0,))
    return parts

  return register


def _count(last: int, x: Array) -> Array:
  """1, 2, ..., last, in the dtype of `x`."""
  return jnp.asarray(np.arange(1, last + 1), x.dtype)


def _table(numbers: str, x: Array) -> Array:
  return jnp.asarray(np.array(numbers.split(), float), x.dtype)


@_problem([-1.2, 1])
def rosenbrock(x: Array) -> Any:
  return 10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]


@_problem([0.5, -2], 0, 48.9842)
def freudenstein_roth(x: Array) -> Any:
  a, b = x
  return a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b


@_problem([0, 1])
def powell_badly_scaled(x: Array) -> Any:
  return 1e4 * x[0] * x[1] - 1, jnp.sum(jnp.exp(-x)) - 1.0001


@_problem([1, 1])
def brown_badly_scaled(x: Array) -> Any:
  return x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2


@_problem([1, 1])
def beale(x: Array) -> Any:
  return [y - x[0] * (1 - x[1] ** i) for i, y in enumerate([1.5, 2.25, 2.625], 1)]


@_problem([0.3, 0.4], 124.362)
def jennrich_sampson(x: Array) -> Any:
  i = _count(10, x)
  return 2 + 2 * i - jnp.exp(i * x[0]) - jnp.exp(i * x[1])


@_problem([-1, 0, 0])
def helical_valley(x: Array) -> Any:
  turns = jnp.arctan2(x[1], x[0]) / (2 * np.pi)
  turns = jnp.where(turns < -0.25, turns + 1, turns)  # The cut lies along the negative second axis.
  return 10 * (x[2] - 10 * turns), 10 * (jnp.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]


@_problem([1, 1, 1], 8.21487e-3, 17.4286)
def bard(x: Array) -> Any:
  y = _table(".14 .18 .22 .25 .29 .32 .35 .39 .37 .58 .73 .96 1.34 2.10 4.39", x)
  u = _count(15, x)
  return y - x[0] - u / ((16 - u) * x[1] + jnp.minimum(u, 16 - u) * x[2])


@_problem([0.4, 1, 0], 1.12793e-8)
def gaussian(x: Array) -> Any:
  t = (8 - _count(15, x)) / 2
  y = _table(".0009 .0044 .0175 .0540 .1295 .2420 .3521 .3989", x)
  return x[0] * jnp.exp(-x[1] * (t - x[2]) ** 2 / 2) - jnp.concatenate([y, y[-2::-1]])


@_problem([0.02, 4000, 250], 87.9458)
def meyer(x: Array) -> Any:
  y = "34780 28610 23650 19630 16370 13720 11540 9744 8261 7030 6005 5147 4427 3820 3307 2872"
  return x[0] * jnp.exp(x[1] / (45 + 5 * _count(16, x) + x[2])) - _table(y, x)


@_problem([5, 2.5, 0.15])
def gulf(x: Array) -> Any:
  t = _count(99, x) / 100
  y = 25 + (-50 * jnp.log(t)) ** (2 / 3)
  return jnp.exp(-(jnp.abs(y - x[1]) ** x[2]) / x[0]) - t


@_problem([0, 10, 20])
def box(x: Array) -> Any:
  t = _count(10, x) / 10
  return jnp.exp(-t * x[0]) - jnp.exp(-t * x[1]) - x[2] * (jnp.exp(-t) - jnp.exp(-10 * t))


@_problem([3, -1, 0, 1])
def powell_singular(x: Array) -> Any:
  a, b, c, d = x.reshape(-1, 4).T
  return a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2


@_problem([-3, -1, -3, -1])
def wood(x: Array) -> Any:
  a, b, c, d = x
  valleys = 10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c
  return valleys, 10**0.5 * (b + d - 2), (b - d) / 10**0.5


@_problem([0.25, 0.39, 0.415, 0.39], 3.07505e-4, 1.02734e-3)
def kowalik_osborne(x: Array) -> Any:
  y = _table(".1957 .1947 .1735 .1600 .0844 .0627 .0456 .0342 .0323 .0235 .0246", x)
  u = _table("4 2 1 .5 .25 .167 .125 .1 .0833 .0714 .0625", x)
  return y - x[0] * u * (u + x[1]) / (u * (u + x[2]) + x[3])


@_problem([25, 5, -5, -1], 85822.2)
def brown_dennis(x: Array) -> Any:
  t = _count(20, x) / 5
  return (x[0] + t * x[1] - jnp.exp(t)) ** 2 + (x[2] + x[3] * jnp.sin(t) - jnp.cos(t)) ** 2


@_problem([0.5, 1.5, -1, 0.01, 0.02], 5.46489e-5)
def osborne_1(x: Array) -> Any:
  y = """844 908 932 936 925 908 881 850 818 784 751 718 685 658 628 603 580 558 538 522 506 490 478
    467 457 448 438 431 424 420 414 411 406"""
  t = 10 * (_count(33, x) - 1)
  return _table(y, x) / 1000 - x[0] - x[1] * jnp.exp(-t * x[3]) - x[2] * jnp.exp(-t * x[4])


@_problem([1, 2, 1, 1, 1, 1], 0, 5.65565e-3)
def biggs_exp6(x: Array) -> Any:
  t = _count(13, x) / 10
  y = jnp.exp(-t) - 5 * jnp.exp(-10 * t) + 3 * jnp.exp(-4 * t)
  return x[2] * jnp.exp(-t * x[0]) - x[3] * jnp.exp(-t * x[1]) + x[5] * jnp.exp(-t * x[4]) - y


@_problem([1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], 4.01377e-2)
def osborne_2(x: Array) -> Any:
  y = """1366 1191 1112 1013 991 885 831 847 786 725 746 679 608 655 616 606 602 626 651 724 649 649
    694 644 624 661 612 558 533 495 500 423 395 375 372 391 396 405 428 429 523 562 607 653 672 708
    633 668 645 632 591 559 597 625 739 710 729 720 636 581 428 292 162 98 54"""
  t = (_count(65, x) - 1) / 10
  peaks = jnp.exp(-((t[:, None] - x[8:]) ** 2) * x[5:8]) @ x[1:4]
  return _table(y, x) / 1000 - x[0] * jnp.exp(-t * x[4]) - peaks


@_problem(np.zeros(9), 1.39976e-6)
def watson(x: Array) -> Any:
  powers = jnp.asarray(np.vander(np.arange(1, 30) / 29, x.size, increasing=True), x.dtype)
  slope = powers[:, :-1] @ (_count(x.size - 1, x) * x[1:])
  return slope - (powers @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1


@_problem([-1.2, 1] * 5)
def extended_rosenbrock(x: Array) -> Any:
  return rosenbrock(x)


@_problem([3, -1, 0, 1] * 3)
def extended_powell(x: Array) -> Any:
  return powell_singular(x)


@_problem(np.arange(1, 11), 7.08765e-5)
def penalty_1(x: Array) -> Any:
  return 1e-5**0.5 * (x - 1), x @ x - 0.25


@_problem(np.full(10, 0.5), 2.93660e-4)
def penalty_2(x: Array) -> Any:
  i = _count(x.size, x)
  e, y = jnp.exp(x / 10), jnp.exp(i / 10)
  pairs, singles = e[1:] + e[:-1] - y[1:] - y[:-1], e[1:] - 1 / y[0]
  return x[0] - 0.2, 1e-5**0.5 * pairs, 1e-5**0.5 * singles, i[::-1] @ x**2 - 1


@_problem(1 - np.arange(1, 11) / 10)
def variably_dimensioned(x: Array) -> Any:
  total = _count(x.size, x) @ (x - 1)
  return x - 1, total, total**2


@_problem(np.full(10, 0.1), 0, 2.79506e-5)
def trigonometric(x: Array) -> Any:
  return jnp.sum(1 - jnp.cos(x)) + _count(x.size, x) * (1 - jnp.cos(x)) - jnp.sin(x)


@_problem(np.full(10, 0.5), 0, 1)
def brown_almost_linear(x: Array) -> Any:
  return x[:-1] + jnp.sum(x) - (x.size + 1), jnp.prod(x) - 1


_GRID = np.arange(1, 11) / 11


@_problem(_GRID * (_GRID - 1))
def discrete_boundary_value(x: Array) -> Any:
  h, padded = 1 / (x.size + 1), jnp.pad(x, 1)
  return 2 * x - padded[:-2] - padded[2:] + h**2 * (x + h * _count(x.size, x) + 1) ** 3 / 2


@_problem(_GRID * (_GRID - 1))
def discrete_integral_equation(x: Array) -> Any:
  h = 1 / (x.size + 1)
  t = h * _count(x.size, x)
  kernel = jnp.minimum(t[:, None], t) * (1 - jnp.maximum(t[:, None], t))
  return x + h / 2 * kernel @ (x + t + 1) ** 3


@_problem(-np.ones(10))
def broyden_tridiagonal(x: Array) -> Any:
  padded = jnp.pad(x, 1)
  return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


@_problem(-np.ones(10))
def broyden_banded(x: Array) -> Any:
  band = np.tri(x.size, k=1) - np.tri(x.size, k=-6) - np.eye(x.size)
  return x * (2 + 5 * x**2) + 1 - jnp.asarray(band, x.dtype) @ (x * (1 + x))


@_problem(np.ones(10), 10)
def linear_full_rank(x: Array) -> Any:
  return jnp.pad(x, (0, x.size)) - jnp.sum(x) / x.size - 1


@_problem(np.ones(10), 20 * 19 / (2 * 41))
def linear_rank_1(x: Array) -> Any:
  return _count(2 * x.size, x) * (_count(x.size, x) @ x) - 1


@_problem(np.ones(10), (20**2 + 3 * 20 - 6) / (2 * 37))
def linear_rank_1_with_zeros(x: Array) -> Any:
  return jnp.pad(_count(2 * x.size - 2, x), 1) * (_count(x.size, x)[1:-1] @ x[1:-1]) - 1


@_problem(np.arange(1, 9) / 9, 3.51687e-3)
def chebyquad(x: Array) -> Any:
  before, polynomial, errors = jnp.ones_like(x), 2 * x - 1, []
  for degree in range(1, x.size + 1):
    errors.append(jnp.mean(polynomial) - (0 if degree % 2 else 1 / (1 - degree**2)))
    before, polynomial = polynomial, 2 * (2 * x - 1) * polynomial - before
  return errors
