"""The method that `minimise` uses when none is given. docs/choosing.md has the measurements."""

import jax.numpy as jnp

from jaxopt2.line_searches import strong_wolfe
from jaxopt2.methods.base import Method, factory
from jaxopt2.methods.descent import descent
from jaxopt2.methods.limited_memory import lbfgs
from jaxopt2.methods.quasi_newton import family
from jaxopt2.methods.units import rescaled

LARGEST_DENSE = 200


@factory
def _self_scaled_bfgs() -> Method:
  rule = family(lambda a, b, c: (jnp.maximum(c / b, 1), 1))  # `al_baali` at theta = 0.
  # It enlarges its own matrix, so it can start with a small one, which jumps out of fewer basins.
  cautious = rule._replace(init=lambda grad, scale: rule.init(grad, scale / 10), optimism=2)
  return rescaled(descent(cautious, strong_wolfe(), reset_growth=2))


def default_method(size: int) -> Method:
  """Self-scaled BFGS in natural units, or L-BFGS where a dense matrix would cost too much."""
  return _self_scaled_bfgs() if size <= LARGEST_DENSE else lbfgs()
