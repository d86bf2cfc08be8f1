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

from jaxopt2 import arguments, engines
from jaxopt2.bundles import bundle, unbundle
from jaxopt2.layout import Layout
from jaxopt2.line_searches.base import MAX_TRIES
from jaxopt2.methods.base import Method, Point, State
from jaxopt2.result import Status
from jaxopt2.trees import full_precision, norm, select, when, zeros_like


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


class _Search(NamedTuple):
  """One update in progress."""

  state: State
  here: Point  # Where it began.
  first_step: jax.Array  # The length of the first step tried.
  calls: jax.Array
  stale: jax.Array  # The next evaluation is of `here`.
  going: jax.Array  # It is of a trial.


def as_optax(method: Method, engine: str = "auto") -> optax.GradientTransformationExtraArgs:
  """Makes `method` an optimiser whose every `update` is one accepted step, run by `engine`.

  Call it as `update(grad, state, params, value=value, grad=grad, value_fn=loss, **keywords)`.
  Keywords that `value_fn` takes are passed on to it. The search needs the loss's true gradient, so
  an earlier member of a `chain` can only freeze parameters, by zeroing their updates.
  """
  arguments.check_method(method)
  engines.check_name(engine)
  if method.needs_curvature:
    raise ValueError("This method needs residuals, which optax cannot give. Call least_squares.")

  def init(params: Any) -> OptaxState:
    arguments.float_params(params)  # For its errors.
    shapes = _state_shapes(method, params)
    return OptaxState(
      count=jnp.int32(0),
      value=jnp.full((), jnp.inf, shapes.trial.dtype),
      grad=optax.tree.zeros_like(params),
      learning_rate=jnp.ones((), shapes.trial.dtype),
      status=jnp.int32(0),
      info=StepInfo(jnp.int32(0)),
      method_leaves=bundle(zeros_like(shapes)),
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
    loss = _with_keywords(value_fn, keywords)
    init, step, done, finish = _one_update(method, loss, updates, state, params, value, grad)
    # Outside `jit` every call may compile anew, and a kernel's code is never freed.
    eager = not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(params))
    with full_precision():
      if jax.sharding.get_abstract_mesh().empty:
        return engines.run(
          init, step, done, finish, "vmap" if eager and engine == "auto" else engine
        )
      # On a mesh the loss may be shared among devices, which only XLA can do.
      return finish(lax.while_loop(lambda search: ~done(search), step, init()))

  return optax.GradientTransformationExtraArgs(init, update)


def _one_update(
  method: Method,
  loss: Callable[[Any], jax.Array],
  updates: Any,
  before: OptaxState,
  params: Any,
  value: jax.Array,
  grad: Any,
) -> tuple[Callable[..., Any], ...]:
  """A loop for an engine, which evaluates trials until the method accepts one or gives up."""
  shapes, unravel = _state_shapes(method, params), ravel_pytree(params)[1]
  flat = lambda tree: ravel_pytree(tree)[0].astype(shapes.trial.dtype)

  def point_at(there: Any, value: jax.Array, grad: Any, free: jax.Array | None) -> Point:
    x = flat(there)
    point = Point(x, jnp.asarray(value, x.dtype), flat(grad), free, layout=Layout.of(params))
    return point.infinite_unless_finite()

  def resume(search: _Search) -> _Search:
    state = _resume(method, search.state, search.here, (before.count == 0) | (before.status != 0))
    going, first_step = _can_move(state), norm(state.trial - state.point.params)
    return search._replace(state=state, first_step=first_step, stale=jnp.bool_(False), going=going)

  def init() -> _Search:
    old = unbundle(before.method_leaves, shapes)
    here = point_at(params, value, grad, (flat(updates) != 0) | (flat(grad) == 0))
    # `value_and_grad_from_state` is stale once something else has moved the parameters.
    stale = (before.count > 0) & (jnp.any(here.params != old.point.params) | (before.status != 0))
    search = _Search(old, here, jnp.zeros_like(here.value), jnp.int32(0), stale, jnp.bool_(False))
    return when(~stale, resume, search)

  def step(search: _Search) -> _Search:
    here = search.here
    # Rounded as `apply_updates` will round it, so that the next call finds the same point.
    move = jnp.where(search.going, here.project(search.state.trial - here.params), 0)
    there = optax.apply_updates(unravel(here.params), unravel(move))
    point = point_at(there, *jax.value_and_grad(loss)(there), here.free)

    def advance(search: _Search) -> _Search:
      # A method takes any parameter that is not exactly where it asked to have met a bound.
      rounded = jnp.where(jnp.asarray(point.free), point.params, search.state.trial)
      state = method.update(search.state._replace(trial=rounded), point)
      return search._replace(state=state, going=~jnp.asarray(state.accepted) & _can_move(state))

    search = when(search.going, advance, search._replace(calls=search.calls + 1))
    return when(search.stale, lambda search: resume(search._replace(here=point)), search)

  def done(search: _Search) -> jax.Array:
    return ((search.calls > 0) & ~search.going) | (search.calls >= MAX_TRIES)

  def finish(search: _Search) -> tuple[Any, OptaxState]:
    new, here = search.state, search.here
    finite = jnp.isfinite(new.point.value)
    moved = new.accepted & finite
    point = select(moved, new.point, here)
    failure = jnp.where(finite, jnp.int32(int(Status.STALLED)), jnp.int32(int(Status.NON_FINITE)))
    move = point.params - here.params
    return unravel(move), OptaxState(
      count=optax.safe_increment(before.count),
      value=point.value,
      grad=unravel(point.grad),
      learning_rate=jnp.where(moved, norm(move) / search.first_step, 0),
      status=jnp.where(moved, 0, failure),
      info=StepInfo(search.calls),
      method_leaves=bundle(new),
    )

  return init, step, done, finish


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
  state = when(~fits | afresh, lambda state: method.init(state.point), shifted)
  return state._replace(accepted=False)


def _can_move(state: State) -> jax.Array:
  return (jnp.sum(jnp.abs(state.trial - state.point.params)) > 0) & (state.point.value < jnp.inf)


def _state_shapes(method: Method, params: Any) -> State:
  def first_state(params: Any) -> State:
    x = ravel_pytree(params)[0]
    return method.init(Point(x, x[0], x, x == x, layout=Layout.of(params)))

  return jax.eval_shape(first_state, params)
