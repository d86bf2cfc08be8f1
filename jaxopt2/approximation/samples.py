"""Checks on samples of a function of one variable."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def check_samples(x: Any, y: Any) -> tuple[jax.Array, jax.Array]:
  """`x` and `y` as vectors of one float dtype."""
  x, y = jnp.asarray(x), jnp.asarray(y)
  if x.ndim != 1 or x.shape != y.shape or x.size == 0:
    raise ValueError(f"x and y must be vectors of one length; got shapes {x.shape} and {y.shape}.")
  if not all(isinstance(v, jax.core.Tracer) or np.all(np.isfinite(v)) for v in (x, y)):
    raise ValueError("The samples hold NaN or infinity. Drop those rows.")
  dtype = jnp.result_type(x, y, float)
  return x.astype(dtype), y.astype(dtype)
