"""Methods and peers on the Moré-Garbow-Hillstrom problems, from 1, 10 and 100 times the start."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix
from absl import flags
from scipy import optimize

import jaxopt2 as jo
from experiments.launching import launch
from jaxopt2.problems import MGH
from jaxopt2.studies.tables import markdown_table

BUDGET = 5000
NAMES = flags.DEFINE_list("methods", [], "Our methods to run beside the default.")
RUNS = list(itertools.product(MGH, (1, 10, 100)))
Loss = Callable[[Any, Any], jax.Array]


class Outcome(NamedTuple):
  params: np.ndarray
  claimed: bool
  values: np.ndarray  # One for each evaluation.


def ours(loss: Loss, method: jo.Method | None) -> Callable[..., Outcome]:
  options: Any = {"method": method, "max_evaluations": BUDGET, "history": True}
  solve = jax.jit(lambda x, index: jo.minimise(loss, x, args=(index,), **options))

  def run(x: Any, index: int) -> Outcome:
    result = jax.device_get(solve(x, index))
    return Outcome(result.params, result.success, result.history[: result.evaluations])

  return run


def scipy_bfgs(loss: Loss) -> Callable[..., Outcome]:
  evaluate = jax.jit(jax.value_and_grad(loss))

  def run(x: Any, index: int, tolerance: float) -> Outcome:
    values = []

    def fun(x: Any) -> Any:
      value, grad = map(np.asarray, evaluate(x, index))
      values.append(value)
      return value, grad

    options = {"maxiter": BUDGET, "gtol": tolerance}
    found = optimize.minimize(fun, x, jac=True, method="BFGS", options=options)
    return Outcome(found.x, found.success, np.array(values))

  return run


def looped(advance: Callable[..., Any], start: Callable[..., Any]) -> Callable[..., Outcome]:
  """Runs a peer whose step gives its state, parameters, value, evaluations, `done` and success."""

  @jax.jit
  def solve(x: Any, *settings: Any) -> Any:
    def step(carry: Any) -> Any:
      state, x, values, spent, _, _ = carry
      state, x, value, cost, done, claimed = advance(state, x, *settings)
      return state, x, values.at[spent + cost - 1].set(value), spent + cost, done, claimed

    first = start(x, *settings), x, jnp.full(BUDGET + 50, jnp.inf), 0, False, False
    return jax.lax.while_loop(lambda carry: ~carry[4] & (carry[3] < BUDGET), step, first)[1:]

  def run(x: Any, index: int, tolerance: float) -> Outcome:
    x, values, spent, _, claimed = jax.device_get(solve(x, index, tolerance))
    return Outcome(x, claimed, values[:spent])

  return run


def optimistix_bfgs(loss: Loss) -> Callable[..., Outcome]:
  fun, scalar = lambda x, index: (loss(x, index), None), jax.ShapeDtypeStruct((), np.float64)
  bfgs: Any = lambda tolerance: optimistix.BFGS(rtol=tolerance, atol=tolerance)

  def start(x: Any, index: Any, tolerance: Any) -> Any:
    return bfgs(tolerance).init(fun, x, index, {}, scalar, None, frozenset())

  def advance(state: Any, x: Any, index: Any, tolerance: Any) -> Any:
    x, state, _ = bfgs(tolerance).step(fun, x, index, {}, state, frozenset())
    done, result = bfgs(tolerance).terminate(fun, x, index, {}, state, frozenset())
    return state, x, state.f_info.f, 1, done, done & (result == optimistix.RESULTS.successful)

  return looped(advance, start)


def optax_lbfgs(loss: Loss) -> Callable[..., Outcome]:
  solver = optax.lbfgs()

  def advance(state: Any, x: Any, index: Any, tolerance: Any) -> Any:
    fun, first = lambda x: loss(x, index), optax.tree.get(state, "count") == 0
    value, grad = optax.value_and_grad_from_state(fun)(x, state=state)
    updates, state = solver.update(grad, state, x, value=value, grad=grad, value_fn=fun)
    get = functools.partial(optax.tree.get, state)
    steepest, cost = jnp.max(jnp.abs(get("grad"))), get("num_linesearch_steps") + first
    return state, x + updates, get("value"), cost, ~(steepest > tolerance), steepest <= tolerance

  return looped(advance, lambda x, *_: solver.init(x))


PEERS = {"SciPy BFGS": scipy_bfgs, "optimistix BFGS": optimistix_bfgs, "optax L-BFGS": optax_lbfgs}


def run_size(size: int) -> dict[str, dict[tuple[str, int], Outcome]]:
  """Problems of one size share a program, so that each solver compiles once."""
  names = [name for name in MGH if MGH[name].start.size == size]
  loss = lambda x, index: jax.lax.switch(index, [MGH[name].loss for name in names], x)
  default = ours(loss, None)
  solvers = {"default": default, "default, float32": lambda x, i: default(np.float32(x), i)}
  solvers |= {name: ours(loss, jo.METHODS[name]()) for name in NAMES.value}

  for name, make in PEERS.items():
    solve = make(loss)
    solvers |= {f"{name}, {t:.0e}": functools.partial(solve, tolerance=t) for t in (1e-5, 1e-10)}
  runs = [run for run in RUNS if run[0] in names]
  return {
    label: {(n, factor): solve(MGH[n].scaled_start(factor), names.index(n)) for n, factor in runs}
    for label, solve in solvers.items()
  }


@functools.cache
def compiled(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
  return jax.jit(MGH[name].residuals), jax.jit(jax.jacfwd(MGH[name].residuals))


def judge(name: str, outcome: Outcome) -> tuple[int, bool]:
  """The evaluations taken to reach a published minimum, or 0; and whether success was false."""
  (residuals, jacobian), x = compiled(name), outcome.params.astype(float)
  value = np.sum(np.square(residuals(x)))
  floor = 1e-8 if outcome.params.dtype == np.float64 else 1e-7
  for minimum in MGH[name].minima:
    ceiling = minimum * (1 + 1e-4) + floor
    if minimum * (1 - 1e-4) <= value <= ceiling:
      return 1 + int(np.argmax(outcome.values <= max(ceiling, np.nanmin(outcome.values)))), False
  if not (outcome.claimed and np.isfinite(value)):
    return 0, bool(outcome.claimed)
  room = np.abs(x) / 10 + 1e-8
  nearby = optimize.least_squares(
    residuals, x, jacobian, (x - room, x + room), x_scale=room, gtol=None, max_nfev=100
  )
  return 0, 2 * nearby.cost < 0.99 * value - floor


def main(trials: int, seed: int, out: Path) -> None:
  sizes = [run_size(size) for size in sorted({problem.start.size for problem in MGH.values()})]
  columns = {}
  for label in sizes[0]:
    outcomes = {run: outcome for size in sizes for run, outcome in size[label].items()}
    columns[label] = np.array(
      [(*judge(run[0], outcomes[run]), len(outcomes[run].values)) for run in RUNS]
    ).T
  rows = []
  for label, (reached, false, spent) in columns.items():
    both = (reached > 0) & (columns["default"][0] > 0)
    mean = lambda counts, both=both: f"{np.exp(np.mean(np.log(counts[both]))):.1f}"
    pairs = [
      f"{mean(own)} ({mean(columns['default'][i])})" for i, own in ((0, reached), (2, spent))
    ]
    rows.append([label, np.sum(reached > 0), np.sum(false), *pairs])
    if label.startswith("default") and np.any(false):
      print(f"False successes of {label}:", *itertools.compress(RUNS, false))
  header = ["Solver", f"Solved of {len(RUNS)}", "False successes", "To the minimum", "To the stop"]
  print(markdown_table(header, rows))


if __name__ == "__main__":
  launch(main, 1, "Unused: the problems fix the starts.")
