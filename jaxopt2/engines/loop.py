"""A trial as engines see it: four pure programs over flat lists of arrays."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from jaxopt2.staging import shape_of, stage

Arrays = Sequence[jax.Array]


class Part(NamedTuple):
  """One program. It takes the operands numbered in `uses`, then (except `init`) the state."""

  jaxpr: core.Jaxpr
  uses: tuple[int, ...]

  def __call__(self, operands: Arrays, state: Arrays = ()) -> list[jax.Array]:
    return jax.core.eval_jaxpr(self.jaxpr, (), *[operands[i] for i in self.uses], *state)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Loop:
  """`state = init()`, then `state = step(state)` until `done(state)`, then `finish(state)`.

  The state from `init` must not be done. Operands are the arrays that the four closed over.
  """

  init: Part
  step: Part
  done: Part
  finish: Part
  operands: tuple[jax.ShapeDtypeStruct, ...]

  @property
  def state(self) -> list[jax.ShapeDtypeStruct]:
    return [shape_of(v.aval) for v in self.init.jaxpr.outvars]

  @property
  def outputs(self) -> list[jax.ShapeDtypeStruct]:
    return [shape_of(v.aval) for v in self.finish.jaxpr.outvars]

  def run_one(self, *operands: jax.Array) -> list[jax.Array]:
    running = lambda state: ~self.done(operands, state)[0]
    state = lax.while_loop(running, lambda state: self.step(operands, state), self.init(operands))
    return self.finish(operands, state)


def trace_loop(
  init: Callable[[], Any],
  step: Callable[[Any], Any],
  done: Callable[[Any], jax.Array],
  finish: Callable[[Any], Any],
) -> tuple[Loop, list[jax.Array], Any]:
  """Returns the loop, its operands and the structure of its output."""
  operands: list[Any] = []

  def part(function: Callable[..., Any], *state: Any) -> tuple[Part, Any]:
    staged, captured = stage(function, *state)
    for value in captured:
      if not any(value is known for known in operands):
        operands.append(value)
    numbers = {id(known): i for i, known in enumerate(operands)}
    return Part(staged.jaxpr, tuple(numbers[id(value)] for value in captured)), staged.out_shapes

  first, state = part(init)
  middle, next_state = part(step, state)
  if jax.tree.flatten(state) != jax.tree.flatten(next_state):
    raise TypeError(f"A step must keep the state's types, but turned {state} into {next_state}.")
  test, _ = part(done, state)
  last, outputs = part(finish, state)
  arrays = [jnp.asarray(value) for value in operands]
  loop = Loop(first, middle, test, last, tuple(map(shape_of, arrays)))
  return loop, arrays, jax.tree.structure(outputs)


@dataclasses.dataclass(frozen=True)
class Batch:
  """How trials are laid out after nested `vmap`s.

  Attributes:
    shape: The size of each `vmap`, outermost first.
    axes: For each operand, the `vmap`s that map it. It has a leading axis for each, so data shared
      between trials is never copied.
  """

  shape: tuple[int, ...]
  axes: tuple[tuple[int, ...], ...]

  @property
  def size(self) -> int:
    return math.prod(self.shape)

  def flatten(self, operands: Arrays) -> list[jax.Array]:
    """Gives each mapped operand a single leading axis, of rows."""
    return [
      x.reshape(math.prod(x.shape[: len(axes)]), *x.shape[len(axes) :]) if axes else x
      for x, axes in zip(operands, self.axes, strict=True)
    ]

  def row(self, axes: tuple[int, ...], trial: Any) -> Any:
    """The row of a flattened operand that belongs to a trial, given as any kind of integer."""
    if len(axes) == len(self.shape):
      return trial
    row = trial * 0
    for axis in axes:
      position = trial // math.prod(self.shape[axis + 1 :]) % self.shape[axis]
      row = row * self.shape[axis] + position
    return row

  def take(self, flat_operands: Arrays, trial: jax.Array) -> list[jax.Array]:
    """The operands of one trial, or of a vector of trials."""
    return [
      x.at[self.row(axes, trial)].get(mode="clip") if axes else x
      for x, axes in zip(flat_operands, self.axes, strict=True)
    ]

  def unflatten(self, outputs: Arrays) -> list[jax.Array]:
    return [y.reshape(self.shape + y.shape[1:]) for y in outputs]
