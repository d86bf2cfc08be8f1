"""The skeleton of most methods: a direction rule times a step rule."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopt2.line_searches.base import MAX_TRIES, LineSearch, Sample, Search
from jaxopt2.methods.base import Method, Point, Scalar, State, check_range, like, rise
from jaxopt2.trees import norm, select, when

_FIRST_STEP = 0.5  # As a fraction of the start's length.
_STRETCH = 1.1
_BOLDNESS = 10  # Quasi-Newton updates soon mend too large an inverse curvature, but not too small.
_OPTIMISM = 4


class Step(NamedTuple):
  """An accepted step, as a direction rule sees it. With bounds, held parameters are zeroed.

  Attributes:
    s: The change in the parameters.
    y: The change in the gradient.
    grad: The new gradient.
    old_grad: The previous gradient.
    direction: The direction just followed.
    length: The step along it: `s = length * direction`, unless a bound was in the way.
    rise: The change in the value.
    planned: For a rule that `uses_plan`, its own direction for `old_grad`. None with bounds, and
      in float32.
  """

  s: jax.Array
  y: jax.Array
  grad: jax.Array
  old_grad: jax.Array
  direction: jax.Array
  length: jax.Array
  rise: jax.Array
  planned: jax.Array | None = None


Update = Callable[[Any, Step], tuple[jax.Array, Any]]


class Direction(NamedTuple):
  """A direction rule. Both functions return `(direction, memory)`.

  Attributes:
    init: From the gradient and `scale`, a guess at the inverse curvature in the problem's units.
    update: From the memory and the `Step` just taken.
    newton_like: Whether a direction's own length is the best first step to try.
    optimism: That step is shortened if it promises over this many times the last step's gain.
      Less saves evaluations, but jams some rules at a kink. It applies in float64 only.
  """

  init: Callable[[jax.Array, jax.Array], tuple[jax.Array, Any]]
  update: Update
  newton_like: bool = False
  optimism: float = _OPTIMISM


def uses_plan(update: Update) -> Update:
  """Asks for `Step.planned`. A wrapper, which may alter the step or the direction, gets none."""
  update.uses_plan = True  # type: ignore[attr-defined]
  return update


class Line(NamedTuple):
  """The memory of a `descent` method."""

  direction: jax.Array
  rule: Any  # The direction rule's memory.
  search: Search
  candidate: Point  # The sample that the search has kept.
  kept: Sample  # Its place on the line; step 0 while there is none.
  slope: jax.Array  # At step 0.
  tries: jax.Array
  age: jax.Array  # Steps since the direction rule was reset.
  reach: jax.Array  # The start's length: the unit of distance near the origin.
  reset_radius: jax.Array  # The parameters' length at the last reset.
  stretch: jax.Array  # Widens `max_step` while it keeps cutting steps short.
  longest: jax.Array
  last_rise: jax.Array


def descent(
  rule: Direction,
  line_search: LineSearch,
  reset_every: Scalar | None = None,
  reset_growth: Scalar | None = None,
  max_step: Scalar | None = None,
) -> Method:
  """Follows `rule`'s directions as far as `line_search` says.

  A direction that does not lead downhill resets the rule.

  Args:
    rule: The direction rule.
    line_search: The step rule.
    reset_every: Also reset the rule after this many times n steps, for n parameters.
    reset_growth: Also reset it once the parameter vector is this many times as long as at the last
      reset. Curvature learnt at small weights drives a network's units into saturation.
    max_step: The longest step, as a fraction of the length of the parameter vector.
  """
  if not isinstance(line_search, LineSearch):
    raise TypeError(f"line_search must be a rule such as brent(); got {line_search!r}.")
  check_range("reset_every", reset_every, 0, closed="]")
  check_range("reset_growth", reset_growth, 1, closed="]")
  check_range("max_step", max_step, 0, closed="]")

  def reset(point: Point, radius: jax.Array) -> tuple[jax.Array, Any]:
    grad = point.project(point.grad)
    return rule.init(grad, _BOLDNESS * radius / norm(grad))

  def aim(line: Line, suggested: jax.Array, radius: jax.Array) -> Line:
    """Starts the search along `line.direction`."""
    longest = like(jnp.inf, suggested)
    if max_step is not None:
      longest = like(max_step, radius) * line.stretch * radius / norm(line.direction)
    search = line_search.init(line.slope, suggested, longest)
    zero = jnp.zeros_like(suggested)
    return line._replace(
      search=search, kept=Sample(zero, zero, zero), tries=jnp.int32(0), longest=longest
    )

  def init(point: Point) -> State:
    length = norm(point.params)
    reach = jnp.where(length > 0, length, 1)
    direction, memory = reset(point, reach)
    unset: Any = None
    one, slope, age = jnp.ones_like(reach), point.grad @ direction, jnp.int32(0)
    lengths = reach, reach, one, one
    line = Line(direction, memory, unset, point, unset, slope, unset, age, *lengths, 0 * one)
    line = aim(line, _FIRST_STEP * reach / norm(direction), reach)
    return State(point.params + line.search.step * direction, point, True, line)

  def turn(old: Point, line: Line) -> Line:
    """Accepts the candidate and picks the next direction."""
    new, kept = line.candidate, line.kept
    s, y = new.params - old.params, new.grad - old.grad
    vectors = map(new.project, (s, y, new.grad, old.grad, line.direction))
    thrifty = s.dtype == jnp.float64  # In float32, both savings would cost accuracy.
    as_planned = thrifty and new.free is None and hasattr(rule.update, "uses_plan")
    step = Step._make((*vectors, kept.step, kept.value, line.direction if as_planned else None))
    direction, memory = rule.update(line.rule, step)
    direction = new.project(direction)
    slope, age = new.grad @ direction, line.age + 1
    usable = (slope < 0) & (slope > -jnp.inf)
    radius = jnp.maximum(norm(new.params), line.reach)
    if reset_every is not None:
      usable &= age.astype(slope.dtype) < like(reset_every, slope) * s.size
    if reset_growth is not None:
      usable &= radius < like(reset_growth, slope) * line.reset_radius

    def as_before(turned: Line) -> jax.Array:
      """The step that repeats the last one's first-order gain, but at most ten times as far."""
      farthest = 10 * norm(s) / norm(turned.direction)
      return jnp.minimum(kept.step * (line.slope / turned.slope), farthest)

    def afresh(onward: tuple[Line, jax.Array]) -> tuple[Line, jax.Array]:
      direction, memory = reset(new, radius)
      fresh = onward[0]._replace(age=jnp.int32(0), reset_radius=radius)
      fresh = fresh._replace(direction=direction, rule=memory, slope=new.grad @ direction)
      return fresh, as_before(fresh)

    onward = line._replace(direction=direction, rule=memory, slope=slope, age=age)
    expected = (rule.optimism if thrifty else _OPTIMISM) * jnp.abs(kept.value / slope)
    suggested = jnp.minimum(1, expected) if rule.newton_like else as_before(onward)
    turned, suggested = when(~usable, afresh, (onward, suggested))
    stretch = jnp.where(kept.step >= line.longest, _STRETCH * line.stretch, 1)
    return aim(turned._replace(stretch=stretch, last_rise=kept.value), suggested, radius)

  def update(state: State, point: Point) -> State:
    line, origin = state.memory, state.point
    moving = line.direction
    if point.free is not None:  # The path bends where the driver has clipped it to the bounds.
      moving = jnp.where(point.params == state.trial, moving, 0)
    sample = Sample(line.search.step, rise(origin, point), point.grad @ moving)
    search = line_search.update(line.search, sample)
    candidate, kept = select(search.keep, (point, sample), (line.candidate, line.kept))
    line = line._replace(search=search, candidate=candidate, kept=kept, tries=line.tries + 1)
    done = search.done | (line.tries >= MAX_TRIES)
    accepted = done & (kept.step > 0)
    origin, line = when(accepted, lambda old: (old[1].candidate, turn(*old)), (origin, line))
    step = jnp.where(done & ~accepted, 0, line.search.step)
    return State(origin.params + step * line.direction, origin, accepted, line)

  last_rise = (lambda state: state.memory.last_rise) if line_search.descends else None
  return Method(init, update, last_rise=last_rise)
