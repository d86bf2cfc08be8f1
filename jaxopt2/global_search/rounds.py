"""A sequence of solves that share one budget. Under `vmap`, each round is one batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxopt2.result import Result, Status
from jaxopt2.trees import select, zeros_like


class Rounds(NamedTuple):
  """The rounds so far. `best` carries the evaluations and iterations of all of them."""

  finished: jax.Array
  latest: Result
  best: Result
  notes: Any
  over: jax.Array


def run_rounds(
  solve: Callable[[Rounds, jax.Array], Result],
  shapes: Result,
  max_evaluations: int | jax.Array,
  per_round: int | jax.Array,
  review: Callable[[Rounds, Result], tuple[Any, Any]] = lambda rounds, result: (None, False),
  notes: Any = None,
) -> Rounds:
  """Runs rounds until one reaches the target, the budget is spent or `review` has seen enough.

  Args:
    solve: Runs one round, given the earlier ones and its budget.
    shapes: The shapes of its result.
    max_evaluations: The budget of all rounds together.
    per_round: The most that one round may take.
    review: From the earlier rounds and a new result, the next `notes` and whether to stop.
    notes: The first notes.
  """
  total, per_round = (jnp.asarray(n).astype(jnp.int32) for n in (max_evaluations, per_round))

  def next_round(rounds: Rounds) -> Rounds:
    old = rounds.best
    # Under vmap a finished trial is carried through the others' rounds, so make those short.
    result = solve(
      rounds, jnp.where(rounds.over, 1, jnp.minimum(per_round, total - old.evaluations))
    )
    notes, enough = review(rounds, result)
    best = select(is_best(rounds, result), result, old)._replace(
      evaluations=old.evaluations + result.evaluations,
      iterations=old.iterations + result.iterations,
    )
    enough |= (best.status == int(Status.TARGET_REACHED)) | (best.status == int(Status.UNBOUNDED))
    spent = ~enough & (best.evaluations >= total)
    best = best._replace(
      status=jnp.where(spent, int(Status.BUDGET_SPENT), best.status), success=best.success & ~spent
    )
    return Rounds(rounds.finished + 1, result, best, notes, enough | spent)

  nothing = zeros_like(shapes)
  first = Rounds(jnp.int32(0), nothing, nothing, notes, jnp.bool_(False))
  running = lambda rounds: ~rounds.over & (rounds.finished < jnp.maximum(total, 1))
  return lax.while_loop(running, next_round, first)


def is_best(rounds: Rounds, result: Result) -> jax.Array:
  return (rounds.finished == 0) | (result.value < rounds.best.value)
