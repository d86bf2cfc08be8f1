"""Al-Baali's (1998) self-scaled Broyden family.

Al-Baali updates the Hessian estimate, with a scale `tau` and a parameter `theta` for which 0 is
BFGS and 1 is DFP. `family_step` works on the inverse, so both are converted at the end.
"""

import jax
import jax.numpy as jnp

from jaxopt2.line_searches import LineSearch, strong_wolfe
from jaxopt2.methods.base import Method, Scalar, check_range, factory, like
from jaxopt2.methods.descent import Step, descent, uses_plan
from jaxopt2.methods.quasi_newton import InitialScale, dense, family_step
from jaxopt2.symmetric import Symmetric


def al_baali(
  a: jax.Array, b: jax.Array, c: jax.Array, size: int, theta: Scalar | None = None
) -> tuple[jax.Array, jax.Array]:
  """The scale and the parameter for `family_step`, for `size` parameters."""
  inverse_ratio, ratio = a / b, c / b  # Both are 1 where the estimate is exact.
  # Never negative but for rounding; 0 when s and Hy are parallel, and then any theta will do.
  skew = jnp.maximum(inverse_ratio * ratio - 1, jnp.finfo(b.dtype).eps)
  if theta is None:
    # As near the rank-one update as keeps the matrix safely positive definite.
    margin = jnp.minimum(1, inverse_ratio / (1 + skew + jnp.sqrt(skew * (1 + skew))))
    theta = jnp.clip(1 / ratio - 1, (margin - 1) / skew, 1 / margin)
  theta = like(theta, b)
  sigma = jnp.maximum(1 + theta * skew, jnp.finfo(b.dtype).eps)
  keeps_determinant = sigma ** (-1 / max(size - 1, 1))
  shrink = jnp.minimum(1, 1 / ratio)
  tau = jnp.where(
    theta > 0,
    shrink * jnp.minimum(keeps_determinant, 1 / theta),
    jnp.minimum(shrink * keeps_determinant, sigma),
  )
  return 1 / tau, (1 - theta) / sigma


@factory
def ssbroyden(
  line_search: LineSearch | None = None,
  theta: Scalar | None = None,
  reset_every: Scalar | None = None,
  max_step: Scalar | None = None,
  initial_scale: InitialScale = None,
) -> Method:
  """A quasi-Newton method that enlarges its matrix whenever the steps have grown too short.

  That is where BFGS is slow on ill-conditioned losses, such as a physics-informed network's.
  `theta=0` is self-scaled BFGS and `theta=1` self-scaled DFP; by default each step chooses its own.
  `descent` explains `reset_every` and `max_step`, and `quasi_newton` the `initial_scale`.
  """
  check_range("theta", theta, 0, 1, closed="[]")

  @uses_plan
  def update(h: Symmetric, step: Step) -> tuple[jax.Array, Symmetric]:
    return family_step(h, step, lambda a, b, c: al_baali(a, b, c, step.s.size, theta))

  rule = dense(update, initial_scale)
  # It enlarges its own matrix, so it does not need the bold first one that BFGS gets.
  modest = rule._replace(init=lambda grad, scale: rule.init(grad, scale / 10))
  return descent(modest, line_search or strong_wolfe(), reset_every=reset_every, max_step=max_step)
