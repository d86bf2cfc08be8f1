"""Reads NIST's Statistical Reference Datasets for nonlinear regression, and holds their models."""

import pathlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.numpy import arctan, cos, exp, pi, polyval, sin


def _saturation(b: Any, x: Any) -> Any:
  return b[0] * (1 - exp(-b[1] * x))


def _chwirut(b: Any, x: Any) -> Any:
  return exp(-b[0] * x) / (b[1] + b[2] * x)


def _enso(b: Any, x: Any) -> Any:
  cycle = lambda period, c, s: c * cos(2 * pi * x / period) + s * sin(2 * pi * x / period)
  return b[0] + cycle(12, *b[1:3]) + cycle(*b[3:6]) + cycle(*b[6:])


def _gauss(b: Any, x: Any) -> Any:
  peak = lambda height, centre, width: height * exp(-((x - centre) ** 2) / width**2)
  return b[0] * exp(-b[1] * x) + peak(*b[2:5]) + peak(*b[5:])


def _lanczos(b: Any, x: Any) -> Any:
  return exp(-x[:, None] * b[1::2]) @ b[::2]


def _rational(b: Any, x: Any) -> Any:
  top, bottom = b[: (len(b) + 1) // 2], b[(len(b) + 1) // 2 :]
  return polyval(top[::-1], x) / (1 + x * polyval(bottom[::-1], x))


MODELS: dict[str, Callable[..., Any]] = {
  "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
  "BoxBOD": _saturation,
  "Chwirut1": _chwirut,
  "Chwirut2": _chwirut,
  "DanWood": lambda b, x: b[0] * x ** b[1],
  "ENSO": _enso,
  "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
  "Gauss1": _gauss,
  "Gauss2": _gauss,
  "Gauss3": _gauss,
  "Hahn1": _rational,
  "Kirby2": _rational,
  "Lanczos1": _lanczos,
  "Lanczos2": _lanczos,
  "Lanczos3": _lanczos,
  "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
  "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
  "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
  "Misra1a": _saturation,
  "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
  "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
  "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
  "Nelson": lambda b, x1, x2: b[0] - b[1] * x1 * exp(-b[2] * x2),
  "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
  "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
  "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
  "Thurber": _rational,
}


class Dataset(NamedTuple):
  model: Callable[..., Any]
  columns: np.ndarray  # The response, then the predictors.
  starts: np.ndarray
  certified: np.ndarray
  standard_errors: np.ndarray

  def residuals(self, b: jax.Array) -> jax.Array:
    y, *predictors = self.columns.astype(b.dtype)
    return self.model(b, *predictors) - y


def read(folder: pathlib.Path, name: str) -> Dataset:
  lines = (folder / f"{name}.dat").read_text().splitlines()
  rows = [line.split("=")[1] for line in lines[:60] if re.match(r"\s*b\d+\s*=", line)]
  table, columns = np.loadtxt(rows).T, np.loadtxt(lines[60:]).T
  if name == "Nelson":
    columns[0] = np.log(columns[0])
  return Dataset(MODELS[name], columns, table[:2], table[2], table[3])


def digits(found: Any, certified: np.ndarray) -> float:
  """How many digits agree in the worst entry, up to the 11 that NIST gives."""
  return float(-np.log10(np.maximum(np.max(np.abs(found / certified - 1)), 1e-11)))
