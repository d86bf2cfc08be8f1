"""Growing a network one hidden unit at a time: Beigi (1993), section 4."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt2 import arguments
from jaxopt2.fitting import least_squares
from jaxopt2.global_search.rounds import Rounds, is_best, run_rounds
from jaxopt2.methods.base import Method, Scalar, check_range, like
from jaxopt2.methods.davidon import lsfl
from jaxopt2.problems.network import Layer
from jaxopt2.result import Result
from jaxopt2.solve import minimise
from jaxopt2.staging import Staged
from jaxopt2.stopping import Stopping


class Growth(NamedTuple):
  """The outcome of `grow`. It begins like a `Result`, so `summarise` takes it.

  Attributes:
    params: The best network, at full capacity, with zeros for the units that it does not use.
    value: The objective at `params`.
    status: The `Status` of that network's training, unless the whole budget ran out.
    success: With a target, that it was reached; without, that `status` is `CONVERGED`.
    evaluations: Calls of the objective at all sizes together.
    iterations: Accepted steps at all sizes together.
    aux: The objective's second output at `params`, with `has_aux=True`.
    units: The hidden units that `params` uses.
    values: `values[k]` is the value after training with k units, or NaN if growth ended sooner.
      `values[0]` is that of the untrained one-unit network.
    spent: `spent[k]` is the evaluations taken with k units.
  """

  params: Any
  value: jax.Array
  status: jax.Array
  success: jax.Array
  evaluations: jax.Array
  iterations: jax.Array
  aux: Any
  units: jax.Array
  values: jax.Array
  spent: jax.Array


class _Plan(NamedTuple):
  """The numeric settings, all of which may differ between trials."""

  target: Any
  max_evaluations: Any
  evaluations_per_size: Any
  min_gain: Any
  patience: Any
  stopping: Stopping | None


class _Notes(NamedTuple):
  units: jax.Array
  values: jax.Array
  spent: jax.Array
  useless: jax.Array  # Units in a row that brought nothing.


def grow(
  fun: Callable[..., Any],
  params: Any,
  *,
  args: Sequence[Any] = (),
  method: Method | None = None,
  target: Scalar | None = None,
  max_evaluations: int | jax.Array = arguments.MAX_EVALUATIONS,
  evaluations_per_size: int | jax.Array = 1_000,
  min_gain: Scalar = 1e-3,
  patience: int | jax.Array = 2,
  joins: Any = None,
  residuals: bool = False,
  has_aux: bool = False,
  engine: str = "auto",
  stopping: Stopping | None = None,
) -> Growth:
  """Trains with one hidden unit, adds a unit and trains all weights again, and so on.

  Growth ends at the target, at full capacity, or when new units bring nothing. Like `minimise`,
  it is one trial: put it under `jax.jit(jax.vmap(...))` to run many.

  Args:
    fun: The loss of the network at full capacity. Units yet to join reach it as zeros.
    params: A random network at full capacity, such as `Network((2, 8, 1)).init(key)`. Each unit
      joins with the weights that it has here. Several hidden layers grow side by side.
    args: Further arguments of `fun`.
    method: Any method. By default `lsfl()`.
    target: Stop, with success, at this value.
    max_evaluations: The budget of all sizes together.
    evaluations_per_size: The most that one size may take.
    min_gain: A unit brings nothing if it gains less than this fraction of the way left to the
      target; without a target, of the value or of the gain so far, whichever is less.
    patience: Stop after this many such units in a row. The paper stops after one.
    joins: For a model other than a `Network`: integers shaped like `params`, giving the size,
      from 1, at which each parameter joins.
    residuals: `fun` returns residuals, as for `least_squares`. `levenberg_marquardt` needs this.
    has_aux: Whether `fun` returns a pair.
    engine: As for `minimise`.
    stopping: Changes to the rules that end the training of each size.
  """
  params = arguments.float_params(params)
  joins = _checked(_unit_numbers(params) if joins is None else joins, params)
  method = lsfl() if method is None else method
  arguments.check_method(method)
  if method.needs_curvature and not residuals:
    raise ValueError("This method needs residuals. Return them from fun and pass residuals=True.")
  arguments.check_goal(target, max_evaluations)
  check_range("evaluations_per_size", evaluations_per_size, 1, 2**31, closed="[")
  check_range("min_gain", min_gain, 0, 1, closed="[")
  check_range("patience", patience, 1, closed="[]")
  if stopping is not None:
    stopping.check()
  staged, data = arguments.stage_objective(fun, params, args, has_aux)
  capacity = max(int(leaf.max(initial=1)) for leaf in jax.tree.leaves(joins))
  plan = _Plan(target, max_evaluations, evaluations_per_size, min_gain, patience, stopping)
  solver = least_squares if residuals else minimise
  return _grow(staged, solver, method, engine, capacity, params, joins, data, plan)


def _unit_numbers(params: Any) -> Any:
  """For each weight of a `Network`, the number of the last hidden unit that it touches."""
  is_network = isinstance(params, list | tuple) and all(isinstance(x, Layer) for x in params)
  if not is_network or len(params) < 2:
    raise TypeError(
      "params must come from the init of a Network with a hidden layer. For another model, pass "
      "joins= to say at which size each parameter joins."
    )
  hidden = [np.arange(1, layer.biases.size + 1) for layer in params[:-1]]
  ends = [np.ones(size, int) for size in (len(params[0].weights), params[-1].biases.size)]
  pairs: Any = zip([ends[0], *hidden], [*hidden, ends[1]], strict=True)
  return type(params)([Layer(np.maximum.outer(before, after), after) for before, after in pairs])


def _checked(joins: Any, params: Any) -> Any:
  def check(leaf: Any, sizes: Any) -> np.ndarray:
    sizes = np.asarray(sizes)
    if sizes.dtype.kind not in "iu" or sizes.shape not in ((), leaf.shape) or np.any(sizes < 1):
      raise ValueError(f"joins must hold integers from 1, shaped {leaf.shape}; got {sizes!r}.")
    return sizes.astype(np.int32)

  return jax.tree.map(check, params, joins)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3, 4))
def _grow(
  staged: Staged,
  solver: Callable[..., Result],
  method: Method,
  engine: str,
  capacity: int,
  params: Any,
  joins: Any,
  data: list[Any],
  plan: _Plan,
) -> Growth:
  def train(old: Any, size: jax.Array, budget: jax.Array) -> Result:
    start = jax.tree.map(lambda n, new, old: jnp.where(n == size, new, old), joins, params, old)
    # The mask zeroes the absent units' gradients too, so no method moves them.
    masked = lambda p: jax.tree.map(lambda n, leaf: jnp.where(n <= size, leaf, 0), joins, p)
    result = solver(
      lambda p: staged(data, masked(p)),
      start,
      method=method,
      target=plan.target,
      max_evaluations=budget,
      has_aux=True,
      engine=engine,
      stopping=plan.stopping,
      history=[1],
    )
    return result._replace(params=masked(result.params))

  def review(rounds: Rounds, result: Result) -> tuple[_Notes, jax.Array]:
    notes, best, size = rounds.notes, rounds.best.value, rounds.finished + 1
    assert result.history is not None
    untrained = jnp.where(size == 1, result.history[0], notes.values[0])
    if plan.target is None:
      way = jnp.minimum(jnp.abs(best), untrained - best)
    else:
      way = best - like(plan.target, best)
    useful = (size == 1) | (best - result.value > like(plan.min_gain, best) * way)
    notes = _Notes(
      units=jnp.where(is_best(rounds, result), size, notes.units),
      values=notes.values.at[0].set(untrained).at[size].set(result.value),
      spent=notes.spent.at[size].set(result.evaluations),
      useless=jnp.where(useful, 0, notes.useless + 1),
    )
    return notes, (size >= capacity) | (notes.useless >= plan.patience) | (result.value == jnp.inf)

  zero = jnp.int32(0)
  shapes = jax.eval_shape(train, params, zero, zero)
  values = jnp.full(capacity + 1, jnp.nan, shapes.value.dtype)
  rounds = run_rounds(
    lambda rounds, budget: train(rounds.latest.params, rounds.finished + 1, budget),
    shapes,
    plan.max_evaluations,
    plan.evaluations_per_size,
    review,
    _Notes(zero, values, jnp.zeros(capacity + 1, jnp.int32), zero),
  )
  shared = {name: getattr(rounds.best, name) for name in Growth._fields if name in Result._fields}
  return Growth(
    **shared, units=rounds.notes.units, values=rounds.notes.values, spent=rounds.notes.spent
  )
