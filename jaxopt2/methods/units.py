"""Natural units for parameters of very different sizes, such as 2e4 counts and 1e-6 seconds."""

import jax
import jax.numpy as jnp

from jaxopt2.methods.base import Method, Point, State, factory


def natural_units(params: jax.Array, influence: jax.Array, slack: float = 1) -> jax.Array:
  """A typical change for each parameter, given how strongly the objective responds to each.

  A large parameter is its own unit. A small one may be small by nature or, like a network's
  weight, by chance: its unit grows towards 1 until it matters `slack` times as much as any other.
  """
  size = jnp.abs(params)
  balanced = slack * jnp.max(influence * size) / influence
  return jnp.maximum(size, jnp.where((balanced > 0) & (balanced < 1), balanced, 1))


@factory
def rescaled(method: Method) -> Method:
  """`method`, working in the `natural_units` of its start and of each restart."""

  def inward(point: Point, units: jax.Array, inverse: jax.Array) -> Point:
    return point._replace(params=point.params * inverse, grad=point.grad * units)

  def outward(inner: State, units: jax.Array, inverse: jax.Array) -> State:
    point = inward(inner.point, inverse, units)
    return State(inner.trial * units, point, inner.accepted, (inner.memory, units, inverse))

  def init(point: Point) -> State:
    units = natural_units(point.params, jnp.abs(point.project(point.grad)))
    # Powers of 16 scale exactly, and leave parameters of about one size as they are.
    ratios = units / jnp.max(units)
    units = jnp.ones_like(units)
    for power in (32, 16, 8, 4):
      units = jnp.where(ratios < units * 2.0 ** (2 - power), units * 2.0**-power, units)
    return outward(method.init(inward(point, units, 1 / units)), units, 1 / units)

  def update(state: State, point: Point) -> State:
    memory, units, inverse = state.memory
    # Derived each time, since a caller such as `as_optax` may have moved the state.
    inner = State(
      state.trial * inverse, inward(state.point, units, inverse), state.accepted, memory
    )
    return outward(method.update(inner, inward(point, units, inverse)), units, inverse)

  def last_rise(state: State) -> jax.Array:
    assert method.last_rise is not None
    return method.last_rise(state._replace(memory=state.memory[0]))

  return Method(init, update, last_rise=last_rise if method.last_rise else None)
