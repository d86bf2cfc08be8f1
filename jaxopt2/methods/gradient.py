"""First-order methods: van der Smagt (1994), sections 4.1 and 5.2."""

import jax
import jax.numpy as jnp

from jaxopt2.line_searches import LineSearch, brent
from jaxopt2.methods.base import Method, Point, Scalar, State, check_range, factory, like, rise
from jaxopt2.methods.descent import Direction, descent
from jaxopt2.trees import select


@factory
def backprop(learning_rate: Scalar = 0.1, momentum: Scalar = 0.9) -> Method:
  """Error back propagation: a fixed step along the gradient plus momentum (eqs 15 and 17)."""
  check_range("learning_rate", learning_rate, 0)
  check_range("momentum", momentum, 0, 1, closed="[")

  def step_from(point: Point, previous: jax.Array) -> State:
    direction = point.project(like(momentum, previous) * previous - point.grad)
    return State(point.params + like(learning_rate, direction) * direction, point, True, direction)

  return Method(
    init=lambda point: step_from(point, jnp.zeros_like(point.grad)),
    update=lambda state, point: step_from(point, state.memory),
  )


@factory
def silva_almeida(
  learning_rate: Scalar = 0.1, momentum: Scalar = 0.9, grow: Scalar = 1.2, shrink: Scalar = 0.7
) -> Method:
  """Back propagation with a rate for each weight.

  A rate grows while its gradient keeps its sign and shrinks when the sign flips. A step that
  raises the value is taken back, and halves every rate; without that the method rarely converges.
  """
  check_range("learning_rate", learning_rate, 0)
  check_range("momentum", momentum, 0, 1, closed="[")
  check_range("grow", grow, 1, closed="[")
  check_range("shrink", shrink, 0, 1, closed="]")

  def step_from(point: Point, accepted: jax.Array, rates: jax.Array, previous: jax.Array) -> State:
    direction = point.project(like(momentum, previous) * previous - point.grad)
    return State(point.params + rates * direction, point, accepted, (rates, direction))

  def init(point: Point) -> State:
    rates = jnp.full_like(point.grad, learning_rate)
    return step_from(point, jnp.bool_(True), rates, jnp.zeros_like(rates))

  def update(state: State, point: Point) -> State:
    rates, direction = state.memory
    accepted = rise(state.point, point) <= 0
    agreement = jnp.sign(point.project(point.grad)) * jnp.sign(state.point.grad)
    factor = jnp.where(agreement > 0, like(grow, rates), like(shrink, rates))
    rates *= jnp.where(accepted, jnp.where(agreement == 0, 1, factor), 0.5)
    point = select(accepted, point, state.point)
    return step_from(point, accepted, rates, jnp.where(accepted, direction, 0))

  return Method(init, update)


@factory
def steepest_descent(
  line_search: LineSearch | None = None, max_step: Scalar | None = None
) -> Method:
  """A line minimisation along the negative gradient (eqs 15 and 16). See `descent`."""
  rule = Direction(lambda grad, scale: (-grad, None), lambda memory, step: (-step.grad, None))
  return descent(rule, line_search or brent(), max_step=max_step)
