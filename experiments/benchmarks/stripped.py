"""Kernels with less work around an evaluation than a solve has. Each gives (success, count)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxopt2 import Problem
from jaxopt2.engines import run
from jaxopt2.symmetric import Symmetric
from jaxopt2.trees import zeros_like


def objective_alone(problem: Problem, start: Any) -> tuple[jax.Array, jax.Array]:
  """Independent evaluations near `start`, with no method around them."""

  def step(carry: Any) -> Any:
    count, totals = carry
    near = jax.tree.map(lambda x: x + jnp.asarray(count, x.dtype) / 1024, start)
    return count + 1, jax.tree.map(jnp.add, totals, jax.value_and_grad(problem.loss)(near))

  init = lambda: (jnp.int32(0), zeros_like(jax.eval_shape(jax.value_and_grad(problem.loss), start)))
  finish = lambda carry: (jnp.isfinite(ravel_pytree(carry[1])[0].sum()), carry[0])
  return run(init, step, lambda carry: carry[0] == 64, finish)


class _Bfgs(NamedTuple):
  x: jax.Array
  value: jax.Array
  grad: jax.Array
  direction: jax.Array
  length: jax.Array
  h: Symmetric


def bare_bfgs(problem: Problem, budget: int, start: Any) -> tuple[jax.Array, jax.Array]:
  """BFGS that takes any step downhill. It has no scaling, no resets and no test but the target."""
  first, unravel = ravel_pytree(start)
  zeros, one = jnp.zeros_like(first), jnp.ones((), first.dtype)

  def step(carry: tuple[jax.Array, _Bfgs]) -> tuple[jax.Array, _Bfgs]:
    count, old = carry
    s = old.length * old.direction
    value, grad = jax.value_and_grad(lambda x: problem.loss(unravel(x)))(old.x + s)

    def accept() -> _Bfgs:
      y, hg = grad - old.grad, old.h @ grad
      hy, inverse = hg + old.direction, jnp.where(s @ y > 0, 1 / (s @ y), 0)
      u = (1 + inverse * (y @ hy)) * inverse / 2 * s - inverse * hy
      direction = -hg - (u @ grad) * s - (s @ grad) * u
      return _Bfgs(old.x + s, value, grad, direction, one, old.h.updated(1, (s, u), (u, s)))

    shorten = lambda: old._replace(length=old.length / 3)
    return count + 1, lax.cond(value < old.value, accept, shorten)

  def init() -> tuple[jax.Array, _Bfgs]:
    return jnp.int32(0), _Bfgs(
      first, jnp.inf * one, zeros, zeros, one, Symmetric.diagonal(zeros + 1)
    )

  solved = lambda carry: carry[1].value <= problem.target
  return run(init, step, lambda c: solved(c) | (c[0] >= budget), lambda c: (solved(c), c[0]))
