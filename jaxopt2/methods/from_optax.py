"""An optax optimiser as a method."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxopt2.methods.base import Method, Point, State, factory

_MOST_IDLE_STEPS = 100


def _refuse_to_evaluate(*args: Any, **kwargs: Any) -> NoReturn:
  raise ValueError(
    "This optimiser evaluates the loss itself, in a line search, and those evaluations could not "
    "be counted. Use jaxopt2.lbfgs(), or build the optimiser without its line search."
  )


@factory
def from_optax(optimiser: optax.GradientTransformation) -> Method:
  """Runs an optax optimiser, one step for each evaluation.

  The optimiser sees the parameters as the pytree that you passed, so masks and per-layer rules
  work, and it is offered `value` and `grad`. Like `backprop` it takes every step, uphill or not.
  """
  if not isinstance(optimiser, optax.GradientTransformation):
    raise TypeError(f"from_optax takes an optimiser such as optax.adam(1e-3); got {optimiser!r}.")
  optimiser = optax.with_extra_args_support(optimiser)

  def step_from(point: Point, memory: Any) -> State:
    grad = point.project(point.grad)
    grads = point.unflatten(grad)

    def step(carry: tuple[jax.Array, Any, jax.Array]) -> tuple[jax.Array, Any, jax.Array]:
      x, old, count = carry
      extras = {"value": point.value, "grad": grads, "value_fn": _refuse_to_evaluate}
      updates, new = optimiser.update(grads, old, point.unflatten(x), **extras)
      new = jax.tree.map(lambda a, b: jnp.asarray(a, b.dtype), new, old)
      return x + point.project(ravel_pytree(updates)[0].astype(x.dtype)), new, count + 1

    # A warm-up begins with steps too small to change the gradient, which would look like a stall.
    # So those are taken together, on one evaluation.
    least = jnp.finfo(grad.dtype).eps ** 0.85 * (jnp.abs(grad) @ jnp.abs(point.params))

    def idle(carry: tuple[jax.Array, Any, jax.Array]) -> jax.Array:
      x, _, count = carry
      return (jnp.abs(grad) @ jnp.abs(x - point.params) <= least) & (count < _MOST_IDLE_STEPS)

    trial, memory, _ = lax.while_loop(idle, step, (point.params, memory, jnp.int32(0)))
    return State(trial, point, True, memory)

  def init(point: Point) -> State:
    memory = optimiser.init(point.unflatten(point.params))
    return step_from(point, jax.tree.map(jnp.asarray, memory))

  return Method(init, lambda state, point: step_from(point, state.memory))
