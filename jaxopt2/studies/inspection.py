"""What a study reads off a traced program: whether it has changed, and how heavy it is."""

import dataclasses
import enum
import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend import core


def digest(program: core.ClosedJaxpr) -> str:
  """Equal in any process for the same operations on the same constants."""
  state = hashlib.sha256()
  for token in _tokens(program):
    state.update(token if isinstance(token, bytes) else repr(token).encode())
  return state.hexdigest()[:16]


def work(jaxpr: core.Jaxpr) -> int:
  """A rough cost: how many numbers the program's operations read and write."""
  total = 0
  for eqn in jaxpr.eqns:
    total += sum(math.prod(getattr(v.aval, "shape", ())) for v in (*eqn.invars, *eqn.outvars))
    repeats = 100 if eqn.primitive.name == "while" else eqn.params.get("length", 1)
    total += repeats * sum(map(work, core.jaxprs_in_params(eqn.params)))
  return total


def _tokens(value: Any) -> Iterator[Any]:
  if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
    yield from _tokens(list(getattr(value, "consts", ())))
    yield from _equation_tokens(getattr(value, "jaxpr", value))
  elif isinstance(value, int | float | str | enum.Enum | np.dtype | None):
    yield value
  elif hasattr(value, "__array__"):
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
      value = jax.random.key_data(value)
    yield np.asarray(value).tobytes()
  elif isinstance(value, tuple | list):
    for item in value:
      yield from _tokens(item)
  elif isinstance(value, Mapping):
    # A function's name may change without changing what it computes.
    yield from _tokens([value[key] for key in sorted(value, key=str) if key != "name"])
  elif dataclasses.is_dataclass(value):
    yield from _tokens([getattr(value, field.name) for field in dataclasses.fields(value)])
  # Anything else, such as a Python function, has nothing that lasts from one process to the next.


def _equation_tokens(jaxpr: core.Jaxpr) -> Iterator[Any]:
  numbers = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
  atoms = lambda variables: [
    np.asarray(v.val) if isinstance(v, core.Literal) else numbers[v] for v in variables
  ]
  for eqn in jaxpr.eqns:
    yield from _tokens([eqn.primitive.name, eqn.params, atoms(eqn.invars)])
    for var in eqn.outvars:
      numbers[var] = len(numbers)
  yield from _tokens(atoms(jaxpr.outvars))
