"""What a solve returns."""

import enum
from typing import Any, NamedTuple

import jax


class Status(enum.IntEnum):
  """Why a trial ended. `Status(int(result.status)).advice` says what to do about it."""

  TARGET_REACHED = 1
  CONVERGED = 2
  STALLED = 3
  BUDGET_SPENT = 4
  NON_FINITE = 5
  UNBOUNDED = 6

  @property
  def advice(self) -> str:
    return _ADVICE[self]


_ADVICE = {
  Status.TARGET_REACHED: "The value reached the target; lower the target to go further.",
  Status.CONVERGED: (
    "This is a local minimum to working precision; if its value is too high, try other starts."
  ),
  Status.STALLED: (
    "Progress stopped at a point not shown to be a minimum; try another start or method, use "
    "float64, or check that the function is smooth and its gradient right."
  ),
  Status.BUDGET_SPENT: "The evaluations ran out; raise max_evaluations or use a faster method.",
  Status.NON_FINITE: (
    "The function or its gradient was NaN or infinite where the method could not back off; "
    "check the start and the bounds, or lower the learning rate."
  ),
  Status.UNBOUNDED: "The value keeps falling as the parameters grow; check signs, or add bounds.",
}


class Result(NamedTuple):
  """The outcome of one trial, or of a batch under `jax.vmap`. A pytree of arrays.

  Attributes:
    params: The best finite accepted point. Of two points that tie within rounding, the later.
    value: The objective at `params`.
    status: A `Status`, as an integer.
    success: With a target, that it was reached; without, that `status` is `CONVERGED`.
    evaluations: Calls of the objective. Each gives the value and the gradient.
    iterations: Accepted steps.
    aux: The objective's second output at `params`, with `has_aux=True`.
    history: The best value after each of the evaluation counts asked for with `history=`.
    reached_at: Evaluations taken to reach each value in `milestones=`; 0 for never.
  """

  params: Any
  value: jax.Array
  status: jax.Array
  success: jax.Array
  evaluations: jax.Array
  iterations: jax.Array
  aux: Any = None
  history: jax.Array | None = None
  reached_at: jax.Array | None = None
