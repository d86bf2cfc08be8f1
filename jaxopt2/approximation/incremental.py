"""Learning from one sample at a time (section 2.1).

A model is `apply(params, x)`, for one input `x`. Each step returns the new parameters, so a stream
of samples is a `lax.scan`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt2.fitting import least_squares
from jaxopt2.methods.base import Method, Scalar, check_range
from jaxopt2.methods.gradient import steepest_descent

Model = Callable[[Any, jax.Array], jax.Array]


def gaussian_basis(centres: Any, width: Scalar) -> Model:
  """A weighted sum of bumps, one at each row of `centres`. Its parameters are the weights."""
  check_range("width", width, 0)

  def apply(weights: jax.Array, x: jax.Array) -> jax.Array:
    offsets = (jnp.asarray(centres, weights.dtype) - x).reshape(len(weights), -1) / width
    return jnp.exp(-jnp.sum(offsets**2, axis=1) / 2) @ weights

  return apply


def minimum_entropy_step(
  apply: Model, params: Any, x: Any, y: Any, probes: Any, weight: Scalar = 1.0, **options: Any
) -> Any:
  """Learns the sample `(x, y)` while changing the approximation as little as possible (eq 5).

  It minimises the mean squared change at `probes` plus `weight` times the squared error at `x`.

  Args:
    apply: The model, linear in its parameters or not.
    params: Its parameters so far.
    x: The new input.
    y: The new output.
    probes: Inputs, one a row, that cover the domain; they stand in for eq 5's integral.
    weight: Lower it for noisy samples.
    **options: For `least_squares`.
  """
  check_range("weight", weight, 0)
  if np.ndim(probes) == 0 or len(probes) == 0 or np.shape(probes)[1:] != np.shape(x):
    raise ValueError(f"probes must be rows shaped like x, {np.shape(x)}; got {np.shape(probes)}.")
  everywhere = lambda params: jax.vmap(lambda probe: apply(params, probe))(jnp.asarray(probes))
  before = everywhere(params)

  def residuals(new: Any) -> tuple[jax.Array, jax.Array]:
    return (everywhere(new) - before) / len(probes) ** 0.5, weight**0.5 * (apply(new, x) - y)

  return least_squares(residuals, params, **{"max_evaluations": 50, **options}).params


def retrain_step(
  apply: Model, params: Any, x: Any, y: Any, method: Method | None = None, **options: Any
) -> Any:
  """Trains on the sample `(x, y)` alone, by steepest descent unless told otherwise."""
  error = lambda new: apply(new, x) - y
  options = {"max_evaluations": 50, "method": method or steepest_descent(), **options}
  return least_squares(error, params, **options).params
