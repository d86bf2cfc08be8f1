"""A method's path through weight space, and the angle that shows it stalling (section 4.2.3)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxopt2.arguments import float_params
from jaxopt2.methods.base import Method
from jaxopt2.optax_adapter import as_optax


class Trajectory(NamedTuple):
  """The start and every accepted point, one a row, with the parameters flattened."""

  params: jax.Array
  values: jax.Array
  grads: jax.Array

  @property
  def angles(self) -> jax.Array:
    """Figure 4's theta for each step: its angle from the negative gradient. NaN for no step."""
    steps, downhill = jnp.diff(self.params, axis=-2), -self.grads[..., :-1, :]
    a, b = (v / jnp.linalg.norm(v, axis=-1, keepdims=True) for v in (steps, downhill))
    # Unlike arccos, this is accurate near 0.
    return 2 * jnp.arctan2(jnp.linalg.norm(a - b, axis=-1), jnp.linalg.norm(a + b, axis=-1))


def trajectory(
  fun: Callable[[Any], jax.Array], params: Any, method: Method, steps: int
) -> Trajectory:
  """Takes `steps` steps of `method`, with no stopping rule. A point repeats where none is found."""
  start, unravel = ravel_pytree(float_params(params))
  loss, optimiser = lambda x: fun(unravel(x)), as_optax(method)

  def step(carry: tuple[Trajectory, Any], _: None) -> tuple[Any, Trajectory]:
    (x, value, grad), state = carry
    move, state = optimiser.update(grad, state, x, value=value, grad=grad, value_fn=loss)
    point = Trajectory(optax.apply_updates(x, move), state.value, state.grad)
    return (point, state), point

  first = Trajectory(start, *jax.value_and_grad(loss)(start))
  rest = lax.scan(step, (first, optimiser.init(start)), length=steps)[1]
  return jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, rest)
