"""Other libraries' solvers, stopped at our target and budget. Each gives (value, evaluations)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
import optimistix
from jax import lax

from jaxopt2 import Problem

Solve = Callable[[Any], tuple[jax.Array, jax.Array]]


def with_optimistix(kind: type, problem: Problem, budget: int) -> Solve:
  class UntilTarget(kind):
    def terminate(self, fn: Any, y: Any, args: Any, options: Any, state: Any, tags: Any) -> Any:
      stop, result = super().terminate(fn, y, args, options, state, tags)
      return stop | ((state.f_info.f <= problem.target) & ~state.first_step), result

  solver, loss = UntilTarget(rtol=1e-8, atol=1e-8), lambda params, _: problem.loss(params)

  def solve(start: Any) -> tuple[jax.Array, jax.Array]:
    solution: Any = optimistix.minimise(loss, solver, start, max_steps=budget, throw=False)
    return solution.state.f_info.f, solution.stats["num_steps"]

  return solve


def with_optax(optimiser: Any, problem: Problem, budget: int) -> Solve:
  """The loop from optax's L-BFGS example."""
  value_and_grad, get = optax.value_and_grad_from_state(problem.loss), optax.tree.get

  def step(carry: Any) -> Any:
    params, state, count = carry
    value, grad = value_and_grad(params, state=state)
    updates, state = optimiser.update(
      grad, state, params, value=value, grad=grad, value_fn=problem.loss
    )
    searched = jnp.maximum(get(state, "num_linesearch_steps"), 1).astype(jnp.int32)
    return optax.apply_updates(params, updates), state, count + searched

  def running(carry: Any) -> jax.Array:
    _, state, count = carry
    alive = (get(state, "value") > problem.target) & (optax.tree.norm(get(state, "grad")) > 1e-6)
    return (count == 0) | (alive & (count < budget))

  def solve(start: Any) -> tuple[jax.Array, jax.Array]:
    _, state, count = lax.while_loop(running, step, (start, optimiser.init(start), jnp.int32(0)))
    return get(state, "value"), count

  return solve


def minimisers(problem: Problem, size: int, budget: int) -> dict[str, Solve]:
  peers: dict[str, type] = {"optimistix BFGS": optimistix.BFGS} if size <= 1000 else {}
  peers |= {"optimistix L-BFGS": optimistix.LBFGS} if size > 50 else {}
  solves = {name: with_optimistix(kind, problem, budget) for name, kind in peers.items()}
  return solves | {"optax L-BFGS": with_optax(optax.lbfgs(), problem, budget)}


def fit_with_optimistix(residuals: Callable[..., Any], bounds: Any, normal: bool) -> Solve:
  """Levenberg-Marquardt by QR or by the normal equations. It has no bounds, so they are clipped."""
  import lineax

  clipped = residuals if bounds is None else lambda p, data: residuals(jnp.clip(p, *bounds), data)
  linear = lineax.Normal(lineax.Cholesky()) if normal else lineax.QR()

  def solve(fit: Any) -> tuple[jax.Array, jax.Array]:
    start, data = fit
    tolerance = float(jnp.finfo(start.dtype).eps) ** 0.5
    solver: Any = optimistix.LevenbergMarquardt(tolerance, tolerance, linear_solver=linear)
    solution: Any = optimistix.least_squares(
      clipped, solver, start, data, max_steps=100, throw=False
    )
    return jnp.sum(clipped(solution.value, data) ** 2) / 2, solution.stats["num_steps"]

  return solve
