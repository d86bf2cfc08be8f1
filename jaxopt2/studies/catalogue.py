"""Finds problems and methods by name, whether ours or in the user's own file or module."""

import importlib
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jaxopt2
from jaxopt2.methods.base import Method, Scalar, check_range
from jaxopt2.problems import PROBLEMS, Problem

PAPER_METHODS = ("backprop", "steepest_descent", "fletcher_reeves", "dfp", "powell_cg")


def adam(learning_rate: Scalar = 0.01, momentum: Scalar = 0.9) -> Method:
  """optax's Adam. `momentum` is its `b1`."""
  import optax  # Slow to import, and most studies do without it.

  check_range("learning_rate", learning_rate, 0)
  check_range("momentum", momentum, 0, 1, closed="[")
  return jaxopt2.from_optax(optax.adam(learning_rate, b1=momentum))


def methods() -> dict[str, Callable[..., Method]]:
  return {**jaxopt2.METHODS, "adam": adam}


def find_problem(name: str) -> tuple[str, Any]:
  """A label, and a `Problem` or a function that makes one."""
  return _find(name, "problem", Problem, PROBLEMS)


def find_method(name: str) -> tuple[str, Any]:
  """A label, and a `Method` or a function that makes one."""
  return _find(name, "method", Method, methods())


def _find(name: str, noun: str, kind: type, known: Mapping[str, Any]) -> tuple[str, Any]:
  if (plain := name.lower().replace("-", "_")) in known:
    return plain, known[plain]
  source, _, attribute = name.rpartition(":")
  if not (source and attribute.isidentifier()):
    source, attribute = name, ""
  if source.endswith(".py"):
    label, names = Path(source).stem, _run_file(Path(source).expanduser())
  elif module := _import(source):
    label, names = source.rpartition(".")[2], vars(module)
  else:
    raise ValueError(
      f"Unknown {noun} {name!r}. Choose from {', '.join(known)}; or give your own as "
      "FILE.py, FILE.py:NAME, MODULE or MODULE:NAME."
    )

  instances = [key for key, value in names.items() if isinstance(value, kind)]
  key = attribute or (instances[0] if len(instances) == 1 and noun not in names else noun)
  if key not in names:
    hint = f"Choose from {', '.join(instances)}" if instances else f"Define a {kind.__name__}"
    raise ValueError(f"{source} has nothing named {key!r}. {hint}, and name it as {source}:NAME.")
  return label if attribute in ("", noun) else attribute, names[key]


def _search_too(folder: str) -> None:
  """An installed command does not look for modules where `python` itself would."""
  if folder not in sys.path:
    sys.path.append(folder)


def _run_file(path: Path) -> dict[str, Any]:
  if not path.is_file():
    raise ValueError(f"There is no file {path}.")
  _search_too(str(path.resolve().parent))
  return runpy.run_path(str(path))


def _import(name: str) -> Any:
  """The module, or None if there is none. A module that fails to import still raises."""
  _search_too(os.getcwd())
  if not all(part.isidentifier() for part in name.split(".")):
    return None
  try:
    return importlib.import_module(name)
  except ModuleNotFoundError as error:
    if f"{name}.".startswith(f"{error.name}."):
      return None
    raise
