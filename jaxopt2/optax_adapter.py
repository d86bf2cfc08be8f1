"""A method as an optax optimiser that stands in for `optax.lbfgs`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxopt2 import arguments
from jaxopt2.layout import Layout
from jaxopt2.line_searches.base import MAX_TRIES
from jaxopt2.methods.base import Method, Point, State
from jaxopt2.result import Status
from jaxopt2.trees import full_precision, norm, select, zeros_like


class StepInfo(NamedTuple):
  num_linesearch_steps: jax.Array


class OptaxState(NamedTuple):
  """The state of `as_optax`. Read it with `optax.tree.get`.

  Attributes:
    count: Updates so far.
    value: The loss after the last update; +inf before the first.
    grad: Its gradient.
    learning_rate: The last step's length over that of the first step tried for it.
    status: 0 after a step. After a zero update, `Status.STALLED` if no lower point was found, as
      at a minimum, or `Status.NON_FINITE`.
    info: How many times the last update called `value_fn`.
    method_leaves: The method's own state, flat, because `optax.tree.get` would find a second
      `value` and `grad` in it.
  """

  count: jax.Array  # type: ignore[assignment]
  value: jax.Array
  grad: Any
  learning_rate: jax.Array
  status: jax.Array
  info: StepInfo
  method_leaves: list[jax.Array]


def as_optax(method: Method) -> optax.GradientTransformationExtraArgs:
  """Makes `method` an optimiser whose every `update` is one accepted step.

  Call it as `update(grad, state, params, value=value, grad=grad, value_fn=loss, **keywords)`.
  Keywords that `value_fn` takes are passed on to it. The search needs the loss's true gradient, so
  an earlier member of a `chain` can only freeze parameters, by zeroing their updates.
  """
  arguments.check_method(method)
  if method.needs_curvature:
    raise ValueError("This method needs residuals, which optax cannot give. Call least_squares.")

  def state_shapes(params: Any) -> State:
    x = ravel_pytree(params)[0]
    return jax.eval_shape(method.init, Point(x, x[0], x, x == x, layout=Layout.of(params)))

  def init(params: Any) -> OptaxState:
    arguments.float_params(params)  # For its errors.
    shapes, zero = state_shapes(params), jnp.int32(0)
    return OptaxState(
      count=zero,
      value=jnp.full((), jnp.inf, shapes.trial.dtype),
      grad=optax.tree.zeros_like(params),
      learning_rate=jnp.ones((), shapes.trial.dtype),
      status=zero,
      info=StepInfo(zero),
      method_leaves=jax.tree.leaves(zeros_like(shapes)),
    )

  def update(
    updates: Any,
    state: OptaxState,
    params: Any,
    *,
    value: jax.Array,
    grad: Any,
    value_fn: Callable[..., jax.Array],
    **keywords: Any,
  ) -> tuple[Any, OptaxState]:
    if params is None:
      raise ValueError("as_optax needs the parameters: call update(updates, state, params, ...).")
    (x, unravel), loss = ravel_pytree(params), _with_keywords(value_fn, keywords)
    flat = lambda tree: ravel_pytree(tree)[0].astype(x.dtype)
    free = (flat(updates) != 0) | (flat(grad) == 0)

    def point_at(x: jax.Array, value: jax.Array, grad: jax.Array) -> Point:
      finite = jnp.isfinite(value) & jnp.all(jnp.isfinite(grad) & jnp.isfinite(x))
      value = jnp.where(finite, jnp.asarray(value, x.dtype), jnp.inf)
      return Point(x, value, grad, free, layout=Layout.of(params))

    @jax.jit
    def evaluate(trial: jax.Array) -> Point:
      # Rounded as `apply_updates` will round it, so that the next call finds the same point.
      there = optax.apply_updates(params, unravel(jnp.where(free, trial - x, 0)))
      value, grad = jax.value_and_grad(loss)(there)
      return point_at(flat(there), value, flat(grad))

    old = jax.tree.unflatten(jax.tree.structure(state_shapes(params)), state.method_leaves)
    with full_precision():
      # `value_and_grad_from_state` is stale once something else has moved the parameters.
      stale = (state.count > 0) & (jnp.any(x != old.point.params) | (state.status != 0))
      here = lax.cond(stale, lambda: evaluate(x), lambda: point_at(x, value, flat(grad)))
      start = _resume(method, old, here, (state.count == 0) | (state.status != 0))
      new, tries = _step(method, start, evaluate)

    finite = jnp.isfinite(new.point.value)
    moved = new.accepted & finite
    point = select(moved, new.point, here)
    failure = jnp.where(finite, jnp.int32(int(Status.STALLED)), jnp.int32(int(Status.NON_FINITE)))
    step = point.params - x
    return unravel(step), OptaxState(
      count=optax.safe_increment(state.count),
      value=point.value,
      grad=unravel(point.grad),
      learning_rate=jnp.where(moved, norm(step) / norm(start.trial - x), 0),
      status=jnp.where(moved, 0, failure),
      info=StepInfo(tries + stale.astype(jnp.int32)),
      method_leaves=jax.tree.leaves(new),
    )

  return optax.GradientTransformationExtraArgs(init, update)


def _with_keywords(value_fn: Callable[..., Any], keywords: dict[str, Any]) -> Callable[..., Any]:
  """Binds the keywords that `value_fn` takes. The others are meant for the rest of a chain."""
  if not keywords:
    return value_fn
  named = inspect.signature(value_fn).parameters
  takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values())
  return functools.partial(
    value_fn, **{k: v for k, v in keywords.items() if takes_any or k in named}
  )


def _resume(method: Method, old: State, here: Point, afresh: jax.Array) -> State:
  """Goes on from `here`, which a new batch or a projection may have made differ from `old.point`.

  The method keeps what it has learnt, unless the step it had planned no longer fits the gradient.
  """
  planned = old.trial - old.point.params
  expected, found = old.point.grad @ planned, here.project(here.grad) @ planned
  fits = jnp.abs(found - expected) <= jnp.abs(expected) / 2
  shifted = old._replace(trial=old.trial + (here.params - old.point.params), point=here)
  return lax.cond(fits & ~afresh, lambda: shifted, lambda: method.init(here))


def _step(
  method: Method, start: State, evaluate: Callable[[jax.Array], Point]
) -> tuple[State, jax.Array]:
  """Evaluates trials until the method accepts one or gives up. Also returns their number."""

  def searching(carry: tuple[State, jax.Array]) -> jax.Array:
    state, tries = carry
    distance = jnp.max(jnp.abs(state.trial - state.point.params))
    going = (distance > 0) & jnp.isfinite(state.point.value)
    return ~jnp.asarray(state.accepted) & going & (tries < MAX_TRIES)

  def try_trial(carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
    state, tries = carry
    point = evaluate(state.trial)
    # A method takes any parameter that is not exactly where it asked to have met a bound.
    rounded = jnp.where(jnp.asarray(point.free), point.params, state.trial)
    return method.update(state._replace(trial=rounded), point), tries + 1

  return lax.while_loop(searching, try_trial, (start._replace(accepted=False), jnp.int32(0)))
