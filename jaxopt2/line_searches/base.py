"""What a line search is, and how to run one alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxopt2.trees import select

MAX_TRIES = 100  # Evaluations in one search, whatever the rule.


class Sample(NamedTuple):
  """A point on the line. `value` is measured from that at step 0, and is +inf if not finite."""

  step: jax.Array
  value: jax.Array
  slope: jax.Array


class Search(NamedTuple):
  """A line search's state.

  Attributes:
    step: The step to evaluate next.
    keep: The sample just seen is the one to accept, unless a later one is kept.
    done: The search is over. If it kept no sample, it failed.
    memory: The rule's own state.
  """

  step: jax.Array
  keep: jax.Array | bool
  done: jax.Array | bool
  memory: Any = None


class LineSearch(NamedTuple):
  """A step rule.

  Attributes:
    init: From the (negative) slope at step 0, a suggested step and the longest step allowed.
    update: From a state and the sample at its `step`.
    descends: It keeps no sample above the start.
  """

  init: Callable[[jax.Array, jax.Array, jax.Array], Search]
  update: Callable[[Search, Sample], Search]
  descends: bool = False


def origin(slope: jax.Array) -> Sample:
  return Sample(jnp.zeros_like(slope), jnp.zeros_like(slope), slope)


def shorter_step(slope: jax.Array, failed: Sample) -> jax.Array:
  """The minimum of the parabola with `slope` at 0 through `failed`, held to [0.1, 0.5] of it."""
  predicted = slope * failed.step
  fraction = predicted / (2 * (predicted - failed.value))
  return failed.step * jnp.where(fraction > 0.1, jnp.minimum(fraction, 0.5), 0.1)


class LineResult(NamedTuple):
  """The accepted step with its value and slope; step 0 if `success` is False."""

  step: jax.Array
  value: jax.Array
  slope: jax.Array
  evaluations: jax.Array
  success: jax.Array


def search_line(
  rule: LineSearch,
  fun: Callable[[jax.Array], jax.Array],
  first_step: float | jax.Array = 1.0,
  max_step: float | jax.Array = jnp.inf,
) -> LineResult:
  """Runs `rule` on the scalar function `fun(step)`, from step 0 towards positive steps.

  `evaluations` includes the one at step 0. The search fails at once unless `fun` falls there.
  """
  first_step = jnp.asarray(first_step, jnp.result_type(first_step, float))
  evaluate = lambda step: jax.jvp(fun, (step,), (jnp.ones_like(step),))
  value_at_0, slope_at_0 = evaluate(jnp.zeros_like(first_step))

  def try_step(carry: tuple[Search, LineResult]) -> tuple[Search, LineResult]:
    search, result = carry
    step = search.step
    value, slope = evaluate(step)
    finite = jnp.isfinite(value) & jnp.isfinite(slope)
    search = rule.update(
      search, Sample(step, jnp.where(finite, value - value_at_0, jnp.inf), slope)
    )
    found = result._replace(step=step, value=value, slope=slope, success=jnp.bool_(True))
    result = select(search.keep & finite, found, result)
    return search, result._replace(evaluations=result.evaluations + 1)

  search = rule.init(slope_at_0, first_step, jnp.asarray(max_step, first_step.dtype))
  search = search._replace(done=~((slope_at_0 < 0) & jnp.isfinite(value_at_0)))
  result = LineResult(0 * first_step, value_at_0, slope_at_0, jnp.int32(1), jnp.bool_(False))
  running = lambda carry: ~carry[0].done & (carry[1].evaluations <= MAX_TRIES)
  return lax.while_loop(running, try_step, (search, result))[1]
