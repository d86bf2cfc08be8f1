"""Approximations in which a sample matters only nearby: splines and tables (section 3.1)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

from jaxopt2.approximation.samples import check_samples


def _knots(x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
  """The distinct x in order, each with the mean of its y, which is the least-squares value."""
  x, y = check_samples(x, y)
  knots, index = np.unique(x, return_inverse=True)
  return knots, np.bincount(index, y) / np.bincount(index)


def fit_spline(x: Any, y: Any) -> Callable[[Any], np.ndarray]:
  """SciPy's cubic spline through the samples."""
  knots, values = _knots(x, y)
  if knots.size < 2:
    raise ValueError("A spline needs at least two distinct x.")
  return interpolate.CubicSpline(knots, values)


def fit_table(x: Any, y: Any, smooth: bool = False) -> Callable[[Any], np.ndarray]:
  """Eq 10: looks up the nearest sample, or with `smooth` joins the samples by straight lines."""
  knots, values = _knots(x, y)
  if smooth:
    return lambda at: np.interp(at, knots, values)
  borders = (knots[1:] + knots[:-1]) / 2
  return lambda at: np.where(np.isnan(at), np.nan, values[np.searchsorted(borders, at)])
