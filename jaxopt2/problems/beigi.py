"""The two benchmarks of Beigi (1993), Figure 3, with logistic hidden and output units.

The paper's E is the plain sum of squared errors: twice the loss. Success is its E for LSFL.
"""

import jax
import numpy as np

from jaxopt2.methods.base import Scalar
from jaxopt2.problems.base import Problem
from jaxopt2.problems.network import Network, uniform
from jaxopt2.problems.van_der_smagt import regression, xor_samples


def _logistic(sizes: tuple[int, ...], init_range: Scalar) -> Network:
  return Network(sizes, output_activation=jax.nn.sigmoid, initialiser=uniform(init_range))


def logistic_xor(hidden: int = 2, init_range: Scalar = 1.0) -> Problem:
  """The four XOR patterns, to E = 1.8e-3."""
  return regression(_logistic((2, hidden, 1), init_range), *xor_samples(), 1.8e-3 / 4)


def encoder(hidden: int = 4, init_range: Scalar = 1.0) -> Problem:
  """Four one-hot patterns, each to be reproduced at the output, to E = 3.4e-3."""
  return regression(_logistic((4, hidden, 4), init_range), np.eye(4), np.eye(4), 3.4e-3 / 4)
