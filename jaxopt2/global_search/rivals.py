"""The classical ways out of a local minimum, for a network of fixed size.

Each is one trial, to be put under `jax.jit(jax.vmap(...))`. It ends at the problem's target or when
`max_evaluations` (by default the problem's own) are spent, and returns the best point.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxopt2 import arguments
from jaxopt2.global_search.rounds import Rounds, run_rounds
from jaxopt2.methods.base import Method, Scalar, check_range, like
from jaxopt2.problems.base import Problem
from jaxopt2.result import Result, Status
from jaxopt2.solve import minimise
from jaxopt2.trees import select

Budget = int | jax.Array


def restart(
  problem: Problem,
  key: jax.Array,
  *,
  method: Method | None = None,
  max_evaluations: Budget | None = None,
  evaluations_per_round: Budget = 1_000,
) -> Result:
  """Minimises from one random start after another."""
  again = lambda key, best: problem.init(key)
  return _repeat(problem, key, again, method, max_evaluations, evaluations_per_round)


def perturb(
  problem: Problem,
  key: jax.Array,
  *,
  method: Method | None = None,
  max_evaluations: Budget | None = None,
  evaluations_per_round: Budget = 1_000,
  noise: Scalar = 1.0,
) -> Result:
  """Minimises, adds Gaussian `noise` to every parameter of the best point, and continues."""
  check_range("noise", noise, 0)

  def again(key: jax.Array, best: Any) -> Any:
    x, unravel = ravel_pytree(best)
    return unravel(x + like(noise, x) * jax.random.normal(key, x.shape, x.dtype))

  return _repeat(problem, key, again, method, max_evaluations, evaluations_per_round)


def _budget(problem: Problem, max_evaluations: Budget | None) -> Budget:
  budget = problem.max_evaluations if max_evaluations is None else max_evaluations
  arguments.check_goal(problem.target, budget)
  return budget


def _later(key: jax.Array, count: jax.Array) -> jax.Array:
  """A key for a later draw. Counting down avoids those that `problem.init` derives from `key`."""
  return jax.random.fold_in(key, ~count.astype(jnp.uint32))


def _repeat(
  problem: Problem,
  key: jax.Array,
  again: Callable[[jax.Array, Any], Any],
  method: Method | None,
  max_evaluations: Budget | None,
  per_round: Budget,
) -> Result:
  check_range("evaluations_per_round", per_round, 1, 2**31, closed="[")
  first = arguments.float_params(problem.init(key))

  def train(start: Any, budget: jax.Array) -> Result:
    return minimise(
      problem.loss, start, method=method, target=problem.target, max_evaluations=budget
    )

  def solve(rounds: Rounds, budget: jax.Array) -> Result:
    later = again(_later(key, rounds.finished), rounds.best.params)
    return train(select(rounds.finished == 0, first, arguments.float_params(later)), budget)

  shapes = jax.eval_shape(train, first, jnp.int32(1))
  return run_rounds(solve, shapes, _budget(problem, max_evaluations), per_round).best


class _Walk(NamedTuple):
  x: jax.Array
  value: jax.Array
  best: tuple[jax.Array, jax.Array]
  stride: jax.Array
  evaluations: jax.Array
  moves: jax.Array


_ACCEPTANCE = 0.25  # The share of moves that the stride is tuned to have accepted.


def anneal(
  problem: Problem,
  key: jax.Array,
  *,
  max_evaluations: Budget | None = None,
  temperature: Scalar = 1e-2,
  cooling: Scalar = 1e-2,
) -> Result:
  """Simulated annealing with Gaussian moves. Its evaluations are of the value alone.

  Args:
    problem: What to minimise.
    key: Draws the start and the moves.
    max_evaluations: The budget, over which the temperature falls geometrically.
    temperature: At the start, in the units of the loss.
    cooling: The last temperature as a fraction of the first.
  """
  check_range("temperature", temperature, 0)
  check_range("cooling", cooling, 0, 1, closed="]")
  budget = jnp.asarray(_budget(problem, max_evaluations)).astype(jnp.int32)
  start, unravel = ravel_pytree(arguments.float_params(problem.init(key)))
  target = -jnp.inf if problem.target is None else problem.target

  def loss(x: jax.Array) -> jax.Array:
    value = like(problem.loss(unravel(x)), x)
    return jnp.where(jnp.isfinite(value), value, jnp.inf)

  def move(walk: _Walk) -> _Walk:
    step_key, luck_key = jax.random.split(_later(key, walk.evaluations))
    x = walk.x + walk.stride * jax.random.normal(step_key, start.shape, start.dtype)
    value = loss(x)
    heat = like(temperature * cooling ** (walk.evaluations / budget), x)
    taken = value - walk.value < heat * jax.random.exponential(luck_key, (), x.dtype)  # Metropolis
    return _Walk(
      *select(taken, (x, value), (walk.x, walk.value)),
      best=select(value < walk.best[1], (x, value), walk.best),
      # On a plateau every move is taken; the cap keeps the walk from leaving for good.
      stride=jnp.minimum(
        walk.stride * jnp.exp(0.1 * (taken.astype(x.dtype) - _ACCEPTANCE)), widest
      ),
      evaluations=walk.evaluations + 1,
      moves=walk.moves + taken.astype(jnp.int32),
    )

  widest = jnp.maximum(jnp.sqrt(jnp.mean(start**2)), 1)
  first = start, loss(start)
  walk = _Walk(*first, first, widest, jnp.int32(1), jnp.int32(0))
  walk = lax.while_loop(lambda w: (w.evaluations < budget) & (w.best[1] > target), move, walk)
  x, value = walk.best
  success = value <= target
  status = jnp.where(success, int(Status.TARGET_REACHED), int(Status.BUDGET_SPENT))
  return Result(unravel(x), value, status.astype(jnp.int32), success, walk.evaluations, walk.moves)
