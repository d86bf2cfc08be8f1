"""The three problems of van der Smagt (1994), section 5.

The loss is eq 12, half the summed squared error. Success is a mean squared error of 0.025.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt2.methods.base import Scalar
from jaxopt2.problems.base import Problem
from jaxopt2.problems.network import Network, uniform

TARGET_MEAN_SQUARED_ERROR = 0.025


def regression(
  network: Network,
  inputs: Any,
  outputs: Any,
  mean_squared_error: float = TARGET_MEAN_SQUARED_ERROR,
  max_evaluations: int = 20_000,
) -> Problem:
  """Fitting `network` to samples, one a row, until the squared error per sample is as given."""
  inputs, outputs = (x.reshape(len(x), -1) for x in map(np.asarray, (inputs, outputs)))
  expected = (len(inputs), network.sizes[0]), (len(inputs), network.sizes[-1])
  if (inputs.shape, outputs.shape) != expected:
    raise ValueError(
      f"The network needs samples shaped {expected}; got {inputs.shape, outputs.shape}."
    )

  def residuals(params: Any) -> jax.Array:
    predicted = network.apply(params, inputs)
    return predicted - jnp.asarray(outputs, predicted.dtype)

  loss = lambda params: jnp.sum(residuals(params) ** 2) / 2
  target = mean_squared_error * len(inputs) / 2
  return Problem(loss, network.init, target, max_evaluations, residuals)


def xor_samples() -> tuple[np.ndarray, np.ndarray]:
  return np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0.0, 1, 1, 0])


def sincos_samples(count: int = 20) -> tuple[np.ndarray, np.ndarray]:
  x = np.linspace(0, 2 * np.pi, count)
  return x, np.sin(x) * np.cos(2 * x)


def tan_samples(count: int = 20) -> tuple[np.ndarray, np.ndarray]:
  x = np.linspace(0, np.pi, count)
  return x, np.tan(x)


def xor(hidden: int = 2, init_range: Scalar = 1.0) -> Problem:
  """The four XOR patterns."""
  return regression(Network((2, hidden, 1), initialiser=uniform(init_range)), *xor_samples())


def sincos(hidden: int = 10, init_range: Scalar = 1.0) -> Problem:
  """sin(x) cos(2x) at 20 points over one period."""
  network = Network((1, hidden, 1), initialiser=uniform(init_range))
  return regression(network, *sincos_samples(), max_evaluations=100_000)


def tan(hidden: int = 5, init_range: Scalar = 1.0) -> Problem:
  """tan(x) at 20 points from 0 to pi, across its pole."""
  network = Network((1, hidden, 1), initialiser=uniform(init_range))
  return regression(network, *tan_samples(), max_evaluations=100_000)
