"""`minimise`, the entry point."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxopt2 import arguments, driver, engines, implicit, reporting
from jaxopt2.layout import Layout
from jaxopt2.methods.base import Method, Point, Scalar
from jaxopt2.methods.default import default_method
from jaxopt2.result import Result
from jaxopt2.staging import Staged, stage
from jaxopt2.stopping import Stopping
from jaxopt2.trees import full_precision

Report = bool | Callable[[Any, Any, Any], None] | None


def minimise(
  fun: Callable[..., Any],
  params: Any,
  *,
  args: Sequence[Any] = (),
  method: Method | None = None,
  target: Scalar | None = None,
  max_evaluations: int | jax.Array = 20_000,
  has_aux: bool = False,
  engine: str = "auto",
  bounds: tuple[Any, Any] | None = None,
  stopping: Stopping | None = None,
  history: bool | Sequence[int] | np.ndarray = False,
  milestones: Sequence[float] | np.ndarray | jax.Array | None = None,
  progress: Report = False,
) -> Result:
  """Minimises `fun(params, *args)`. Put it under `jax.jit(jax.vmap(...))` to run many trials.

  Args:
    fun: Returns a real scalar, or `(scalar, aux)` with `has_aux`.
    params: The start: any pytree of real arrays. The solve runs in their dtype.
    args: Further arguments of `fun`.
    method: One of `METHODS`, called, or your own `Method`. By default `default_method(n)`.
    target: Stop, with success, at an accepted point whose value is at most this.
    max_evaluations: The budget. One evaluation gives the value and the gradient.
    has_aux: Whether `fun` returns a pair.
    engine: How a batch runs: "auto", "fused", "pool" or "vmap". See `explain`.
    bounds: `(lower, upper)`, each a scalar, None or shaped like `params`. `fun` is never evaluated
      outside them; a start outside is moved onto them.
    stopping: Changes to the stopping rules.
    history: True records the best value after every evaluation; a list of increasing evaluation
      counts records it after those.
    milestones: Values for which to record the evaluations taken to reach them.
    progress: True prints a line a second to stderr. A function is instead called on the host with
      (iterations, evaluations, value) after each accepted step.

  Returns:
    A `Result`. A failed trial raises nothing; it says so in `status`. Its `params`, `value` and
    `aux` can be differentiated with respect to `args`, `bounds` and whatever `fun` closes over.
  """
  params = arguments.float_params(params)
  staged, data = arguments.stage_objective(fun, params, args, has_aux)
  output = staged.out_shapes[0]
  if getattr(output, "shape", None) != () or jnp.issubdtype(output.dtype, jnp.complexfloating):
    raise TypeError(
      f"fun must return a real scalar; got {output}. Sum it, use least_squares for residuals, or "
      "pass has_aux=True for a pair."
    )
  size = sum(leaf.size for leaf in jax.tree.leaves(params))
  return solve(
    Loss(staged),
    params,
    data,
    method=default_method(size) if method is None else method,
    target=target,
    max_evaluations=max_evaluations,
    engine=engine,
    bounds=bounds,
    stopping=stopping,
    history=history,
    milestones=milestones,
    progress=progress,
  )


@dataclasses.dataclass(frozen=True)
class Loss:
  """A scalar objective. Hashable, so that equal objectives share one compiled solve."""

  staged: Staged

  def value(self, params: Any, data: list[Any]) -> tuple[jax.Array, Any]:
    return self.staged(data, params)

  def flat(self, unravel: Callable[[jax.Array], Any]) -> implicit.Objective:
    def objective(x: jax.Array, data: list[Any]) -> tuple[jax.Array, Any]:
      value, aux = self.value(unravel(x), data)
      return jnp.asarray(value, x.dtype), aux

    return objective

  def evaluate(
    self, x: jax.Array, unravel: Callable[[jax.Array], Any], data: list[Any], method: Method
  ) -> Point:
    if method.needs_curvature:
      raise ValueError("This method needs residuals. Call least_squares instead of minimise.")
    (value, aux), grad = jax.value_and_grad(self.flat(unravel), has_aux=True)(x, data)
    return Point(x, value, grad, aux=aux)


def solve(
  loss: Loss,
  params: Any,
  data: list[Any],
  *,
  method: Method,
  target: Scalar | None = None,
  max_evaluations: int | jax.Array = 20_000,
  engine: str = "auto",
  bounds: tuple[Any, Any] | None = None,
  stopping: Stopping | None = None,
  history: Any = False,
  milestones: Any = None,
  progress: Report = False,
) -> Result:
  """Checks the options that all entry points share, and runs the compiled solve."""
  if isinstance(stopping, Stopping):
    stopping.check()
  elif stopping is not None:
    raise TypeError(f"stopping must be a Stopping(...); got {stopping!r}.")
  arguments.check_method(method)
  arguments.check_goal(target, max_evaluations)
  engines.check_name(engine)
  if not (progress is None or isinstance(progress, bool) or callable(progress)):
    raise TypeError(f"progress must be True, False or a function; got {progress!r}.")
  if milestones is not None and not isinstance(milestones, jax.Array):
    milestones = np.asarray(milestones, float)
  checkpoints = arguments.checkpoints(history, max_evaluations)
  goal: Any = (
    target,
    max_evaluations,
    stopping,
    arguments.box(bounds, params),
    checkpoints,
    milestones,
  )
  run = functools.partial(_solve, loss, method, engine, progress)
  return engines.within_shard(run, params, data, driver.Goal(*goal))


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _solve(
  loss: Loss,
  method: Method,
  engine: str,
  progress: Report,
  params: Any,
  data: list[Any],
  goal: driver.Goal,
) -> Result:
  start, unravel = ravel_pytree(params)
  cast = lambda value: None if value is None else jnp.asarray(value, start.dtype)
  flat = lambda side: ravel_pytree(
    jax.tree.map(lambda b, p: jnp.broadcast_to(b, p.shape), side, params)
  )[0]
  goal = goal._replace(
    target=cast(goal.target),
    stopping=goal.stopping or Stopping(),
    max_evaluations=jnp.asarray(goal.max_evaluations).astype(jnp.int32),
    bounds=goal.bounds and (flat(goal.bounds[0]), flat(goal.bounds[1])),
    milestones=cast(goal.milestones),
  )
  layout = Layout.of(params)
  # Jitted so that the driver's look at its shapes and its call share one trace.
  evaluate = jax.jit(lambda x: loss.evaluate(x, unravel, data, method)._replace(layout=layout))
  report = reporting.print_step if progress is True else progress or None
  with full_precision():
    run, inputs = stage(lambda: driver.drive(evaluate, start, method, goal, engine, report))
    result = run(jax.lax.stop_gradient(inputs))  # Derivatives come from the minimum, not the steps.
  if progress is True:
    ending = result.iterations, result.evaluations, result.value, result.status
    jax.debug.callback(reporting.print_end, *ending)
  found = result.params, result.value, result.aux
  x, value, aux = implicit.differentiable(loss.flat(unravel), found, data, goal.bounds)
  return result._replace(params=unravel(x), value=value, aux=aux)
