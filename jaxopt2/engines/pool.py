"""The engines in pure JAX, for any objective on any backend."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxopt2.engines.loop import Arrays, Batch, Loop

_STEPS_BETWEEN_REFILLS = 8


def run_vmapped(loop: Loop, batch: Batch, operands: Arrays) -> list[jax.Array]:
  """JAX's own batching: every trial runs until the slowest ends."""
  run: Any = loop.run_one
  for axis in reversed(range(len(batch.shape))):
    run = jax.vmap(run, tuple(0 if axis in axes else None for axes in batch.axes))
  return run(*operands)


def run_pool(loop: Loop, batch: Batch, operands: Arrays, lanes: int) -> list[jax.Array]:
  """Runs `lanes` trials at a time; a lane whose trial ends takes the next."""
  if lanes >= batch.size:
    return run_vmapped(loop, batch, operands)
  flat = batch.flatten(operands)
  if lanes == 1:  # Unbatched, a `cond` runs one branch only.
    one = lambda trial: loop.run_one(*batch.take(flat, trial))
    return batch.unflatten(lax.map(one, jnp.arange(batch.size, dtype=jnp.int32)))

  axes = [0 if mapped else None for mapped in batch.axes]
  init = jax.vmap(loop.init.__call__, (axes,), axis_size=lanes)
  step, done, finish = (
    jax.vmap(f.__call__, (axes, 0)) for f in (loop.step, loop.done, loop.finish)
  )
  is_read = _read_at_the_end(loop)
  where = lambda mask, a, b: jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b)

  def work_and_refill(carry: Any) -> Any:
    state, trials, next_trial, outputs = carry
    own = batch.take(flat, trials)

    def advance(_: jax.Array, state: Arrays) -> Arrays:
      # A finished lane needs to keep only what its result is made from.
      ended = done(own, state)[0]
      pairs = zip(state, step(own, state), is_read, strict=True)
      return [where(ended, old, new) if read else new for old, new, read in pairs]

    state = lax.fori_loop(0, _STEPS_BETWEEN_REFILLS, advance, state)
    ended = done(own, state)[0]
    rows = jnp.where(ended, trials, batch.size)
    results = zip(outputs, finish(own, state), strict=True)
    outputs = [output.at[rows].set(result, mode="drop") for output, result in results]
    following = next_trial + jnp.cumsum(ended, dtype=jnp.int32) - 1
    trials = jnp.where(ended, jnp.minimum(following, batch.size), trials)
    fresh = zip(init(batch.take(flat, trials)), state, strict=True)
    state = [where(ended, new, old) for new, old in fresh]
    return state, trials, jnp.minimum(following[-1] + 1, batch.size), outputs

  trials = jnp.arange(lanes, dtype=jnp.int32)
  outputs = [jnp.zeros((batch.size, *y.shape), y.dtype) for y in loop.outputs]
  carry = (init(batch.take(flat, trials)), trials, jnp.int32(lanes), outputs)
  carry = lax.while_loop(lambda carry: jnp.any(carry[1] < batch.size), work_and_refill, carry)
  return batch.unflatten(carry[3])


def _read_at_the_end(loop: Loop) -> list[bool]:
  """For each array of the state, whether `done` or `finish` reads it."""
  read = [False] * len(loop.state)
  for jaxpr, uses in (loop.done, loop.finish):
    used = {id(v) for eqn in jaxpr.eqns for v in eqn.invars} | {id(v) for v in jaxpr.outvars}
    read = [r or id(v) in used for r, v in zip(read, jaxpr.invars[len(uses) :], strict=True)]
  return read
