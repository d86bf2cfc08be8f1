"""Back propagation far from a minimum, conjugate gradients near one (van der Smagt, section 6)."""

import jax
import jax.numpy as jnp

from jaxopt2.methods.base import Method, Point, Scalar, State, check_range, factory
from jaxopt2.methods.conjugate import powell_cg
from jaxopt2.methods.gradient import backprop
from jaxopt2.methods.sequence import sequence
from jaxopt2.trees import norm, select

_SHARE_OF_NEWTON_STEP = 0.5
_PROBE = 0.01  # As a fraction of the start's length.


def _calibrated_backprop(momentum: Scalar) -> Method:
  """Back propagation that spends one evaluation on setting its fixed rate from the curvature."""
  check_range("momentum", momentum, 0, 1, closed="[")

  def init(point: Point) -> State:
    grad, length = point.project(point.grad), norm(point.params)
    trial = point.params - _PROBE * jnp.where(length > 0, length, 1) * (grad / norm(grad))
    return State(trial, point, True, (jnp.zeros_like(length), jnp.zeros_like(grad)))

  def update(state: State, point: Point) -> State:
    origin, (rate, direction) = state.point, state.memory
    calibrating = rate == 0

    def calibrate() -> jax.Array:
      # Where the loss is nearly linear, the second term keeps the first step to the start's length.
      change = norm(point.grad - origin.grad) + _PROBE * norm(origin.project(origin.grad))
      return _SHARE_OF_NEWTON_STEP * norm(point.params - origin.params) / change

    rate = jax.lax.cond(calibrating, calibrate, lambda: rate)
    # A probe that is not finite is passed on, to end this stage.
    point = select(calibrating & jnp.isfinite(point.value), origin, point)
    state = backprop(rate, momentum).update(state._replace(memory=direction), point)
    return state._replace(accepted=~calibrating, memory=(rate, state.memory))

  return Method(init, update)


@factory
def hybrid(
  after: int | jax.Array = 100,
  below: Scalar | None = None,
  learning_rate: Scalar | None = None,
  momentum: Scalar = 0.9,
) -> Method:
  """`backprop`, whose fixed step avoids local minima, then `powell_cg`, which converges fast.

  `after` and `below` are explained at `sequence`. By default the learning rate is half the inverse
  of the curvature along the first gradient, so that scaling the loss changes nothing.
  """
  far = (
    _calibrated_backprop(momentum) if learning_rate is None else backprop(learning_rate, momentum)
  )
  return sequence(far, powell_cg(), after, below)
