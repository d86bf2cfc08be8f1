"""Function approximation as van der Smagt (1994) reviews it. `import jaxopt2` does not load it."""

from jaxopt2.approximation.errors import Errors, three_errors
from jaxopt2.approximation.incremental import gaussian_basis, minimum_entropy_step, retrain_step
from jaxopt2.approximation.local import fit_spline, fit_table
from jaxopt2.approximation.polynomials import (
  Forsythe,
  fit_forsythe,
  fit_monomials,
  monomial_normal_matrix,
)
from jaxopt2.approximation.trajectories import Trajectory, trajectory

__all__ = [
  "Errors",
  "Forsythe",
  "Trajectory",
  "fit_forsythe",
  "fit_monomials",
  "fit_spline",
  "fit_table",
  "gaussian_basis",
  "minimum_entropy_step",
  "monomial_normal_matrix",
  "retrain_step",
  "three_errors",
  "trajectory",
]
