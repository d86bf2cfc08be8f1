"""One method, then another."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt2.arguments import MAX_EVALUATIONS, check_method
from jaxopt2.methods.base import Method, Point, Scalar, State, check_range, factory, like, rise
from jaxopt2.trees import select, when, zeros_like


class _Stages(NamedTuple):
  first: Any  # Each method's own memory.
  second: Any
  best: Point  # Of the first method's points.
  evaluations: jax.Array
  handed_over: jax.Array


@factory
def sequence(
  first: Method, second: Method, after: int | jax.Array = 1000, below: Scalar | None = None
) -> Method:
  """Runs `first`, then `second` from the best point that `first` found.

  `second` also takes over as soon as `first` diverges or stalls. Nest calls for more stages.

  Args:
    first: The method to begin with, such as `from_optax(optax.adam(1e-3))`.
    second: The method to finish with, such as `bfgs()`.
    after: Hand over after this many evaluations.
    below: Or earlier, once the value is at most this.
  """
  check_method(first)
  check_method(second)
  check_range("after", after, 1, MAX_EVALUATIONS, closed="[]")
  check_range("below", below, -np.inf)

  def blank(method: Method, point: Point) -> Any:
    return zeros_like(jax.eval_shape(method.init, point).memory)

  def as_second(state: State, stages: _Stages) -> State:
    return state._replace(memory=stages._replace(second=state.memory, handed_over=jnp.bool_(True)))

  def as_first(state: State, stages: _Stages) -> State:
    better = state.accepted & (rise(stages.best, state.point) <= 0)
    best = select(better, state.point, stages.best)
    stages = stages._replace(first=state.memory, best=best, evaluations=stages.evaluations + 1)
    over = (stages.evaluations >= jnp.asarray(after, jnp.int32)) | (state.point.value == jnp.inf)
    if below is not None:
      over |= best.value <= like(below, best.value)
    hand_over = lambda state: as_second(second.init(state.memory.best), state.memory)
    return when(over, hand_over, state._replace(memory=stages))

  def init(point: Point) -> State:
    stages = _Stages(None, blank(second, point), point, jnp.int32(0), jnp.bool_(False))
    return as_first(first.init(point), stages)

  def update(state: State, point: Point) -> State:
    def by_first(state: State) -> State:
      return as_first(first.update(state._replace(memory=state.memory.first), point), state.memory)

    def by_second(state: State) -> State:
      stages = state.memory
      return as_second(second.update(state._replace(memory=stages.second), point), stages)

    late = state.memory.handed_over
    return when(~late, by_first, when(late, by_second, state))

  def fallback(point: Point) -> State:
    stages = _Stages(blank(first, point), None, point, jnp.int32(0), jnp.bool_(True))
    return as_second((second.fallback or second.init)(point), stages)

  return Method(init, update, first.needs_curvature or second.needs_curvature, fallback=fallback)
