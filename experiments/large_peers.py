"""Other libraries' minimisers, each run on one problem until a target, a budget or a time limit."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.optimize
from jax import lax

Loss = Callable[[jax.Array], jax.Array]
_STRIDE = 50  # Evaluations between two looks at the clock.


class Progress(NamedTuple):
  value: Any
  evaluations: Any
  state: Any


class Run(NamedTuple):
  """Compilation is never counted."""

  seconds: float
  evaluations: int
  value: float


class Limits(NamedTuple):
  target: float
  evaluations: int
  seconds: float


def _iterate(step: Callable[[Progress], Progress], state: Any, limits: Limits) -> Run:
  def stride(progress: Progress) -> Progress:
    end = jnp.minimum(progress.evaluations + _STRIDE, limits.evaluations)
    return lax.while_loop(
      lambda p: (p.value > limits.target) & (p.evaluations < end), step, progress
    )

  # Distinct buffers, so that they can be donated and a stride copies nothing.
  progress = jax.tree.map(jnp.array, Progress(np.float64(np.inf), np.int32(0), state))
  compiled = jax.jit(stride, donate_argnums=0).lower(progress).compile()
  run, begun = Run(0.0, 0, np.inf), time.perf_counter()
  while (
    run.value > limits.target
    and run.evaluations < limits.evaluations
    and run.seconds < limits.seconds
  ):
    progress = jax.block_until_ready(compiled(progress))
    run = Run(time.perf_counter() - begun, int(progress.evaluations), float(progress.value))
  return run


def through_optax(optimiser: Any, loss: Loss, start: jax.Array, limits: Limits) -> Run:
  """The loop that optax documents for its L-BFGS."""
  value_and_grad = optax.value_and_grad_from_state(loss)

  def step(progress: Progress) -> Progress:
    x, state = progress.state
    value, grad = value_and_grad(x, state=state)
    updates, state = optimiser.update(grad, state, x, value=value, grad=grad, value_fn=loss)
    spent = optax.tree.get(state, "num_linesearch_steps") + (progress.evaluations == 0)
    evaluations = progress.evaluations + jnp.maximum(spent, 1).astype(jnp.int32)
    return Progress(optax.tree.get(state, "value").astype(float), evaluations, (x + updates, state))

  return _iterate(step, (start, optimiser.init(start)), limits)


def optimistix_bfgs(loss: Loss, start: jax.Array, limits: Limits) -> Run:
  import equinox
  import optimistix

  solver: Any = optimistix.BFGS(rtol=0, atol=0)
  problem: Any = {
    "fn": lambda x, _: (loss(x), None),
    "args": None,
    "options": {},
    "tags": frozenset(),
  }
  state = solver.init(y=start, f_struct=jax.eval_shape(loss, start), aux_struct=None, **problem)
  arrays, static = equinox.partition(state, equinox.is_array)

  def step(progress: Progress) -> Progress:
    x, arrays = progress.state
    x, state, _ = solver.step(y=x, state=equinox.combine(arrays, static), **problem)
    arrays = equinox.filter(state, equinox.is_array)
    return Progress(state.f_info.f, progress.evaluations + 1, (x, arrays))

  return _iterate(step, (start, arrays), limits)


def scipy_bfgs(loss: Loss, start: jax.Array, limits: Limits) -> Run:
  compiled = jax.jit(jax.value_and_grad(loss)).lower(start).compile()
  begun = time.perf_counter()

  def stop_in_time(intermediate_result: Any) -> None:
    if intermediate_result.fun <= limits.target or time.perf_counter() - begun > limits.seconds:
      raise StopIteration

  result = scipy.optimize.minimize(
    lambda x: jax.device_get(compiled(x)),
    np.asarray(start),
    jac=True,
    method="BFGS",
    callback=stop_in_time,
    options={"gtol": 0, "maxiter": limits.evaluations},
  )
  return Run(time.perf_counter() - begun, result.nfev, result.fun)
