"""The method that `minimise` uses when none is given. docs/choosing.md has the measurements."""

from jaxopt2.methods.base import Method
from jaxopt2.methods.limited_memory import lbfgs
from jaxopt2.methods.self_scaled_broyden import ssbroyden
from jaxopt2.methods.units import rescaled

LARGEST_DENSE = 200


def default_method(size: int) -> Method:
  """Self-scaled BFGS in natural units, or L-BFGS where a dense matrix would cost too much."""
  return rescaled(ssbroyden(theta=0)) if size <= LARGEST_DENSE else lbfgs()
